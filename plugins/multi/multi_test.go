package multi

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

func TestEveryCallReachesEveryChild(t *testing.T) {
	h := newHost(t, 2)
	a, b := newShelf(t), newShelf(t)
	h.start(a.spec("a"), nest(b.spec("b")))

	h.Hint(sdk.Chain{ID: 1, Chunks: h.chunks})
	expect(t, "cold lookup", h.lookup(), "miss miss")
	expect(t, "store", h.store(), "stored stored")
	h.must(h.Flush(t.Context()))
	h.must(h.Delete(t.Context(), []sdk.Key{h.chunks[0].Key}))
	for _, s := range []shelf{a, b} {
		expect(t, "after the delete", s.holds(h.chunks), "-+")
		for _, call := range []string{"hint", "lookup", "store", "flush", "delete"} {
			expect(t, call+" calls", s.calls(call), 1)
		}
	}
	expect(t, "stored bytes", h.stat("inner/b", "stored_bytes"), int64(len(h.env.Window)))
	h.must(h.Reset(t.Context()))
	expect(t, "lookup after the reset", h.lookup(), "miss miss")

	h.must(h.Stop())
	expect(t, "flushes, the one at closing included", a.calls("flush") > 1 && b.calls("flush") > 1, true)
}

func TestHitsAreJoinedAndEarlierChildrenRefilled(t *testing.T) {
	h := newHost(t, 4)
	a, b, c := newShelf(t, h.chunks[0]), newShelf(t, h.chunks[:2]...), newShelf(t, h.chunks[2])
	h.start(a.spec("a"), nest(b.spec("b"), c.spec("c")))

	expect(t, "lookup", h.lookup(), "hit hit hit miss")
	expect(t, "load", h.load(), "a/wood inner/b/wood inner/c/wood missing")
	expect(t, "a, b and c", a.holds(h.chunks)+" "+b.holds(h.chunks)+" "+c.holds(h.chunks), "+++- +++- --+-")
	expect(t, "second load", h.load(), "a/wood a/wood a/wood missing")
	expect(t, "hits of a", h.stat("a", "hits"), 1)
	expect(t, "hits of inner", h.stat("inner", "hits"), 2)
	expect(t, "refills of a", h.stat("a", "refilled_chunks"), 2)
	expect(t, "bytes from c", h.stat("inner/c", "loaded_bytes"), int64(h.env.MaxValueBytes))
	expect(t, "c's own figure", h.stat("inner/c/wood", "served"), 1)
}

func TestOnlyTheEarliestHitMovesBytes(t *testing.T) {
	h := newHost(t, 2)
	a, b := newShelf(t, h.chunks...), newShelf(t, h.chunks...)
	b.set("lookup", stalls)
	h.start(a.spec("a"), b.spec("b"))

	expect(t, "lookup", h.lookup(), "hit hit")
	expect(t, "load", h.load(), "a/wood a/wood")
	expect(t, "transfers of b", b.calls("load")+b.calls("store"), 0)
	expect(t, "figures of b", h.stat("b", "hits")+h.stat("b", "loaded_bytes")+h.stat("b", "failures"), 0)
}

func TestSlotsAreHeldUntilTheSlowerStoreEnds(t *testing.T) {
	h := newHost(t, 64) // The backlogs get a share of the window.
	h.chunks = h.chunks[:9]
	fast, slow, third := newShelf(t), newShelf(t), newShelf(t, h.chunks[8])
	slow.set("store", stalls)
	h.start(third.spec("third", "role", "consumer"), fast.spec("fast"), slow.spec("slow"))

	// More stores than a connector has workers by default.
	stored := make(chan client.Reply, 8)
	for _, chunk := range h.chunks[:8] {
		h.Send(nil, &client.Call{Op: client.OpStore, Chunks: []sdk.Chunk{chunk}, Done: func(reply client.Reply) {
			clear(chunk.Value) // The host reuses a slot at once.
			stored <- reply
		}})
	}
	eventually(t, "the fast child has stored", func() bool { return fast.holds(h.chunks) == "++++++++-" })
	results, err := h.Load(t.Context(), h.chunks[8:])
	h.must(err)
	expect(t, "a load meanwhile", results[0].Source, "third/wood")
	expect(t, "stores that have ended", len(stored), 0)

	slow.set("store", works)
	for range 8 {
		h.must((<-stored).Err)
	}
	expect(t, "the slow child", slow.holds(h.chunks), "++++++++-")
}

