//go:build fleet

package e2e

import (
	"encoding/json"
	"math/rand/v2"
	"net/http"
	"syscall"
	"testing"

	"github.com/kvhost/kvhost/internal/testkit"
)

// eventsHost publishes KV events. Its pool holds two of the tests' prompts, and its
// memory tier three; that is too small for a backlog, so a store ends once it is on disk.
type eventsHost struct {
	*server
	port, replayPort string
	storedChunks     int
}

const (
	promptChunks  = 3
	bytesPerToken = 1 << 10
)

func offloadingTiers(t *testing.T) object {
	return connector("offloading", object{
		"memory_chunks": 3 * promptChunks,
		"disk":          object{"path": t.TempDir(), "size": 6 * promptChunks * chunkTokens * bytesPerToken},
	})
}

func startEventsHost(t *testing.T, connector object) *eventsHost {
	h := &eventsHost{port: nextPort(), replayPort: nextPort()}
	flag, err := json.Marshal(object{"enable_kv_cache_events": true, "endpoint": "tcp://*:" + h.port, "replay_endpoint": "tcp://*:" + h.replayPort, "buffer_steps": 2})
	must(t, err)
	h.server = startHost(t, connector, object{
		"model": object{"groups": []object{{"kind": "full", "bytes_per_token": bytesPerToken}}},
		"cache": object{"blocks": (2*promptChunks + 1) * chunkTokens / blockTokens},
	}, "--kv-events-config", string(flag))
	return h
}

// storeNew sends a new prompt, and returns it once the connector has answered for its chunks.
func (h *eventsHost) storeNew() string {
	prompt := newPrompt(promptChunks*chunkTokens + 1 + rand.IntN(5*blockTokens))
	h.complete(prompt)
	h.storedChunks += promptChunks
	h.until("the stores end", func() bool { return int(h.metric("kvhost_connector_chunks_total", `op="store"`)) == h.storedChunks })
	return prompt
}

// hit returns a prompt's cached tokens. It stores nothing, and leaves no work behind.
func (h *eventsHost) hit(prompt string) int {
	return h.completeWith(prompt, object{"max_tokens": 1, "kv_transfer_params": object{"max_offload_tokens": 0}}).cachedTokens
}

// indexer is Dynamo's, following one host.
type indexer struct {
	*server
	host *eventsHost
}

func startIndexer(t *testing.T, host *eventsHost) indexer {
	port := nextPort()
	x := indexer{startOutsider(t, port, installed(t, "FLEET_DYNAMO"), "-m", "dynamo.indexer", "--port", port, "--threads", "1").awaitOK("/health"), host}
	const subscribers = "kvhost_kv_events_subscribers"
	before := host.metric(subscribers)
	x.expect(http.StatusCreated, "/register", encoded(t, object{
		"instance_id": 1, "model_name": model, "block_size": blockTokens,
		"endpoint": "tcp://127.0.0.1:" + host.port, "replay_endpoint": "tcp://127.0.0.1:" + host.replayPort,
	}))
	x.until("it subscribes", func() bool { return host.metric(subscribers) > before })
	return x
}

// match is in tokens. Each medium counts those before it too.
type match struct {
	GPU, CPU, Disk int
	Longest        int `json:"longest_matched"`
}

func (x indexer) query(prompt string) match {
	x.t.Helper()
	tokens := make([]int, len(prompt))
	for i := range tokens {
		tokens[i] = int(prompt[i])
	}
	var answer struct{ Instances map[string]match }
	x.decode("/query", encoded(x.t, object{"model_name": model, "token_ids": tokens}), &answer)
	return answer.Instances["1"]
}

// catchUp returns once the indexer has read all events so far, by waiting for one more.
func (x indexer) catchUp() {
	x.t.Helper()
	marker := newPrompt(blockTokens + 1)
	x.host.hit(marker)
	x.until("the indexer catches up", func() bool { return x.query(marker).GPU == blockTokens })
	// Each medium has a thread of its own there, and a dump waits for them all.
	x.expect(http.StatusOK, "/dump", "")
}

