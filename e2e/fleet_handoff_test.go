//go:build fleet

package e2e

import (
	"math/rand/v2"
	"os"
	"sync"
	"testing"
)

// handOffModels have KV of a real size.
var handOffModels = map[string]object{
	"dense": {"groups": []object{{"kind": "full", "bytes_per_token": 20 << 10}}},
	"hybrid": {"groups": []object{
		{"kind": "full", "bytes_per_token": 12 << 10},
		{"kind": "sliding_window", "window": 128, "bytes_per_token": 8 << 10},
		{"kind": "recurrent", "state_bytes": 1 << 20},
	}},
}

func handOffSettings(model string) object {
	return object{"model": handOffModels[model], "cache": object{"blocks": 512}, "scheduler": object{"max_num_seqs": 4, "max_model_len": 4096}}
}

// handOffs sends prompts of random lengths through a split router, four at a time, and
// compares each answer with the cold one. It returns how many tokens the decoder computed
// beside the prompts' last blocks. The router's answers do not say: they have the prefiller's hits.
func handOffs(t *testing.T, router, decoder, cold *server, count int) (recomputed int) {
	t.Helper()
	const clients, cached = 4, "vllm:prompt_tokens_cached_total"
	before := decoder.metric(cached)
	var group sync.WaitGroup
	for range clients {
		var prompts []string
		for range count / clients {
			tokens := 2*blockTokens + rand.IntN(2*chunkTokens)
			prompts = append(prompts, newPrompt(tokens))
			recomputed += (tokens - 1) / blockTokens * blockTokens
		}
		group.Go(func() {
			for _, prompt := range prompts {
				if got, want := router.complete(prompt).text, cold.complete(prompt).text; got != want {
					t.Errorf("got %q through the router, want %q", got, want)
				}
			}
		})
	}
	group.Wait()
	return recomputed - int(decoder.metric(cached)-before)
}

func TestFleetHandOffThroughASharedStore(t *testing.T) {
	// Each returns a connector, and a way to lose its store.
	stores := map[string]func(*testing.T) (object, func()){
		"directory": func(t *testing.T) (object, func()) {
			path := t.TempDir() + "/kv"
			return connector("offloading", object{"disk": object{"path": path}}), func() {
				must(t, os.Rename(path, path+"-lost"))
				must(t, os.WriteFile(path, nil, 0o600))
			}
		},
		"mooncake": func(t *testing.T) (object, func()) {
			store, options := startMooncake(t, "2GB")
			connector := connector("mooncake", options)
			connector["job_timeout"], connector["lookup_timeout"] = "10s", "5s"
			return connector, store.kill
		},
	}
	for name, newStore := range stores {
		for model := range handOffModels {
			t.Run(name+"/"+model, func(t *testing.T) {
				store, lose := newStore(t)
				settings := handOffSettings(model)
				prefiller, decoder := startHost(t, store, settings), startHost(t, store, settings)
				router, cold := startSplitRouter(t, prefiller, decoder), startColdHost(t, settings)

				if recomputed := handOffs(t, router, decoder, cold, 100); recomputed > 0 {
					t.Errorf("the decoder computed %d tokens beside the last blocks", recomputed)
				}
				lose()
				if recomputed := handOffs(t, router, decoder, cold, 100); recomputed == 0 {
					t.Error("the decoder still hits, so the store was not lost")
				}
			})
		}
	}
}
