//go:build fleet

package e2e

import (
	"net/http"
	"testing"
)

func TestFleetAnIndexerIsRightAfterAPurge(t *testing.T) {
	t.Parallel()
	const all = promptChunks * chunkTokens
	host := startEventsHost(t, offloadingTiers(t))
	early := startIndexer(t, host)
	kept := host.storeNew()
	purged := newPrompt(all + 1)
	host.completeWith(purged, object{"cache_salt": "alice"})
	early.catchUp()
	if got := early.query(purged); got.GPU != all { // It ignores salts.
		t.Fatalf("before the purge the indexer said %+v", got)
	}

	host.expect(http.StatusOK, "/admin/purge", `{"cache_salt": "alice"}`)
	late := startIndexer(t, host)
	for when, x := range map[string]indexer{"before": early, "after": late} {
		x.catchUp()
		if got := x.query(purged); got != (match{}) {
			t.Errorf("an indexer that came %s the purge said %+v of the purged prompt", when, got)
		}
		if got, want := x.query(kept), (match{0, all, all, all}); got != want {
			t.Errorf("an indexer that came %s the purge said %+v of another prompt, want %+v", when, got, want)
		}
	}
}
