//go:build fleet

package fleettest

import "testing"

func TestReplicasBehindARouterShareAStore(t *testing.T) {
	stores := map[string]func(*testing.T) object{
		"directory": sharedDirectory,
		"mooncake": func(t *testing.T) object {
			_, connector := startMooncake(t)
			return connector
		},
	}
	for name, newStore := range stores {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			store := newStore(t)
			replicas := []*server{startHost(t, store, nil), startHost(t, store, nil)}
			router := startRouter(t, replicas...)
			cold := startColdHost(t, nil)

			// Each turn of a conversation goes to the replica that did not see the last one.
			// Nothing waits for a store, so a turn may come too early for its hit.
			const hits = "vllm:external_prefix_cache_hits_total"
			var conversation string
			router.await("both replicas to load what the other stored", func() bool {
				conversation += newPrompt(2 * chunkTokens)
				if got, want := router.complete(conversation).text, cold.complete(conversation).text; got != want {
					t.Fatalf("got %q through the router, want %q", got, want)
				}
				return replicas[0].metric(hits) > 0 && replicas[1].metric(hits) > 0
			})
		})
	}
}
