package config

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/kvhost/kvhost/config/internal/tree"
)

var (
	// reference matches ${env:NAME} and ${file:PATH}, and the escapes $${env:, $${file: and $${NAME}.
	reference = regexp.MustCompile(`\$\$\{(?:env:|file:|\w+\})|\$\{(env|file):([^}]*)(\}?)`)
	escapable = regexp.MustCompile(`\$\{(?:env:|file:|\w+\})`)

	// These match what only a shell would expand.
	homePath      = regexp.MustCompile(`^(~|\$HOME|\$\{HOME\})/`)
	userPath      = regexp.MustCompile(`^~\w+/`)
	variablePaths = regexp.MustCompile(`^\$\{?([A-Za-z_]\w*)\}?/`)
	shellVariable = regexp.MustCompile(`^\$\(?([A-Z_][A-Z0-9_]*)\)?$|(?:^|[^$])\$\{(\w+)(?::?[-?][^}]*)?\}`)

	// inConnector matches the keys whose text is a connector's to read, and inCommand
	// those among them that it may hand to a shell.
	inConnector = regexp.MustCompile(`(?i)(^|\.)connector\.`)
	inCommand   = regexp.MustCompile(`(?i)\.(args\[\d+\]$|env\.)`)
)

// expand replaces the references in every string of values. What a reference
// yields is not expanded again. A string with a bad one is left unset.
func (l *loader) expand(values map[string]any, dir string) (map[string]any, error) {
	var problems []error
	expanded := tree.MapStrings("", values, func(key, text string) any {
		text, err := l.expandText(key, text, dir)
		if err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", key, err))
			return nil
		}
		return text
	})
	return expanded.(map[string]any), errors.Join(problems...)
}

func (l *loader) expandText(key, written, dir string) (string, error) {
	if !inCommand.MatchString(key) {
		written = homePath.ReplaceAllLiteralString(written, "${env:HOME}/")
		if err := checkForShell(key, written); err != nil {
			return "", err
		}
	}
	var problem error
	text := reference.ReplaceAllStringFunc(written, func(match string) string {
		value, err := l.resolve(reference.FindStringSubmatch(match), dir)
		problem = cmp.Or(problem, err)
		return value
	})
	if problem != nil {
		return "", problem
	}
	l.noteReferences(key, written, text, dir)
	return checkVital(key, written, text)
}

// checkForShell refuses a variable in a shell's spelling, which would be taken as it stands.
func checkForShell(key, text string) error {
	if userPath.MatchString(text) {
		return errors.New("only a shell knows another user's home; write the path in full")
	}
	found := variablePaths.FindStringSubmatch(text)
	if found == nil && !inConnector.MatchString(key) {
		found = shellVariable.FindStringSubmatch(text)
	}
	if found != nil {
		return fmt.Errorf("has a variable as a shell writes it; write ${env:%s}", cmp.Or(found[1:]...))
	}
	return nil
}

func (l *loader) resolve(match []string, dir string) (string, error) {
	whole, kind, name, closed := match[0], match[1], match[2], match[3] != ""
	switch {
	case strings.HasPrefix(whole, "$$"):
		return whole[1:], nil
	case !closed:
		return "", fmt.Errorf("${%s: has no closing }; write $${%[1]s: for the text itself", kind)
	case kind == "file":
		text, err := ReadTextFile(l.referredFile(name, dir), maxFileBytes)
		if err != nil {
			return "", fmt.Errorf("%s: %w", whole, err)
		}
		return strings.TrimRight(string(text), " \t\r\n"), nil
	}
	value, ok := l.environ[name]
	if !ok {
		return "", fmt.Errorf("the variable %q is not set", name)
	}
	return value, nil
}

func (l *loader) referredFile(name, dir string) string {
	if rest, ok := strings.CutPrefix(name, "~/"); ok && l.environ["HOME"] != "" {
		return absolute(l.environ["HOME"], rest)
	}
	return absolute(dir, name)
}

// escapeReferences spells text so that expand gives it back.
func escapeReferences(text string) string { return escapable.ReplaceAllString(text, "$$$0") }
