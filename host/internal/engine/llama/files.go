package llama

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/engine/llama/chat"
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

// readTemplate returns nothing without a path. The file is Jinja, or a tokenizer_config.json that holds it.
func readTemplate(path string) (string, error) {
	const mostBytes = 16 << 20
	if path == "" {
		return "", nil
	}
	text, err := config.ReadTextFile(path, mostBytes)
	if err != nil {
		return "", err
	}
	source := string(text)
	var tokenizer struct {
		Template json.RawMessage `json:"chat_template"`
	}
	if json.Unmarshal(text, &tokenizer) == nil {
		if source = defaultTemplate(tokenizer.Template); source == "" {
			return "", fmt.Errorf("%s is JSON and has no chat_template; give the model's chat_template.jinja", path)
		}
	}
	if !utf8.Valid(text) || strings.ContainsRune(source, 0) || !strings.Contains(source, "messages") {
		return "", fmt.Errorf("%s is not a chat template; give a file of Jinja, in UTF-8, that reads messages", path)
	}
	// As in Jinja, all line ends are alike, and the last is dropped.
	source = strings.TrimSuffix(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(source), "\n")
	if err := chat.Check(source); err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return source, nil
}

// defaultTemplate reads Hugging Face's chat_template: one template, or a list of named ones.
func defaultTemplate(value json.RawMessage) (template string) {
	var named []struct{ Name, Template string }
	if json.Unmarshal(value, &template) != nil && json.Unmarshal(value, &named) == nil {
		for _, entry := range named {
			if entry.Name == "default" {
				return entry.Template
			}
		}
	}
	return template
}
