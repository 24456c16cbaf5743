//go:build llama

package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
)

// A request computes the head of its prompt, and then skips to what was loaded from
// the far end. Wherever the two meet, the output is that of a cold run.
func TestLlamaRacesItsLoad(t *testing.T) {
	t.Parallel()
	for _, model := range []string{"dense", "window", "hybrid"} {
		t.Run(model, func(t *testing.T) {
			t.Parallel()
			dir, prompt := t.TempDir(), randomPrompt(0, 1800)
			cold := startModel(t, model, onDisk(dir))
			want := cold.continuesFor(100, prompt, 0, nil)
			cold.until("it is stored", func() bool { return cold.status().Connector.StoredBytes > 0 })
			prefill := cold.metric("vllm:request_prefill_time_seconds_sum")
			cold.stop()
			fast := startModel(t, model, onDisk(dir))
			fast.continuesFor(100, prompt, lastBlock(len(prompt)), want)
			breakEven := fast.metric("vllm:kv_offload_load_bytes_total") / prefill
			fast.stop()

			// The machine's speed drifts, so links around break-even are tried until one is met part of the way.
			for _, speed := range slices.Repeat([]float64{1, 3, 0.5, 8}, 3) {
				s := startModel(t, model, "--set=scheduler.load_policy=auto", "--connector=faulty",
					fmt.Sprintf("--set=connector.options={bandwidth: %d, connector: {options: {memory: 0, disk: {path: %s}}}}", int(speed*breakEven), dir))
				for range 2 {
					s.expect(http.StatusOK, resetLocal, "{}")
					got, err := s.greedy(prompt, 100)
					if s.must(err); !slices.Equal(got.tokens, want) {
						t.Fatalf("with %d tokens cached, got %v, want %v", got.cached, got.tokens, want)
					}
					if got.cached > 0 && got.cached < lastBlock(len(prompt)) {
						return
					}
				}
				s.stop()
			}
			t.Error("no load was met part of the way")
		})
	}
}
