// Package docs_test checks that the manual points only at things that exist.
package docs_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	fenced      = regexp.MustCompile("(?ms)^```.*?^```")
	link        = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuation = regexp.MustCompile(`[^\w -]`)
	makeCommand = regexp.MustCompile("(?m)(?:`|^)make((?: [a-z][a-z0-9-]*[a-z0-9]\\b)+)(?:[ `]|$)")
	makeRule    = regexp.MustCompile(`(?m)^([a-z][a-z0-9 -]*):`)
)

// read returns the text of each file that matches a pattern.
func read(t *testing.T, patterns ...string) map[string]string {
	t.Helper()
	files := map[string]string{}
	for _, pattern := range patterns {
		paths, _ := filepath.Glob(pattern)
		if len(paths) == 0 {
			t.Fatalf("no file matches %s", pattern)
		}
		for _, path := range paths {
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			files[path] = string(text)
		}
	}
	return files
}

func manual(t *testing.T) map[string]string {
	t.Helper()
	return read(t, "../README.md", "../CHANGELOG.md", "../CONTRIBUTING.md", "../docs/*.md", "../docs/reference/*.md")
}

// anchors names a page's headings as GitHub does.
func anchors(page string) []string {
	var names []string
	for _, match := range heading.FindAllStringSubmatch(fenced.ReplaceAllString(page, ""), -1) {
		words := punctuation.ReplaceAllString(strings.ToLower(match[1]), "")
		names = append(names, strings.ReplaceAll(words, " ", "-"))
	}
	return names
}

func TestEveryLinkHasItsFileAndHeading(t *testing.T) {
	pages := manual(t)
	for path, page := range pages {
		for _, match := range link.FindAllStringSubmatch(fenced.ReplaceAllString(page, ""), -1) {
			if strings.Contains(match[1], "://") {
				continue
			}
			file, anchor, _ := strings.Cut(match[1], "#")
			target := path
			if file != "" {
				target = filepath.Join(filepath.Dir(path), file)
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", path, err)
			} else if anchor != "" && !slices.Contains(anchors(pages[target]), anchor) {
				t.Errorf("%s: %s has no heading for #%s", path, target, anchor)
			}
		}
	}
}

func TestTheReadmeLeadsToEveryPage(t *testing.T) {
	pages := manual(t)
	for path := range pages {
		name := strings.TrimPrefix(path, "../")
		if name != "README.md" && !strings.Contains(pages["../README.md"], "("+name+")") {
			t.Errorf("README.md has no link to %s", name)
		}
	}
}

func TestEveryMakeTargetExists(t *testing.T) {
	var targets []string
	for _, makefile := range read(t, "../Makefile", "../mk/*.mk") {
		for _, match := range makeRule.FindAllStringSubmatch(makefile, -1) {
			targets = append(targets, strings.Fields(match[1])...)
		}
	}
	for path, page := range manual(t) {
		for _, match := range makeCommand.FindAllStringSubmatch(page, -1) {
			for target := range strings.FieldsSeq(match[1]) {
				if !slices.Contains(targets, target) {
					t.Errorf("%s: there is no make target %q", path, target)
				}
			}
		}
	}
}
