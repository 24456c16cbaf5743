package config

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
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
	text, err := readText(path)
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

// readText returns a small file as UTF-8, whichever byte order mark it has.
func readText(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFileBytes+1))
	if len(text) > maxFileBytes {
		return nil, errors.New("is larger than the limit of 1MiB")
	}
	return text, err
}

func absolute(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

func parseTOML(text []byte) (any, error) {
	var tree map[string]any
	err := toml.Unmarshal(text, &tree)
	if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := syntax.Position()
		return nil, fmt.Errorf("line %d: %s", line, strings.TrimPrefix(err.Error(), "toml: "))
	}
	return tree, err
}

// parseJSON keeps numbers as they were written.
func parseJSON(text []byte) (tree any, err error) {
	// Unlike a Decoder, Unmarshal places every error and refuses trailing text.
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(text, new(json.RawMessage))); ok {
		return nil, fmt.Errorf("line %d: not valid JSON: %w", 1+bytes.Count(text[:max(syntax.Offset-1, 0)], []byte("\n")), syntax)
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	err = decoder.Decode(&tree)
	return tree, err
}

func parseYAML(text []byte) (any, error) {
	var root, extra yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	err := decoder.Decode(&root)
	if errors.Is(err, io.EOF) {
		return nil, nil
	}
	if err == nil {
		// A plain decoding refuses repeated keys, and aliases that loop or explode.
		err = root.Decode(new(any))
	}
	var tree asWritten
	if err == nil {
		err = root.Decode(&tree)
	}
	for err == nil {
		if err = decoder.Decode(&extra); err == nil && extra.Content[0].Tag != "!!null" {
			err = fmt.Errorf("line %d: a second document starts here; keep one", extra.Line)
		}
	}
	if errors.Is(err, io.EOF) {
		return tree.value, nil
	}
	if several, ok := errors.AsType[*yaml.TypeError](err); ok {
		return nil, errors.New(strings.Join(several.Errors, "; "))
	}
	return nil, errors.New(strings.TrimPrefix(err.Error(), "yaml: "))
}

// asWritten decodes YAML without respelling its scalars: the revisions 1.10, 007
// and 2025-01-31 are not 1.1, 7 and a time of day.
type asWritten struct{ value any }

func (w *asWritten) UnmarshalYAML(node *yaml.Node) (err error) {
	switch tag := node.ShortTag(); {
	case node.Kind == yaml.MappingNode:
		var written map[string]asWritten
		err = node.Decode(&written)
		entries := make(map[string]any, len(written))
		for name, entry := range written {
			entries[name] = entry.value
		}
		w.value = entries
	case node.Kind == yaml.SequenceNode:
		var written []asWritten
		err = node.Decode(&written)
		list := make([]any, len(written))
		for i, item := range written {
			list[i] = item.value
		}
		w.value = list
	case tag == "!!bool":
		err = node.Decode(&w.value)
	case (tag == "!!int" || tag == "!!float") && json.Valid([]byte(strings.ReplaceAll(node.Value, "_", ""))):
		w.value = json.Number(strings.ReplaceAll(node.Value, "_", ""))
	default:
		w.value = node.Value
	}
	return err
}
