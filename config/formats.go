package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"go.yaml.in/yaml/v3"
)

// These parsers stand in for viper's, which lower-case keys, round large
// integers and lose line numbers.

func parseTOML(text []byte) (any, error) {
	var tree map[string]any
	err := toml.Unmarshal(text, &tree)
	if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := syntax.Position()
		return nil, fmt.Errorf("line %d: %s%s", line, strings.TrimPrefix(err.Error(), "toml: "), noBreakHint(text, line))
	}
	return tree, err
}

// parseJSON keeps numbers as they were written.
func parseJSON(text []byte) (any, error) {
	// Unlike a Decoder, Unmarshal places every error and refuses trailing text.
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(text, new(json.RawMessage))); ok {
		line := lineAt(text, syntax.Offset)
		return nil, fmt.Errorf("line %d: not valid JSON: %w%s", line, syntax, noBreakHint(text, line))
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	tree, err := decodeJSON(decoder)
	if err != nil {
		return nil, fmt.Errorf("line %d: %w", lineAt(text, decoder.InputOffset()), err)
	}
	return tree, nil
}

func lineAt(text []byte, bytesRead int64) int {
	return 1 + bytes.Count(text[:max(bytesRead-1, 0)], []byte("\n"))
}

// noBreakHint explains the "Â" that parsers see in text that was copied from a web page.
func noBreakHint(text []byte, line int) string {
	if lines := strings.Split(string(text), "\n"); line > 0 && line <= len(lines) && strings.Contains(lines[line-1], "\u00a0") {
		return "; the line has a no-break space, so type plain ones"
	}
	return ""
}

// decodeJSON reads one value of valid JSON. It refuses a repeated key, of which
// Decode would silently keep the last.
func decodeJSON(decoder *json.Decoder) (any, error) {
	opening, err := decoder.Token()
	if _, nested := opening.(json.Delim); !nested {
		return opening, err
	}
	list, entries, isList := []any{}, map[string]any{}, opening == json.Delim('[')
	for decoder.More() {
		item, err := decodeJSON(decoder)
		if err != nil {
			return nil, err
		}
		if isList {
			list = append(list, item)
			continue
		}
		name, _ := item.(string)
		if _, twice := entries[name]; twice {
			return nil, fmt.Errorf("%q is set twice; remove one", name)
		}
		if entries[name], err = decodeJSON(decoder); err != nil {
			return nil, err
		}
	}
	if _, err = decoder.Token(); isList {
		return list, err
	}
	return entries, err
}

func parseYAML(text []byte) (any, error) {
	var root, extra yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	err := decoder.Decode(&root)
	if errors.Is(err, io.EOF) {
		return nil, nil
	}
	if err == nil && expandedBytes(&root, map[*yaml.Node]int{}) > maxFileBytes {
		return nil, errors.New("has excessive aliasing: written out, it would pass the limit of 1MiB")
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
	message := strings.TrimPrefix(err.Error(), "yaml: ")
	// The parser names every line but the first.
	if first, _, several := bytes.Cut(text, []byte("\n")); several && fmt.Sprint(yaml.Unmarshal(first, new(any))) == err.Error() {
		message = "line 1: " + strings.TrimPrefix(message, "line 1: ")
	}
	message = "not valid YAML: " + message
	if at := invisible.FindIndex(text); at != nil {
		message += fmt.Sprintf("; line %d has a tab or a no-break space where YAML needs plain spaces", lineAt(text, int64(at[1])))
	}
	return nil, errors.New(message)
}

// expandedBytes returns about how long a node is with its aliases written out, if that is within the limit.
func expandedBytes(node *yaml.Node, known map[*yaml.Node]int) int {
	if node.Alias != nil {
		return known[node.Alias] // An anchor comes before its aliases.
	}
	size := len(node.Value) + 1
	for _, child := range node.Content {
		size = min(size+expandedBytes(child, known), 2*maxFileBytes)
	}
	known[node] = size
	return size
}

// invisible finds the causes of a YAML error that an editor does not show.
var invisible = regexp.MustCompile(`(?m)^ *[\t\x{a0}]|:\x{a0}`)

// asWritten decodes YAML without respelling its scalars: the revisions 1.10, 007
// and 2025-01-31 are not 1.1, 7 and a time of day.
type asWritten struct{ value any }

func (w *asWritten) UnmarshalYAML(node *yaml.Node) (err error) {
	switch tag := node.ShortTag(); {
	case !strings.HasPrefix(tag, "!!"):
		// Ignored, it would make the key !sesame empty, and take !ENV KEY for the text KEY. It may be a secret, so it is not quoted.
		err = fmt.Errorf("line %d: a value starts with !, which makes it a tag; put it in quotes, or use ${env:NAME} or ${file:PATH}", node.Line)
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
	case (tag == "!!int" || tag == "!!float") && plainNumber.MatchString(node.Value):
		w.value = json.Number(strings.ReplaceAll(node.Value, "_", ""))
	default:
		w.value = node.Value
	}
	return err
}

// plainNumber leaves out what is more likely an identifier, such as 007 or 12e345.
var plainNumber = regexp.MustCompile(`^-?(0|[1-9]\d*|[1-9]\d{0,2}(_\d{3})+)(\.\d+)?([eE][+-]?[01]?\d)?$`)
