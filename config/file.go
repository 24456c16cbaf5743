package config

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

const maxFileBytes = 1 << 20

func (l *loader) fileLayers(path string) []layer {
	if path = cmp.Or(path, l.environ[fileVariable]); path == "" {
		return nil
	}
	values, err := readDocument(path)
	if err != nil {
		l.fail(path, err)
		return nil
	}
	if len(values) == 0 {
		l.warn(path, "sets nothing")
	}
	dir := l.workDir
	// A pipe, such as /dev/stdin, has no directory that its author could mean.
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && path != "/dev/stdin" {
		dir = filepath.Dir(absolute(l.workDir, path))
	}
	if _, ok := values["kv_connector"]; ok {
		l.fail(path, errors.New("this is in vLLM's format; pass it as --kv-transfer-config"))
		return nil
	}
	return []layer{l.newLayer(path, dir, values)}
}

func readDocument(path string) (map[string]any, error) {
	text, err := ReadTextFile(path, maxFileBytes)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, pathErr.Err // The caller names the file.
	}
	if err != nil || len(bytes.TrimSpace(text)) == 0 {
		return nil, err
	}
	switch strings.ToLower(filepath.Ext(path)) {
	case ".toml":
		return asDocument(parseTOML(text))
	case ".json":
		return asDocument(parseJSON(text))
	}
	return asDocument(parseYAML(text))
}

func asDocument(tree any, err error) (map[string]any, error) {
	values, ok := tree.(map[string]any)
	if err == nil && tree != nil && !ok {
		err = errors.New("must be a map of keys to values")
	}
	return values, err
}

func absolute(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}
