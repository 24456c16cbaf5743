package config

import (
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/kvhost/kvhost/config/internal/tree"
)

// key is one setting, such as cache.blocks.
type key struct {
	section, name string
	kind          reflect.Kind
}

var keys = listKeys()

func listKeys() (all []key) {
	for section := range reflect.TypeFor[settings]().Fields() {
		for _, field := range reflect.VisibleFields(section.Type) {
			if !field.Anonymous {
				name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
				all = append(all, key{section.Tag.Get("json"), name, field.Type.Kind()})
			}
		}
	}
	return all
}

// Keys returns the name of every setting, such as "cache.blocks".
func Keys() (names []string) {
	for _, k := range keys {
		names = append(names, k.String())
	}
	return names
}

func (k key) String() string { return k.section + "." + k.name }
func (k key) isMap() bool    { return k.kind == reflect.Map }

func (k key) variable() string { return variableOf(k.String()) }

func variableOf(key string) string {
	return variablePrefix + strings.ToUpper(strings.ReplaceAll(key, ".", "_"))
}

const (
	variablePrefix = "KVHOST_"
	fileVariable   = "KVHOST_CONFIG"
)

// notSettings start the names of variables that other parts of kvhost read.
var notSettings = []string{"KVHOST_PLUGIN", "KVHOST_MASK_VECTORS", "KVHOST_TEST_"}

func parseEnviron(environ []string) map[string]string {
	variables := map[string]string{}
	for _, entry := range environ {
		name, value, _ := strings.Cut(entry, "=")
		variables[name] = value
	}
	return variables
}

func (l *loader) environLayers() (layers []layer) {
	for _, name := range slices.Sorted(maps.Keys(l.environ)) {
		foreign := slices.ContainsFunc(notSettings, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
		if !strings.HasPrefix(name, variablePrefix) || foreign || name == fileVariable || l.environ[name] == "" {
			continue
		}
		if path := variablePath(name); path != nil {
			layers = append(layers, l.textLayers(name, path, l.environ[name])...)
			// Or each child of multi would have the others' passwords.
			if path[0] == "connector" && slices.Contains([]string{"options", "env", "args"}, path[1]) {
				l.secretVariables = append(l.secretVariables, name)
			}
		} else if meantSecret(name) == "" {
			l.warn(name, "not a setting, so it is ignored"+suggestVariable(name))
		}
	}
	return layers
}

// variablePath returns the keys that lead to a variable's setting, or nil.
func variablePath(name string) []string {
	for _, k := range keys {
		if strings.EqualFold(name, k.variable()) {
			return []string{k.section, k.name}
		}
		inner, ok := strings.CutPrefix(name, k.variable()+"_")
		switch {
		case !ok || inner == "" || !k.isMap():
		case k.name == "env":
			return []string{k.section, k.name, inner}
		default:
			// Options have underscores of their own, so it takes two to nest.
			return append([]string{k.section, k.name}, strings.Split(strings.ToLower(inner), "__")...)
		}
	}
	return nil
}

func suggestVariable(name string) string {
	const maxEdits = 3
	distance := func(k key) int { return levenshtein.ComputeDistance(strings.ToUpper(name), k.variable()) }
	if nearest := slices.MinFunc(keys, func(a, b key) int { return distance(a) - distance(b) }); distance(nearest) <= maxEdits {
		return fmt.Sprintf("; did you mean %s?", nearest.variable())
	}
	return ""
}

func (l *loader) flagLayers(flags []Flag) (layers []layer) {
	for _, flag := range flags {
		path := strings.Split(strings.TrimSpace(flag.Key), ".")
		if slices.Contains(path, "") {
			l.fail(flag.Name, fmt.Errorf("%q is not a key; write one like cache.blocks", flag.Key))
			continue
		}
		layers = append(layers, l.textLayers(flag.Name, path, flag.Value)...)
	}
	return layers
}

// textLayers returns the layer of one variable or flag, or none if it is bad.
func (l *loader) textLayers(source string, path []string, text string) []layer {
	value, err := parseValue(path, text)
	if text == "" && isOneOf(secretKeys, strings.Join(path, ".")) {
		err = errEmpty
	}
	if err != nil {
		l.fail(source, fmt.Errorf("%s: %w", strings.Join(path, "."), err))
		return nil
	}
	return []layer{l.newLayer(source, l.workDir, tree.Nest(value, path...))}
}

// parseValue reads text as the type that the setting at path has.
func parseValue(path []string, text string) (any, error) {
	dotted := strings.ToLower(strings.Join(path, "."))
	if strings.HasPrefix(dotted, "connector.options.") {
		return guessValue(text), nil
	}
	i := slices.IndexFunc(keys, func(k key) bool { return k.String() == dotted })
	switch {
	case dotted == "connector.plugin_dirs" && !strings.HasPrefix(text, "["):
		var dirs []any
		for _, dir := range filepath.SplitList(text) {
			dirs = append(dirs, dir)
		}
		return dirs, nil
	case len(path) == 1 || i >= 0 && (keys[i].isMap() || keys[i].kind == reflect.Slice):
		return parseYAML([]byte(text))
	}
	return text, nil
}

// guessValue serves options, whose types only the connector knows. Nothing is
// lost by a wrong guess at a scalar, since a number keeps its spelling.
func guessValue(text string) any {
	structured := strings.HasPrefix(text, "[") || strings.HasPrefix(text, "{")
	if structured || json.Valid([]byte(text)) {
		if value, err := parseYAML([]byte(text)); err == nil {
			return value
		}
	}
	return text
}
