package api

import (
	"os"
	"regexp"
	"testing"

	"github.com/kvhost/kvhost/config"
)

func TestTheReferenceHasEveryRoute(t *testing.T) {
	page, err := os.ReadFile("../../../../docs/reference/serve.md")
	if err != nil {
		t.Fatal(err)
	}
	for path := range startGated(t, func(*config.Config) {}).routes {
		if !regexp.MustCompile(`(?m)^\| [^|]*[ ` + "`]" + path + "(NAME)?[?`]").Match(page) {
			t.Errorf("the table of routes lacks %s", path)
		}
	}
}
