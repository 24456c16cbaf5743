package e2e

import (
	"flag"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kvhost/kvhost/host"
)

// Each archive in testdata/released holds what one release stored for storedModels: its disk caches,
// and its recordings if it could record. They are never written again. To add a release:
//
//	go test ./e2e -run Release -add-release /path/to/its/kvhost -add-as COMMIT
var (
	addRelease = flag.String("add-release", "", "a released kvhost, whose files to add to testdata/released")
	addAs      = flag.String("add-as", "", "the commit of that release")
)

var storedModels = map[string]string{
	"dense":  "[{kind: full}]",
	"hybrid": "[{kind: full}, {kind: sliding_window, window: 128}, {kind: recurrent, state_bytes: 64}]",
}

const storedTenant = `, "cache_salt": "a tenant"`

func storedModelArgs(root, model string) []string {
	return []string{
		"--set=model.groups=" + storedModels[model],
		"--set=connector.options={memory: 0, disk: {path: " + filepath.Join(root, model) + ", size: 8MiB}}",
	}
}

func tar(t *testing.T, args ...string) {
	if output, err := exec.CommandContext(t.Context(), "tar", args...).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
}

func archiveRelease(t *testing.T, program, archive string) {
	help, err := exec.CommandContext(t.Context(), program, "serve", "--help").Output()
	must(t, err)
	root := t.TempDir()
	for model := range storedModels {
		args := storedModelArgs(root, model)
		if strings.Contains(string(help), "--record") {
			args = append(args, "--record", filepath.Join(root, model+".jsonl"))
		}
		s := startProgram(t, program, nil, args...)
		s.hits(0, "")
		s.hits(768, "")
		s.hits(0, storedTenant)
		s.stop()
	}
	tar(t, "--create", "--gzip", "--sort=name", "--owner=0", "--group=0", "--numeric-owner", "--file", archive, "--directory", root, ".")
}

func TestWhatEachReleaseStoredStillOpens(t *testing.T) {
	if *addRelease != "" {
		archiveRelease(t, *addRelease, "testdata/released/"+*addAs+".tar.gz")
	}
	archives, _ := filepath.Glob("testdata/released/*.tar.gz")
	if newest := "testdata/released/" + readFile(t, "../.ci/baseline")[:7] + ".tar.gz"; !slices.Contains(archives, newest) {
		t.Errorf("%s is missing", newest)
	}
	for _, archive := range archives {
		for model, groups := range storedModels {
			t.Run(filepath.Base(archive)+"/"+model, func(t *testing.T) {
				t.Parallel()
				root := t.TempDir()
				tar(t, "--extract", "--no-same-owner", "--file", archive, "--directory", root)
				cold := startServe(t, "--connector=none", "--set=model.groups="+groups)
				// A consumer stores nothing, so each of its hits is a chunk that the release wrote.
				s := startServe(t, append(storedModelArgs(root, model), "--set=connector.role=consumer")...)
				for _, fields := range []string{"", storedTenant} {
					if got, want := s.hits(768, fields), cold.hits(0, fields); got != want {
						t.Errorf("got %q, want %q", got, want)
					}
				}

				recording, err := os.ReadFile(filepath.Join(root, model+".jsonl"))
				if err != nil {
					return // The first release neither recorded nor labelled its tenants.
				}
				var replay host.Report
				runForJSON(t, string(recording), &replay, "replay", "--concurrency=1")
				if replay.Finished != 3 || replay.LocalHitTokens != 768 {
					t.Errorf("the recording replays as %+v", replay)
				}

				s.stop()
				s = startServe(t, storedModelArgs(root, model)...)
				s.expect(http.StatusOK, "/admin/purge", "{"+storedTenant[1:]+"}")
				s.hits(0, storedTenant)
				s.hits(768, "")
			})
		}
	}
}
