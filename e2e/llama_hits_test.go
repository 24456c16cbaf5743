//go:build llama

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"
)

// lastBlock is the longest hit that a prompt can have, since its last token is always computed.
func lastBlock(length int) int { return (length - 1) / 16 * 16 }

func TestLlamaHitsShortChatsAndTheirRepliesAfterARestart(t *testing.T) {
	// The replies end inside the first chunk, inside the next, and with the first.
	const reply = 40
	for _, model := range append(tinyModels, trained) {
		t.Run(model, func(t *testing.T) {
			t.Parallel()
			disk, lengths := onDisk(t.TempDir()), []int{50, 240, 217}
			if model == trained {
				lengths = lengths[:1]
			}
			var prompts, replies [][]int
			s := startModel(t, model, disk)
			for seed, length := range lengths {
				prompts = append(prompts, randomPrompt(uint64(seed), length))
				replies = append(replies, s.continuesFor(reply, prompts[seed], 0, nil))
			}
			s.stop()

			s = startModel(t, model, disk)
			for i, prompt := range prompts {
				s.continuesFor(reply, prompt, lastBlock(len(prompt)), replies[i])
			}
			s.stop()

			s = startModel(t, model, disk)
			cold := startModel(t, model, "--connector=none")
			for i, prompt := range prompts {
				next := slices.Concat(prompt, replies[i], randomPrompt(99, 30))
				cold.agrees(next, s.continuesFor(8, next, lastBlock(len(prompt)+reply), nil))
			}
		})
	}
}

func TestLlamaRepeatsWithOneTokenIfBlocksAreThatSmall(t *testing.T) {
	for _, model := range []string{"dense", "window"} {
		t.Run(model, func(t *testing.T) {
			t.Parallel()
			args, prompt := []string{onDisk(t.TempDir()), "--set=cache.block_tokens=1"}, randomPrompt(0, 400)
			s := startModel(t, model, args...)
			want := s.continues(prompt, 0, nil)
			s.stop()
			startModel(t, model, args...).continues(prompt, len(prompt)-1, want)
		})
	}
}

func TestLlamaRepeatsExactlyFromEveryChunk(t *testing.T) {
	for _, model := range tinyModels {
		t.Run(model, func(t *testing.T) {
			t.Parallel()
			const chunk, output = 256, 100
			args, prompt := []string{onDisk(t.TempDir()), "--set=cache.retention_interval=dense"}, randomPrompt(0, 1400)
			if model == "window" { // Where its cells lie shows only over many steps.
				prompt = randomPrompt(0, 3900)
			}
			s := startModel(t, model, args...)
			want := s.continuesFor(output, prompt, 0, nil)
			s.stop()

			s = startModel(t, model, args...)
			for loaded := chunk; loaded < len(prompt); loaded += chunk {
				got, err := s.askFor("/v1/completions", map[string]any{
					"prompt": prompt, "max_tokens": output, "temperature": 0, "ignore_eos": true,
					"kv_transfer_params": map[string]int{"max_load_tokens": loaded},
				})
				if s.must(err); got.cached != loaded || !slices.Equal(got.tokens, want) {
					t.Errorf("from token %d it gave %v with %d cached, want %v", loaded, got.tokens, got.cached, want)
				}
				s.expect(http.StatusOK, "/reset_prefix_cache", "{}")
			}
		})
	}
}

// progress returns how many steps a server has taken, and how many requests have ended.
func (s *server) progress() (steps, ended int) {
	var status struct{ Steps, Finished, Aborted int }
	s.decode("/status", "", &status)
	return status.Steps, status.Finished + status.Aborted
}

// prefill sends a prompt, waits for some steps of it, and returns a function that disconnects.
func (s *server) prefill(prompt []int, steps int) (disconnect func()) {
	s.t.Helper()
	stepsBefore, _ := s.progress()
	ctx, cancel := context.WithCancel(s.t.Context())
	body, _ := json.Marshal(map[string]any{"prompt": prompt, "temperature": 0, "max_tokens": 1})
	var client sync.WaitGroup
	client.Go(func() { _, _, _ = s.call(ctx, "/v1/completions", string(body)) })
	s.until(fmt.Sprint("it has taken ", steps, " steps"), func() bool {
		now, _ := s.progress()
		return now >= stepsBefore+steps
	})
	return func() {
		_, endedBefore := s.progress()
		cancel()
		client.Wait()
		s.until("the request has ended", func() bool { return s.metric("vllm:num_requests_running") == 0 })
		if _, ended := s.progress(); ended == endedBefore {
			s.t.Fatal("the prefill ended before its client left")
		}
	}
}

// A step of the trained model takes long enough to count them.
func TestLlamaLetsACachedPromptPassALongPrefill(t *testing.T) {
	t.Parallel()
	s, short := startModel(t, trained, "--set=scheduler.max_num_batched_tokens=256"), randomPrompt(0, 100)
	s.continuesFor(1, short, 0, nil)
	defer s.prefill(randomPrompt(1, 8000), 1)()
	before, _ := s.progress()
	s.continuesFor(1, short, 96, nil)
	// One was under way, and on a busy machine another may pass before the request arrives.
	if after, _ := s.progress(); after-before > 4 {
		t.Errorf("it waited for %d steps", after-before)
	}
}

func TestLlamaResumesAPrefillThatWasCancelled(t *testing.T) {
	for _, model := range []string{"window", "hybrid"} {
		t.Run(model, func(t *testing.T) {
			t.Parallel()
			const chunk, output = 256, 100
			disk, prompt := onDisk(t.TempDir()), randomPrompt(0, 3900)
			want := startModel(t, model, "--connector=none").continuesFor(output, prompt, 0, nil)

			s := startModel(t, model, disk)
			s.prefill(prompt, 3)()
			s.prefill(prompt, 3)()
			// Had the retry begun again, the two would have got no further than the longer one.
			total, _ := s.progress()
			s.stop()
			startModel(t, model, disk).continuesFor(output, prompt, total*chunk, want)
		})
	}
}