func TestRoles(t *testing.T) {
	for _, test := range []struct {
		outer, inner, leaf string
		loads, stores      bool
	}{
		{"both", "both", "both", true, true},
		{"both", "both", "producer", false, true},
		{"both", "both", "consumer", true, false},
		{"both", "producer", "both", false, true},
		{"both", "consumer", "both", true, false},
		{"both", "consumer", "producer", false, false},
		{"consumer", "both", "both", true, false},
		{"producer", "both", "consumer", false, false},
	} {
		t.Run(test.outer+"/"+test.inner+"/"+test.leaf, func(t *testing.T) {
			h := newHost(t, 3)
			leaf, last := newShelf(t, h.chunks[0]), newShelf(t, h.chunks[:2]...)
			inner := nest(leaf.spec("leaf", "role", test.leaf))
			inner["role"] = test.inner
			spec := multiSpec(inner, last.spec("last"))
			h.must(spec.Role.UnmarshalText([]byte(test.outer)))
			h.startSpec(spec)

			if spec.Role.Stores() {
				expect(t, "store", h.describe(h.Store(t.Context(), h.chunks[2:])), "stored")
			}
			if h.chunks = h.chunks[:2]; spec.Role.Loads() {
				expect(t, "lookup", h.lookup(), "hit hit")
				expect(t, "the leaf served", strings.Contains(h.load(), "inner/leaf/wood"), test.loads)
			}
			expect(t, "the leaf was asked", leaf.calls("lookup")+leaf.calls("load") > 0, test.loads)
			expect(t, "the leaf stored or was refilled", leaf.calls("store") > 0, test.stores)
		})
	}
}

func TestAStoreNeedsOneChild(t *testing.T) {
	h := newHost(t, 1)
	a, b := newShelf(t), newShelf(t)
	h.start(a.spec("a"), b.spec("b"))
	a.set("store", isFull)
	expect(t, "store", h.store(), "stored")

	b.set("store", isFull)
	for range 2 * failureThreshold {
		if _, err := h.Store(t.Context(), h.chunks); !errors.Is(err, sdk.ErrFull) {
			t.Fatalf("store: %v, want full", err)
		}
	}
	expect(t, "stores sent to a child that is only full", a.calls("store"), 2*failureThreshold+1)
}

func TestABadCopyIsDeletedAndReplaced(t *testing.T) {
	h := newHost(t, 3)
	a, b, c := newShelf(t, h.chunks...), newShelf(t, h.chunks...), newShelf(t, h.chunks[:2]...)
	a.corrupt(h.chunks[1])
	b.corrupt(h.chunks[1])
	a.corrupt(h.chunks[2])
	b.corrupt(h.chunks[2])
	h.start(a.spec("a"), b.spec("b", "role", "consumer"), c.spec("c"))

	expect(t, "load", h.load(), "a/wood c/wood failed")
	expect(t, "a, b and c", a.holds(h.chunks)+" "+b.holds(h.chunks)+" "+c.holds(h.chunks), "++- +-- ++-")
	expect(t, "deletes and stores at c", c.calls("delete")+c.calls("store"), 0)
	expect(t, "rejected from a", h.stat("a", sdk.StatRejectedChunks), 2)
	expect(t, "rejected from c", h.stat("c", sdk.StatRejectedChunks), 0)
}

