package main

import (
	"os"
	"strings"
	"testing"
)

func TestTheWheelsAndTheChangelogHaveTheProgramsVersion(t *testing.T) {
	for path, line := range map[string]string{
		"integrations/pyproject.toml": `version = "` + release + `"`,
		"sdk/python/pyproject.toml":   `version = "` + release + `"`,
		"CHANGELOG.md":                "## " + release,
	} {
		if text, err := os.ReadFile("../../" + path); err != nil || !strings.Contains(string(text), "\n"+line+"\n") {
			t.Errorf("%s lacks %s (%v)", path, line, err)
		}
	}
}
