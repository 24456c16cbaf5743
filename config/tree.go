package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A tree is a decoded document: scalars, []any and map[string]any.

// nest wraps value in one map for each name of the path, which is not empty.
func nest(value any, path ...string) map[string]any {
	if len(path) > 1 {
		value = nest(value, path[1:]...)
	}
	return map[string]any{path[0]: value}
}

// spelling returns name in the letter case that entries has it in.
func spelling(entries map[string]any, name string) string {
	if _, ok := entries[name]; !ok {
		for written := range entries {
			if strings.EqualFold(written, name) {
				return written
			}
		}
	}
	return name
}

// mapStrings copies the tree at key, replacing each string with f's result.
func mapStrings(key string, tree any, f func(key, text string) any) any {
	switch tree := tree.(type) {
	case string:
		return f(key, tree)
	case []any:
		list := make([]any, len(tree))
		for i, item := range tree {
			list[i] = mapStrings(fmt.Sprintf("%s[%d]", key, i), item, f)
		}
		return list
	case map[string]any:
		entries := make(map[string]any, len(tree))
		for _, name := range slices.Sorted(maps.Keys(tree)) {
			entries[name] = mapStrings(joinKey(key, name), tree[name], f)
		}
		return entries
	}
	return tree
}

func joinKey(parent, name string) string {
	if parent == "" {
		return name
	}
	return parent + "." + name
}
