// Package tree works on decoded documents: scalars, []any and map[string]any.
package tree

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Nest wraps value in one map for each name of the path, which is not empty.
func Nest(value any, path ...string) map[string]any {
	if len(path) > 1 {
		value = Nest(value, path[1:]...)
	}
	return map[string]any{path[0]: value}
}

// Spelling returns name in the letter case that entries has it in.
func Spelling(entries map[string]any, name string) string {
	if _, ok := entries[name]; !ok {
		for written := range entries {
			if strings.EqualFold(written, name) {
				return written
			}
		}
	}
	return name
}

// MapStrings copies the tree at key, replacing each string with f's result.
func MapStrings(key string, tree any, f func(key, text string) any) any {
	switch tree := tree.(type) {
	case string:
		return f(key, tree)
	case []any:
		list := make([]any, len(tree))
		for i, item := range tree {
			list[i] = MapStrings(fmt.Sprintf("%s[%d]", key, i), item, f)
		}
		return list
	case map[string]any:
		entries := make(map[string]any, len(tree))
		for _, name := range slices.Sorted(maps.Keys(tree)) {
			entries[name] = MapStrings(JoinKey(key, name), tree[name], f)
		}
		return entries
	}
	return tree
}

// JoinKey returns the dotted key of an entry.
func JoinKey(parent, name string) string {
	if parent == "" {
		return name
	}
	return parent + "." + name
}

// Overlay lays strong over weak, through nested maps. A null removes its key.
func Overlay(weak, strong any, anyCase bool) any {
	below, weakIsMap := weak.(map[string]any)
	above, strongIsMap := strong.(map[string]any)
	if !weakIsMap || !strongIsMap {
		return strong
	}
	result := maps.Clone(below)
	for name, value := range above {
		if anyCase {
			name = Spelling(below, name)
		}
		if result[name] = Overlay(below[name], value, anyCase); value == nil {
			delete(result, name)
		}
	}
	return result
}

// Under puts a key before each of the problems that err joins, which start with keys inside it.
func Under(key string, err error) error {
	var problems []error
	for _, problem := range Problems(err) {
		problems = append(problems, errors.New(JoinKey(key, problem.Error())))
	}
	return errors.Join(problems...)
}

// Problems undoes [errors.Join].
func Problems(err error) []error {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		return joined.Unwrap()
	}
	if err == nil {
		return nil
	}
	return []error{err}
}
