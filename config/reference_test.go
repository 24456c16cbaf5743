package config

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestTheReferenceHasEverySettingAndNoOther(t *testing.T) {
	page, err := os.ReadFile("../docs/reference/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	_, tables, _ := strings.Cut(string(page), "## Settings")
	var listed []string
	for _, row := range regexp.MustCompile("(?m)^\\| `[^|]*").FindAllString(tables, -1) {
		listed = append(listed, regexp.MustCompile(`\w+\.\w+`).FindAllString(row, -1)...)
	}
	slices.Sort(listed)
	if keys := slices.Sorted(slices.Values(Keys())); !slices.Equal(listed, keys) {
		t.Errorf("the tables have\n%v, and the settings are\n%v", listed, keys)
	}
}
