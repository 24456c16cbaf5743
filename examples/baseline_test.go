//go:build examples

package examples_test

import (
	"path/filepath"
	"testing"
)

// useBaselineHost makes the helpers run the released kvhost until the test ends.
func useBaselineHost(t *testing.T) { t.Setenv("HOST_PROGRAM", fromMake(t, "BASELINE_PROGRAM")) }

func TestBaselineConnectorUnderTodaysHost(t *testing.T) {
	dir := scaffold(t, fromMake(t, "BASELINE_TREE"))
	conforms(t, dir)
	replays(t, dir)
}

// The configurations are the released examples, so their keys must still be read too.
func TestBaselineDiskCacheStillHits(t *testing.T) {
	for _, example := range []string{"default", "gpt-oss", "qwen3.5"} {
		t.Run(example, func(t *testing.T) {
			dir := t.TempDir()
			writer := []string{
				"--config=" + filepath.Join(fromMake(t, "BASELINE_TREE"), "config", "examples", example+".yaml"),
				"--set=connector.options={memory: 0, disk: {path: " + dir + "/kv, size: 1GiB}}",
				"--set=replay.load_token_micros=0",
			}
			// A consumer stores nothing, so each of its hits is a chunk that the release wrote.
			reader := append([]string{"--set=connector.role=consumer"}, writer...)

			var released report
			t.Run("release", func(t *testing.T) {
				useBaselineHost(t)
				replay(t, dir, writer...)
				released = replay(t, dir, reader...)
			})
			if released.ExternalHitTokens == 0 || released.OutputDigest == "" {
				t.Fatalf("the release does not hit its own cache: %+v", released)
			}

			// The release replayed into the configured namespace.
			got := replay(t, dir, append(reader, "--destructive")...)
			if got != (report{ExternalHitTokens: got.ExternalHitTokens, OutputDigest: released.OutputDigest}) {
				t.Errorf("got %+v, want no fault and the digest %q", got, released.OutputDigest)
			}
			// Scheduling may move a few hits to the prefix cache. Losing a group loses far more.
			if got.ExternalHitTokens < released.ExternalHitTokens*9/10 {
				t.Errorf("%d tokens hit, and %d under the release", got.ExternalHitTokens, released.ExternalHitTokens)
			}
			t.Logf("%+v; the release hit %d", got, released.ExternalHitTokens)
		})
	}
}
