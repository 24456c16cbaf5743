package config

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/kvhost/kvhost/sdk"
)

// ReadText returns a user's text as UTF-8, whichever byte order mark it has. It refuses more than limit.
func ReadText(from io.Reader, limit sdk.Size) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(from, unicode.BOMOverride(transform.Nop)), int64(limit)+1))
	if len(text) > int(limit) {
		return nil, fmt.Errorf("is larger than the limit of %v", limit)
	}
	return text, err
}

// ReadTextFile is [ReadText] for a file. Its errors name the file.
func ReadTextFile(path string, limit sdk.Size) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := ReadText(file, limit)
	if err != nil && !errors.As(err, new(*fs.PathError)) {
		return nil, &fs.PathError{Op: "read", Path: path, Err: err}
	}
	return text, err
}
