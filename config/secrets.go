package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/agnivade/levenshtein"

	"github.com/kvhost/kvhost/config/internal/tree"
)

const (
	cacheSecret = "cache.secret"
	modelPath   = "model.path"
	// hidden is printed in place of a secret.
	hidden = "(secret)"
)

var (
	// secretKeys are the host's own secrets. None is printed, or passed to another process.
	secretKeys = []string{"server.api_key", "server.admin_key", cacheSecret}
	// Without one of vitalKeys, a host would run on in silence: open, in clear, or with no
	// model. So a value that was lost on the way, as in an unset variable, is an error.
	vitalKeys = append([]string{modelPath}, secretKeys...)

	errEmpty = errors.New("is empty; give it a value, or leave it out to do without")
)

// isOneOf reports whether a dotted key is one of the host's keys, which vLLM's flag has further in.
func isOneOf(keys []string, key string) bool {
	named := func(k string) bool { return strings.HasSuffix("."+strings.ToLower(key), "."+k) }
	return slices.ContainsFunc(keys, named) && !inConnector.MatchString(key)
}

// checkVital returns the value of a key, given its text as written and as expanded.
func checkVital(key, written, text string) (string, error) {
	trimmed := strings.TrimSpace(text)
	switch {
	// A file may say "" for none, as kvhost check prints it.
	case isOneOf(vitalKeys, key) && trimmed == "" && written != "", isOneOf([]string{cacheSecret}, key) && trimmed == "":
		return "", errEmpty
	case !isOneOf(secretKeys, key):
		return text, nil
	case strings.ContainsFunc(trimmed, unicode.IsControl):
		return "", errors.New("must be one line of text")
	}
	return trimmed, nil // HTTP drops the space around a header's value.
}

// checkLostValues finds the vital keys that a source names and gives no value.
func (l *loader) checkLostValues(layers []layer, serving bool) {
	for _, key := range vitalKeys {
		section, name, _ := strings.Cut(key, ".")
		for _, from := range layers {
			entries, _ := from.values[tree.Spelling(from.values, section)].(map[string]any)
			if value, named := entries[tree.Spelling(entries, name)]; named && value == nil && !l.reported(from.source, key) {
				l.fail(from.source, fmt.Errorf("%s: %w", key, errEmpty))
			}
		}
		l.checkVariable(variableOf(key), serving || key == cacheSecret)
	}
	l.checkVariable(fileVariable, serving)
}

func (l *loader) checkVariable(name string, needed bool) {
	switch value, set := l.environ[name]; {
	case !set || value != "":
	case needed:
		l.fail(name, errEmpty)
	default:
		l.warn(name, "is empty, which kvhost serve refuses")
	}
}

// meantSecret returns the key that a variable such as KVHOST_API_KEY was surely meant for, or "".
func meantSecret(variable string) string {
	const maxEdits = 2
	given := strings.ToLower(strings.TrimPrefix(variable, variablePrefix))
	for _, key := range secretKeys {
		section, name, _ := strings.Cut(key, ".")
		if min(levenshtein.ComputeDistance(given, name), levenshtein.ComputeDistance(given, section+"_"+name)) <= maxEdits {
			return key
		}
	}
	return ""
}

// checkMisspeltSecrets refuses a variable that was meant to turn on a protection which is off.
func (l *loader) checkMisspeltSecrets(m merged) {
	for _, variable := range slices.Sorted(maps.Keys(l.environ)) {
		key := meantSecret(variable)
		if key == "" || !strings.HasPrefix(variable, variablePrefix) {
			continue
		}
		l.secretVariables = append(l.secretVariables, variable)
		if winner, given := m.winner(key); (!given || winner.value == "") && variablePath(variable) == nil {
			l.fail(variable, fmt.Errorf("not a setting, so %s would be off; name it %s", key, variableOf(key)))
		}
	}
}

// noteReferences remembers what must not be passed on, or printed, of a key's text.
func (l *loader) noteReferences(key, written, text, dir string) {
	private := false
	portable := reference.ReplaceAllStringFunc(written, func(whole string) string {
		match := reference.FindStringSubmatch(whole)
		switch kind, name := match[1], match[2]; {
		case kind == "file":
			private = true
			return "${file:" + l.referredFile(name, dir) + "}"
		case kind == "env" && isOneOf(secretKeys, key):
			l.secretVariables = append(l.secretVariables, name)
		case kind == "env" && inCommand.MatchString(key):
			private = true
		}
		return whole
	})
	if private && text != "" {
		if l.references == nil {
			l.references = map[string]string{}
		}
		l.references[text] = portable
	}
}

// SecretVariables names the variables that hold the secrets of the host or its engine, or
// settings of its connector that it sends by itself. No process that it starts should inherit them.
func (c Config) SecretVariables() []string {
	return append([]string{"VLLM_API_KEY", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}, c.secretVariables...)
}

func (v *validator) secrets(c Config) {
	const placeholder = "is the placeholder that kvhost check prints; give the key itself"
	if c.Server.APIKey == hidden {
		v.fail("server.api_key", placeholder)
	}
	if c.Server.AdminKey == hidden {
		v.fail("server.admin_key", placeholder)
	} else if c.Server.AdminKey != "" && c.Server.AdminKey == c.Server.APIKey {
		v.fail("server.admin_key", "is the same as server.api_key, so every client would have it; choose another")
	}

	const mend = "make one with: openssl rand -hex 32"
	switch secret := c.Cache.Secret; {
	case secret == "":
	case secret == c.Server.APIKey:
		v.fail(cacheSecret, "is the same as server.api_key, so every client would have it; %s", mend)
	case isWeak(secret):
		v.fail(cacheSecret, "is too easy to guess: it needs %d random characters or more; %s", leastSecretBytes, mend)
	}
}

// leastSecretBytes is 128 bits in hexadecimal.
const leastSecretBytes = 32

// isWeak finds a secret that is short or follows a pattern. Nothing can prove one random.
func isWeak(secret string) bool {
	// Runs and repeats leave few different steps from one character to the next.
	const leastSteps = 10
	steps := map[byte]bool{}
	for i := 1; i < len(secret); i++ {
		steps[secret[i]-secret[i-1]] = true
	}
	return len(secret) < leastSecretBytes || len(steps) < leastSteps
}

func hide(secret string) string {
	if secret == "" {
		return ""
	}
	return hidden
}