// predict checks that the indexer's answer for a prompt is what the host then hits.
func (x indexer) predict(prompt string) match {
	x.t.Helper()
	x.catchUp()
	predicted := x.query(prompt)
	if hit := x.host.hit(prompt); hit != predicted.Longest {
		x.t.Fatalf("the indexer said %+v, and the host hit %d tokens", predicted, hit)
	}
	return predicted
}

func (x indexer) finds(when, prompt string, want match) {
	x.t.Helper()
	if got := x.predict(prompt[:promptChunks*chunkTokens] + "?"); got != want {
		x.t.Fatalf("%s: the indexer said %+v, want %+v", when, got, want)
	}
}

func TestFleetTheIndexerFollowsAPromptThroughEveryTier(t *testing.T) {
	t.Parallel()
	const all = promptChunks * chunkTokens
	inPool := match{all, all, all, all}
	inMemory := match{0, all, all, all}
	onDisk := match{0, 0, all, all}
	tiers := offloadingTiers(t)
	tiers["options"].(object)["eviction"] = "lru"
	host := startEventsHost(t, tiers)
	x := startIndexer(t, host)
	storeOthers := func(n int) {
		for range n {
			host.storeNew()
		}
	}

	prompt := host.storeNew()
	x.finds("at first", prompt, inPool)
	host.expect(http.StatusOK, resetLocal, "{}")
	x.finds("after a reset", prompt, inMemory)
	storeOthers(4)
	x.finds("after memory has evicted it", prompt, onDisk)
	storeOthers(7)
	x.finds("after the disk has evicted it", prompt, match{})

	prompt = host.storeNew()
	host.expect(http.StatusOK, resetExternal, "{}")
	x.finds("after an external reset", prompt, match{})

	// A new process knows what is on disk only once it has been asked for it.
	prompt = host.storeNew()
	testkit.Signal(t, host.pluginPID(), syscall.SIGKILL)
	host.until("the connector restarts", func() bool {
		return host.metric("kvhost_connector_restarts_total") == 1 && host.metric("kvhost_connector_up") == 1
	})
	host.expect(http.StatusOK, resetLocal, "{}")
	x.catchUp()
	if got, hit := x.query(prompt), host.hit(prompt); got != (match{}) || hit != all {
		t.Fatalf("after the restart the indexer said %+v, and the host hit %d tokens", got, hit)
	}
	host.expect(http.StatusOK, resetLocal, "{}")
	x.finds("after it was loaded again", prompt, inMemory)

	x.finds("before the host stops", prompt, inPool)
	host.askToStop()
	x.until("the indexer forgets the host", func() bool { return x.query(prompt) == match{} })
}

func TestFleetTheIndexerPredictsEveryHit(t *testing.T) {
	for name, newConnector := range map[string]func(*testing.T) object{
		"offloading": offloadingTiers,
		"multi": func(t *testing.T) object {
			small := object{"name": "offloading", "options": object{"memory_chunks": 2 * promptChunks}}
			return connector("multi", object{"connectors": []object{small, {"name": "offloading", "options": offloadingTiers(t)["options"]}}})
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			host := startEventsHost(t, newConnector(t))
			// The indexer comes late, and learns of these by a replay that reaches past the history.
			prompts := []string{host.storeNew(), host.storeNew(), host.storeNew()}
			x := startIndexer(t, host)
			seen := map[string]int{}
			for round := range 100 {
				switch {
				case round == 70:
					host.expect(http.StatusOK, resetExternal, "{}")
				case round%20 == 10:
					host.expect(http.StatusOK, resetLocal, "{}")
				case round%3 == 2:
					prompts = append(prompts, host.storeNew())
				}
				prompt := prompts[max(len(prompts)-1-rand.IntN(9), 0)]
				if shared := (1 + rand.IntN(promptChunks+1)) * chunkTokens; shared < len(prompt) {
					prompt = prompt[:shared]
				}
				seen[x.predict(prompt+"?"+newPrompt(2*blockTokens)).slowestMedium()]++
			}
			t.Logf("predictions by the slowest medium that they needed: %v", seen)
			if len(seen) < 4 {
				t.Error("some medium was never tried")
			}
		})
	}
}

func (m match) slowestMedium() string {
	switch {
	case m.Disk > m.CPU:
		return "disk"
	case m.CPU > m.GPU:
		return "memory"
	case m.GPU > 0:
		return "pool"
	}
	return "none"
}
