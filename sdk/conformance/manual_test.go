package conformance

import (
	"os"
	"strings"
	"testing"
)

func TestTheReferenceHasEveryCase(t *testing.T) {
	page, err := os.ReadFile("../../docs/reference/conformance.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range cases {
		group, _, _ := strings.Cut(c.name, "/")
		if !strings.Contains(string(page), "`"+c.name+"`") && !strings.Contains(string(page), "`"+group+"/*`") {
			t.Errorf("the tables lack %s", c.name)
		}
	}
}
