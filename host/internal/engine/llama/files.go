package llama

import (
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/kvhost/kvhost/host/internal/engine/llama/chat"
	"github.com/kvhost/kvhost/sdk"
)

func checkGGUF(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	magic := make([]byte, 4)
	if _, err := io.ReadFull(file, magic); err != nil || string(magic) != "GGUF" {
		return fmt.Errorf("%s is not a GGUF file; convert a Hugging Face model with llama.cpp's convert_hf_to_gguf.py", path)
	}
	return nil
}

// readTemplate returns nothing without a path.
func readTemplate(path string) (string, error) {
	const mostBytes = 1 << 20
	if path == "" {
		return "", nil
	}
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, mostBytes+1))
	if err != nil {
		return "", err
	}
	source := strings.TrimPrefix(string(text), "\ufeff")
	if len(text) > mostBytes || !utf8.Valid(text) || strings.ContainsRune(source, 0) || !strings.Contains(source, "messages") {
		return "", fmt.Errorf("%s is not a chat template; give a file of Jinja, in UTF-8 and of at most %v, that reads messages", path, sdk.Size(mostBytes))
	}
	// As in Jinja, all line ends are alike, and the last is dropped.
	source = strings.TrimSuffix(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(source), "\n")
	if err := chat.Check(source); err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return source, nil
}
