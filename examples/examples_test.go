//go:build examples

// Package examples_test drives connectors from outside, as their authors would.
// `make test-examples` and `make test-compat` install what it needs.
package examples_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestScaffold(t *testing.T) {
	dir := scaffold(t, "..")
	conforms(t, dir)
	replays(t, dir)
}

func TestPython(t *testing.T) {
	dir := t.TempDir()
	configure(t, dir, "{name: sqlite, plugin_dirs: [%q], options: {max_bytes: 50000000}}", fromMake(t, "PYTHON_EXAMPLE_BIN"))
	conforms(t, dir)
	persists(t, dir)
}

func fromMake(t *testing.T, variable string) string {
	t.Helper()
	value := os.Getenv(variable)
	if value == "" {
		t.Fatalf("%s is not set; run this test through make", variable)
	}
	return value
}

// run returns a command's standard output.
func run(t *testing.T, dir string, argv ...string) []byte {
	t.Helper()
	var log strings.Builder
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Dir, cmd.Stderr = dir, &log
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s%s", cmd, err, output, &log)
	}
	return output
}

func kvhost(t *testing.T, dir string, args ...string) []byte {
	t.Helper()
	return run(t, dir, append([]string{fromMake(t, "HOST_PROGRAM")}, args...)...)
}

// scaffold builds a new connector with one source tree's command and SDK.
func scaffold(t *testing.T, tree string) string {
	dir := filepath.Join(t.TempDir(), "mine")
	run(t, tree, "go", "run", "./cmd/kvhost", "new", dir, "--sdk", ".")
	run(t, dir, "go", "build")
	return dir
}

func configure(t *testing.T, dir, connector string, args ...any) {
	if err := os.WriteFile(filepath.Join(dir, "kvhost.yaml"), fmt.Appendf(nil, "connector: "+connector, args...), 0o600); err != nil {
		t.Fatal(err)
	}
}

func conforms(t *testing.T, dir string, flags ...string) {
	t.Helper()
	output := strings.TrimSpace(string(kvhost(t, dir, append([]string{"conform", "--config", "kvhost.yaml", "--search=2s"}, flags...)...)))
	t.Log(output[strings.LastIndex(output, "\n")+1:])
}

type report struct {
	ExternalHitTokens int    `json:"external_hit_tokens"`
	LoadFailures      int    `json:"load_failures"`
	RejectedChunks    int    `json:"rejected_chunks"`
	PluginRestarts    int    `json:"plugin_restarts"`
	OutputDigest      string `json:"output_digest"`
}

// replay has a pool too small for its workload, and deadlines that a busy machine does not reach.
func replay(t *testing.T, dir string, flags ...string) (r report) {
	t.Helper()
	output := kvhost(t, dir, append([]string{
		"replay", "--json", "--limit=200", "--set=cache.blocks=1024", "--set=connector.lookup_timeout=1m", "--set=connector.job_timeout=1m",
	}, flags...)...)
	if err := json.Unmarshal(output, &r); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return r
}

// replays checks that a connector serves tokens without a fault, and changes no output.
func replays(t *testing.T, dir string) report {
	t.Helper()
	got, digest := replay(t, dir, "--config=kvhost.yaml"), replay(t, dir, "--connector=none").OutputDigest
	if got.ExternalHitTokens == 0 || digest == "" || got != (report{ExternalHitTokens: got.ExternalHitTokens, OutputDigest: digest}) {
		t.Errorf("got %+v, want external hits, no fault and the digest %q", got, digest)
	}
	t.Logf("%+v", got)
	return got
}

func persists(t *testing.T, dir string) {
	t.Helper()
	if cold, warm := replays(t, dir), replays(t, dir); warm.ExternalHitTokens <= cold.ExternalHitTokens {
		t.Errorf("a second host hit %d tokens, and the first %d", warm.ExternalHitTokens, cold.ExternalHitTokens)
	}
}
