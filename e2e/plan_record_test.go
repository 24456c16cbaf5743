package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kvhost/kvhost/host"
)

func TestARecordingReplaysWithTheServersHits(t *testing.T) {
	path := filepath.Join(t.TempDir(), "traffic.jsonl")
	s := startServe(t, "--record", path)
	s.hits(0, `, "max_tokens": 3`)
	s.hits(768, `, "max_tokens": 3`)
	s.hits(0, `, "max_tokens": 3, "cache_salt": "sesame"`)
	s.stop()
	recording, err := os.ReadFile(path)
	if err != nil || strings.Contains(string(recording), "xxx") || strings.Contains(string(recording), "sesame") {
		t.Fatalf("got %s, %v", recording, err)
	}
	var replay host.Report
	runForJSON(t, string(recording), &replay, "replay", "--concurrency", "1")
	if replay.Finished != 3 || replay.OutputTokens != 9 || replay.PromptTokens != 3*773 || replay.LocalHitTokens != 768 {
		t.Errorf("got %+v", replay)
	}
}