func TestARefillDoesNotUndoAnErasure(t *testing.T) {
	for name, erase := range map[string]func(*host) error{
		"reset":  func(h *host) error { return h.Reset(context.Background()) },
		"delete": func(h *host) error { return h.Delete(context.Background(), []sdk.Key{h.chunks[0].Key}) },
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t, 1)
			a, b := newShelf(t), newShelf(t, h.chunks...)
			b.set("reply", stalls)
			h.start(a.spec("a"), b.spec("b"))

			loaded := inBackground(h.load)
			eventually(t, "b has read the chunk", func() bool { return b.calls("reply") > 0 })
			h.must(erase(h))
			b.set("reply", works)
			expect(t, "load", <-loaded, "b/wood")
			expect(t, "lookup", h.lookup(), "miss")
		})
	}
}

func TestResetNamesEveryChildThatCouldNot(t *testing.T) {
	h := newHost(t, 1)
	good, broken := newShelf(t, h.chunks...), newShelf(t)
	broken.set("reset", fails)
	h.start(object{"name": "bare"}, nest(broken.spec("broken")), good.spec("good", "role", "consumer"))

	message := fmt.Sprint(h.Reset(t.Context()))
	for _, want := range []string{
		`"bare" was not reset: it has no reset`, `"inner" was not reset: child "broken" was not reset: the shelf fell down`, `"good" was reset`,
	} {
		if !strings.Contains(message, want) {
			t.Errorf("reset: %s\nwant %s", message, want)
		}
	}
	expect(t, "the good child", good.holds(h.chunks), "-")
}

func TestSettingsShowChildrenInOrderWithoutSecrets(t *testing.T) {
	h := newHost(t, 1)
	s := newShelf(t)
	h.start(s.spec(""), s.spec("shelf-2"), s.spec("", "job_timeout", "1h"))

	var ids []any
	for _, child := range h.Traits().Children {
		ids = append(ids, child["id"])
	}
	if want := []any{"shelf", "shelf-2", "shelf-3"}; !slices.Equal(ids, want) {
		t.Errorf("ids: got %v, want %v", ids, want)
	}
	settings := fmt.Sprint(h.Settings())
	if !strings.Contains(settings, string(s)) || strings.Contains(settings, "sesame") || strings.Contains(settings, "1h") {
		t.Errorf("settings: %s\nwant the directory, but neither the token nor a timeout past multi's own", settings)
	}
}

func TestBadOptionsAreNamed(t *testing.T) {
	s := newShelf(t)
	for want, children := range map[string][]object{
		"connectors: list at least one":                         {},
		`connectors[1].id: "a" is also the id of connectors[0]`: {s.spec("a"), s.spec("a")},
		`connectors[0].id: "a/b" has a "/"`:                     {s.spec("a/b")},
		"connectors[0].attach":                                  {{"attach": s.path("socket")}},
		"connectors[0].rolle: unknown key":                      {s.spec("a", "rolle", "both")},
		`connectors[1]: connector "absent": not found`:          {s.spec("a"), {"name": "absent"}},
		`connectors[0]: connector "bare": refused to open: x:`:  {nest(object{"name": "bare", "options": object{"x": 1}})},
	} {
		_, err := client.Start(t.Context(), multiSpec(children...), newHost(t, 1).env)
		if !errors.Is(err, client.ErrRefused) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a refusal with %s", err, want)
		}
	}
}

func TestAChunkThatAHealthyChildDeclinesHasNotFailed(t *testing.T) {
	for _, mode := range []string{isFull, fails} {
		t.Run(mode, func(t *testing.T) {
			h := newHost(t, 12)
			other := newShelf(t)
			other.set("store", mode)
			h.start(object{"name": "offloading", "options": object{"store_threshold": 2}}, other.spec("other"))

			for i := range h.chunks {
				expect(t, "store", h.describe(h.Store(t.Context(), h.chunks[i:i+1])), "declined")
			}
			expect(t, "failures were counted", h.stat("other", "failures") > 0, mode == fails)
		})
	}
}
