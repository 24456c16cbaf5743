package conformance_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// replayReport holds the fields of `kvhost replay --json` that matter here.
type replayReport struct {
	Finished     int    `json:"finished"`
	ExternalHits int    `json:"external_hit_tokens"`
	Wrong        int    `json:"wrong_kv_blocks"`
	Leaked       int    `json:"leaked_blocks"`
	Digest       string `json:"output_digest"`
}

// The pools hold one of the three prompts, so the second round loads.
const (
	replayRequests = 6
	replayConfig   = `
model: {groups: [{kind: full, bytes_per_token: 8}, {kind: sliding_window, window: 128, bytes_per_token: 8}]}
cache: {blocks: 128}
scheduler: {max_model_len: 2048}
connector: %s
`
)

// The sdk imports nothing else of the module, so the host is run as its users run it.
func TestNoBugChangesAReplay(t *testing.T) {
	dir := t.TempDir()
	kvhost, trace := filepath.Join(dir, "kvhost"), filepath.Join(dir, "trace.jsonl")
	if output, err := exec.CommandContext(t.Context(), "go", "build", "-o", kvhost, "github.com/kvhost/kvhost/cmd/kvhost").CombinedOutput(); err != nil {
		t.Fatalf("building kvhost: %v\n%s", err, output)
	}
	var lines strings.Builder
	for i := range replayRequests {
		fmt.Fprintf(&lines, `{"timestamp": %d, "input_length": 1500, "output_length": 2, "hash_ids": [%d, 10, 11]}`+"\n", i, i%3)
	}
	self, err := os.Executable()
	if err = errors.Join(err, os.WriteFile(trace, []byte(lines.String()), 0o600)); err != nil {
		t.Fatal(err)
	}

	replay := func(t *testing.T, connector string) (report replayReport, log string, err error) {
		config := filepath.Join(t.TempDir(), "kvhost.yaml")
		if err := os.WriteFile(config, fmt.Appendf(nil, replayConfig, connector), 0o600); err != nil {
			t.Fatal(err)
		}
		var stderr strings.Builder
		cmd := exec.CommandContext(t.Context(), kvhost, "replay", trace, "--config", config, "--concurrency", "1", "--json")
		cmd.Stderr = &stderr
		output, err := cmd.Output()
		if err == nil {
			err = json.Unmarshal(output, &report)
		}
		return report, stderr.String(), err
	}
	reference := func(bug, timeout string) string {
		return fmt.Sprintf("{path: %q, env: {%s: %q}, lookup_timeout: %s, job_timeout: %[4]s}", self, bugVariable, bug, timeout)
	}

	want, log, err := replay(t, "{name: none}")
	if err != nil || want.Finished != replayRequests {
		t.Fatalf("without a connector: %+v, %v\n%s", want, err, log)
	}
	// Without hits, the bugs in loads would never run.
	if sound, log, err := replay(t, reference("none", "1m")); err != nil || sound.ExternalHits == 0 {
		t.Fatalf("without a bug: %+v, %v\n%s", sound, err, log)
	}
	for _, b := range bugs {
		t.Run(b.name, func(t *testing.T) {
			t.Parallel()
			timeout := "1m"
			if b.stalls() {
				timeout = "50ms"
			}
			got, log, err := replay(t, reference(b.name, timeout))
			if b.name == noisyBug {
				// A connector that never starts is refused before the first request.
				if err == nil || !strings.Contains(log, `printed "starting up"`) {
					t.Fatalf("got %v, want a refusal that quotes the banner\n%s", err, log)
				}
				return
			}
			if got.ExternalHits = 0; err != nil || got != want {
				t.Errorf("got %+v and the error %v, want %+v\n%s", got, err, want, log)
			}
		})
	}
}
