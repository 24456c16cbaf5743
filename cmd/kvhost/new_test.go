package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func runNew(args ...string) error {
	root := rootCommand(&app{})
	root.SetArgs(append([]string{"new"}, args...))
	root.SetOut(io.Discard)
	root.SetErr(io.Discard)
	return root.Execute()
}

func TestANewConnectorConformsWithTheGuidesCode(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "My Store")
	if err := runNew(dir); err != nil {
		t.Fatal(err)
	}
	guide, err := os.ReadFile("../../docs/writing-a-connector.md")
	if err != nil {
		t.Fatal(err)
	}
	listings := regexp.MustCompile("(?s)```go\r?\n(.*?)```").FindAllSubmatch(guide, -1)
	if len(listings) == 0 {
		t.Fatal("the guide has no code")
	}
	for i, listing := range listings {
		if err := os.WriteFile(filepath.Join(dir, fmt.Sprintf("guide%d.go", i)), listing[1], 0o600); err != nil {
			t.Fatal(err)
		}
	}
	test := exec.CommandContext(t.Context(), "go", "test", "-mod=readonly", "-skip=Conformance/(history/[^es]|resources)")
	test.Dir = dir
	if output, err := test.CombinedOutput(); err != nil || !strings.Contains(string(output), "kvhost-connector-my-store") {
		t.Errorf("go test: %v\n%s", err, output)
	}
}

func TestNewPointsAtTheGivenCheckout(t *testing.T) {
	t.Setenv("GOPROXY", "off")
	t.Chdir(t.TempDir())
	if err := os.MkdirAll("a clone/sdk", 0o700); err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{"go.mod": "module " + modulePath + "\r\ngo 1.26.0\r\n", "go.sum": ""} {
		if err := os.WriteFile(filepath.Join("a clone", name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if err := runNew("kvhost-connector-gcs", "--sdk", "a clone/sdk", "--module", "example.com/team/gcs"); err != nil {
		t.Fatal(err)
	}
	clone, _ := filepath.Abs("a clone")
	goMod, _ := os.ReadFile("kvhost-connector-gcs/go.mod")
	for _, want := range []string{"module example.com/team/gcs\n", fmt.Sprintf("=> %q", clone)} {
		if !strings.Contains(string(goMod), want) {
			t.Errorf("go.mod lacks %q:\n%s", want, goMod)
		}
	}
}

func TestAPythonProjectHasAtMostSeventyLines(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "My Store")
	if err := runNew(dir, "--lang", "Python"); err != nil {
		t.Fatal(err)
	}
	var all []byte
	files, _ := filepath.Glob(filepath.Join(dir, "*"))
	for _, file := range files {
		text, _ := os.ReadFile(file)
		all = append(all, text...)
	}
	if lines := bytes.Count(all, []byte("\n")); lines > 70 || !slices.Contains(files, filepath.Join(dir, "kvhost_connector_my_store.py")) {
		t.Errorf("it has %d lines in %q", lines, files)
	}
}

func TestTheSDKIsUnpackedOnceAndWhole(t *testing.T) {
	t.Setenv("XDG_DATA_HOME", t.TempDir())
	dir, err := unpackSDK()
	if err != nil {
		t.Fatal(err)
	}
	if again, err := unpackSDK(); again != dir || err != nil {
		t.Errorf("it was unpacked to %s, and then to %s: %v", dir, again, err)
	}
	// Embedding a directory leaves out names that start with an underscore.
	python, _ := filepath.Glob("../../sdk/python/kvhost_sdk/*.*y*")
	for _, file := range append(python, "go.sum", "sdk/python/pyproject.toml", "sdk/proto/kvhost/connector/v1/connector.proto") {
		if _, err := os.Stat(filepath.Join(dir, strings.TrimPrefix(file, "../../"))); err != nil && !strings.HasPrefix(filepath.Base(file), ".") {
			t.Error(err)
		}
	}
}

func TestNewRefusesBadInputAndWritesNothing(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := os.WriteFile("notes", nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for args, want := range map[string]string{
		".":                                      "is not empty",
		"notes":                                  "not a directory",
		"Multi":                                  "built-in connector",
		"%%":                                     "needs a letter",
		"mine --sdk .":                           "is not a checkout of kvhost",
		"mine --sdk nowhere":                     "--sdk: ",
		"mine --lang rust":                       "use go or python",
		"mine --module https://example.com/mine": "cannot name the module",
		"mine --lang python --module mine":       "names a Go module",
		"mine_ --lang python":                    "must end with a letter",
	} {
		if err := runNew(strings.Fields(args)...); exitStatus(err) != 2 || !strings.Contains(err.Error(), want) {
			t.Errorf("new %s: got %v, want status 2 and %q", args, err, want)
		}
	}
	if entries, _ := os.ReadDir("."); len(entries) != 1 {
		t.Errorf("the directory now holds %v", entries)
	}
}
