package config

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/viper"

	"github.com/kvhost/kvhost/config/internal/tree"
	"github.com/kvhost/kvhost/sdk"
)

// Viper lays the sources over each other, and matches section and key names in any
// letter case. It cannot do the rest of what a configuration needs:
//
//   - It lower-cases every key that it reads, at any depth, but a connector's options
//     and environment are case-sensitive. So files are parsed in formats.go, and the
//     maps among the values are merged here.
//   - It forgets where a value came from, which errors and relative paths need.
//   - It binds only the real environment, and only variables that are known in
//     advance, unlike those for a connector's options. So keys.go reads variables.
//   - It has one layer for all flags, whereas ours apply in order.

// setting is a value with the layer that gave it. Being a struct, it passes through
// viper untouched.
type setting struct {
	value any
	from  layer
}

// merged is the outcome of laying sources over the defaults.
type merged struct {
	settings settings
	winners  *viper.Viper
}

// ownKeys describe one particular connector, and mean nothing to another.
var ownKeys = []string{"name", "path", "sha256", "attach", "id", "args", "env", "options"}

// merge lets the last layer that has a key decide it.
func merge(layers []layer) merged {
	m := merged{defaultSettings(), viper.New()}
	for i, from := range layers {
		replaced := from.connectorReplacedBy(layers[i+1:])
		next := viper.New()
		given := from.settings()
		for _, k := range keys {
			value, ok := given.Get(k.String()).(setting)
			dropped := replaced && k.section == "connector" && slices.Contains(ownKeys, k.name)
			if ok && !dropped {
				next.Set(k.String(), m.withEarlierEntries(k, value))
			}
		}
		_ = m.winners.MergeConfigMap(next.AllSettings()) // It never fails.
	}
	for _, k := range keys {
		if winner, ok := m.winner(k.String()); ok {
			// Each layer's problems were reported when it was made.
			_ = sdk.DecodeOptions(tree.Nest(winner.value, k.section, k.name), &m.settings, winner.from.dir)
		}
	}
	return m
}

// withEarlierEntries merges a map with what weaker layers gave, key by key.
func (m merged) withEarlierEntries(k key, next setting) setting {
	if previous, ok := m.winner(k.String()); ok && k.isMap() {
		if k.name == "options" {
			// Options are decoded by the connector, against one directory.
			if next.from.dir != previous.from.dir {
				next.value = anchorPaths(next.value, next.from.dir)
			}
			next.from = previous.from
		}
		next.value = tree.Overlay(previous.value, next.value, k.name == "options")
	}
	return next
}

func (m merged) winner(key string) (setting, bool) {
	winner, ok := m.winners.Get(key).(setting)
	return winner, ok
}

// source names what decided a key, which may go on into a list.
func (m merged) source(key string) string {
	key, _, _ = strings.Cut(key, "[")
	if winner, ok := m.winner(key); ok {
		return winner.from.source
	}
	return "default"
}

func (m merged) optionsDir(fallback string) string {
	if winner, ok := m.winner("connector.options"); ok {
		return winner.from.dir
	}
	return fallback
}

// settings returns a viper that has a setting for each value of the layer but nulls.
func (l layer) settings() *viper.Viper {
	sections := map[string]any{}
	for section, entries := range l.values {
		entries, _ := entries.(map[string]any)
		wrapped := map[string]any{}
		for name, value := range entries {
			if value != nil {
				wrapped[name] = setting{value, l}
			}
		}
		sections[section] = wrapped
	}
	v := viper.New()
	_ = v.MergeConfigMap(sections) // It never fails.
	return v
}

func (l layer) ofConnector(name string) any {
	given, _ := l.settings().Get("connector." + name).(setting)
	return given.value
}

// connectorReplacedBy reports whether l selects a connector and a stronger layer
// names another.
func (l layer) connectorReplacedBy(stronger []layer) bool {
	name, named := l.ofConnector("name").(string)
	if !named && l.ofConnector("path") == nil && l.ofConnector("attach") == nil {
		return false
	}
	for _, other := range slices.Backward(stronger) {
		if final, ok := other.ofConnector("name").(string); ok {
			return !strings.EqualFold(final, name)
		}
	}
	return false
}

// anchorPaths makes absolute the strings that are plainly relative paths.
func anchorPaths(value any, dir string) any {
	return tree.MapStrings("", value, func(_, text string) any {
		if strings.HasPrefix(text, "./") || strings.HasPrefix(text, "../") {
			return filepath.Join(dir, text)
		}
		return text
	})
}
