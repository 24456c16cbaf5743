package config

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// reference matches ${env:NAME} and ${file:PATH}, and their escaped form with $$.
var reference = regexp.MustCompile(`\$\$\{(?:env|file):|\$\{(env|file):([^}]*)(\}?)`)

// expand replaces the references in every string of values. What a reference
// yields is not expanded again. A string with a bad one is left unset.
func expand(values map[string]any, environ map[string]string, dir string) (map[string]any, error) {
	var problems []error
	expanded := mapStrings("", values, func(key, text string) any {
		before := len(problems)
		text = reference.ReplaceAllStringFunc(text, func(match string) string {
			value, err := resolve(reference.FindStringSubmatch(match), environ, dir)
			if err != nil {
				problems = append(problems, fmt.Errorf("%s: %w", key, err))
			}
			return value
		})
		if len(problems) > before {
			return nil
		}
		return text
	})
	return expanded.(map[string]any), errors.Join(problems...)
}

func resolve(match []string, environ map[string]string, dir string) (string, error) {
	whole, kind, name, closed := match[0], match[1], match[2], match[3] != ""
	switch {
	case strings.HasPrefix(whole, "$$"):
		return whole[1:], nil
	case !closed:
		return "", fmt.Errorf("${%s: has no closing }; write $${%[1]s: for the text itself", kind)
	case kind == "file":
		text, err := readText(absolute(dir, name))
		if err != nil {
			return "", fmt.Errorf("%s: %w", whole, err)
		}
		return strings.TrimRight(string(text), "\r\n"), nil
	}
	value, ok := environ[name]
	if !ok {
		return "", fmt.Errorf("the variable %q is not set", name)
	}
	return value, nil
}

// escapeReferences spells text so that expand gives it back.
func escapeReferences(text string) string {
	return strings.NewReplacer("${env:", "$${env:", "${file:", "$${file:").Replace(text)
}
