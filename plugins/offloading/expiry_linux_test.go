package offloading

import (
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kvhost/kvhost/plugins/offloading/internal/vfs"
	"github.com/kvhost/kvhost/sdk"
)

func TestMemoryKeepsAChunkForTheTTLAfterItsLastUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := start(t, settings{"memory_chunks": 8, "ttl": "1h"})
		used, looked, loaded, idle := prompt("used", 2), prompt("looked", 2), prompt("loaded", 2), prompt("idle", 2)
		time.Sleep(time.Second) // So the TTLs end between sweeps.
		for _, chunks := range [][]sdk.Chunk{used, looked, loaded, idle} {
			h.serve(chunks)
		}
		time.Sleep(time.Hour)
		want(t, "at the last moment", h.serve(used), "mm")
		time.Sleep(time.Second)
		want(t, "before the sweep", h.lookup(h.hint(looked))+h.load(loaded), "....")
		time.Sleep(2 * time.Minute)
		want(t, "chunks after it", h.stat("memory", "chunks"), 2)
		want(t, "expired", h.stat("memory", "expired_chunks"), 6)
		want(t, "the one that was used", h.serve(used), "mm")
	})
}

// age makes files as old as if that much time had passed since their last use.
func age(t *testing.T, dir string, chunks []sdk.Chunk, by time.Duration) {
	for _, chunk := range chunks {
		must(t, os.Chtimes(fileOf(dir, chunk), time.Time{}, time.Now().Add(-by)))
	}
}

func TestAnExpiredFileIsNotServedAndCanBeStoredAgain(t *testing.T) {
	dir := t.TempDir()
	h := start(t, settings{"memory": 0, "ttl": "1h", "disk": diskOf(dir, 8)})
	a := prompt("a", 4)
	h.serve(a)
	age(t, dir, a[:2], 50*time.Minute)
	age(t, dir, a[2:], 70*time.Minute)
	want(t, "load", h.load(a), "dd..")
	want(t, "two requests", h.serve(a)+" "+h.serve(a), "dd.. dddd")
	want(t, "bytes counted", h.stat("disk", "bytes"), 4*fileBytes)
	want(t, "errors", h.stat("disk", "read_errors"), 0)
}

// A draft is closed, and so unlocked, before it gets its time and its name.
func TestASweepLeavesTheCountRightWhenItMeetsAStore(t *testing.T) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		var stall atomic.Bool
		h := startOn(t, vfs.Inject(vfs.OS(""), func(op, _ string) error {
			if op == "touch" && stall.Swap(false) {
				time.Sleep(90*time.Minute + time.Second)
			}
			return nil
		}), testEnv(), settings{"memory": 0, "ttl": "1h", "disk": diskOf(dir, 8)})
		stall.Store(true)
		h.serve(prompt("a", 1))
		want(t, "it stalled", stall.Load(), false)
		want(t, "bytes counted", h.stat("disk", "bytes"), fileBytes)
	})
}

func TestOpeningWithAShorterTTLRemovesNothing(t *testing.T) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		service := start(t, diskOnly(dir, 8))
		service.serve(prompt("a", 3))
		time.Sleep(time.Hour)

		visitor := start(t, settings{"ttl": "1s", "disk": diskOf(dir, 1)})
		time.Sleep(time.Minute)
		want(t, "the age that it reports", visitor.stat("disk", "oldest_seconds"), 3660)
		want(t, "the ttl that it reports", visitor.stat("disk", "ttl_seconds"), 1)
		want(t, "files while it is open", len(filesIn(t, dir)), 3)
		time.Sleep(longestVisit)
		want(t, "files once it has stayed", len(filesIn(t, dir)), 0)
	})
}

func TestAStartRemovesWhatExpiredMeanwhile(t *testing.T) {
	dir := t.TempDir()
	old, fresh := of(alice, prompt("old", 3)), prompt("fresh", 2)
	first := start(t, diskOnly(dir, 8))
	first.serve(old)
	first.serve(fresh)
	first.close()
	age(t, dir, old, 25*time.Hour)

	second := start(t, settings{"ttl": "24h", "disk": diskOf(dir, 8)})
	second.lookup(fresh)
	eventually(t, "the old files to go", func() bool { return second.stat("disk", "bytes") == 2*fileBytes })
	want(t, "files", len(filesIn(t, dir)), 2)
	want(t, "lookup", second.lookup(old)+second.lookup(fresh), "...##")
}

func TestAnIdleHostEmptiesItsTiersAndGivesNotice(t *testing.T) {
	dir := t.TempDir()
	var heard listener
	env := testEnv()
	env.Notify = heard.hear
	h := startIn(t, env, settings{"ttl": "300ms", "disk": diskOf(dir, 8)})
	peer := start(t, diskOnly(dir, 8))
	// Each round's files come after sweeps that found none.
	for round := range 2 {
		h.serve(of(alice, prompt("own", 3)))
		peer.serve(prompt("another host's", 2))
		eventually(t, "both tiers to empty", func() bool {
			return h.stat("memory", "bytes") == 0 && h.stat("disk", "chunks") == 0 && len(filesIn(t, dir)) == 0 && heard.held() == 0
		})
		eventually(t, "the counts", func() bool { return h.stat("disk", "expired_chunks") == int64(round+1)*5 })
	}
}

func TestADroppedTenantIsReportedAsEvicted(t *testing.T) {
	var heard listener
	env := testEnv()
	env.Notify = heard.hear
	h := startIn(t, env, settings{"disk": diskOf(t.TempDir(), 8)})
	h.serve(of(alice, prompt("a", 3)))
	h.serve(of(bob, prompt("b", 2)))
	want(t, "held in both tiers", heard.held(), 2*5)
	h.dropTenant(alice)
	want(t, "held after the drop", heard.held(), 2*2)
}

// listener keeps what the notices say is held.
type listener struct{ places sync.Map }

func (l *listener) hear(notice sdk.Notice) {
	if notice.Kind == sdk.Cleared {
		l.places.Clear()
	}
	for _, key := range notice.Keys {
		l.places.Store(notice.Source+key.String(), notice.Kind == sdk.Held)
	}
}

func (l *listener) held() (n int) {
	for _, held := range l.places.Range {
		if held.(bool) {
			n++
		}
	}
	return n
}

func TestAHostLearnsThatAnotherErasedTheFilesFirst(t *testing.T) {
	for name, erase := range map[string]func(*host){
		"a tenant":  func(h *host) { h.dropTenant(alice) },
		"the whole": func(h *host) { must(t, h.Connector.(sdk.Resetter).Reset(t.Context())) },
	} {
		dir := t.TempDir()
		var heard listener
		env := testEnv()
		env.Notify = heard.hear
		first, second := start(t, diskOnly(dir, 8)), startIn(t, env, diskOnly(dir, 8))
		second.serve(of(alice, prompt("a", 3)))
		erase(first)
		erase(second)
		want(t, name+": bytes", second.stat("disk", "bytes"), 0)
		want(t, name+": tenants", second.stat("disk", "tenants"), 0)
		want(t, name+": said to be held", heard.held(), 0)
	}
}
