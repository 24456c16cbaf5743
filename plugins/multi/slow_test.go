package multi

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// startImpatient starts a multi that soon takes a stalled child for a slow one.
func (h *host) startImpatient(children ...object) {
	spec := multiSpec(children...)
	spec.JobTimeout = longTimeout
	h.startSpec(spec)
}

// inEitherOrder runs a test with the slow child listed last, and listed first.
// The slow child stalls until it is told otherwise, so nothing that waits for it ends.
func inEitherOrder(t *testing.T, chunks int, test func(t *testing.T, h *host, fast, slow shelf)) {
	for _, name := range []string{"slow last", "slow first"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := newHost(t, chunks)
			fast := newShelf(t)
			slow := newShelf(t)
			children := []object{fast.spec("fast"), slow.spec("slow")}
			if name == "slow first" {
				slices.Reverse(children)
			}
			h.startImpatient(children...)
			test(t, h, fast, slow)
		})
	}
}

func (s shelf) put(chunks ...sdk.Chunk) {
	for _, chunk := range chunks {
		s.write(chunk.Key.String(), chunk.Value)
	}
}

// locate returns the source of each hit, and the outcome of the other chunks.
func (h *host) locate(chunks []sdk.Chunk) string {
	results, err := h.LookupWithSources(h.t.Context(), chunks)
	h.must(err)
	words := make([]string, len(results))
	for i, result := range results {
		words[i] = result.Outcome.String()
		if result.Outcome == sdk.Hit {
			words[i] = result.Source
		}
	}
	return strings.Join(words, " ")
}

// storeEach stores the chunks one to a call, and keeps at most open calls open. It
// returns at once, with a channel for the replies.
func (h *host) storeEach(open int) <-chan client.Reply {
	room := make(chan struct{}, open)
	replies := make(chan client.Reply, len(h.chunks))
	chunks := h.chunks
	go func() {
		for _, chunk := range chunks {
			room <- struct{}{}
			h.Send(nil, &client.Call{Op: client.OpStore, Chunks: []sdk.Chunk{chunk}, Done: func(reply client.Reply) {
				<-room
				replies <- reply
			}})
		}
	}()
	return replies
}

func TestASlowChildCostsAFastOneNoStores(t *testing.T) {
	// A host runs out of open calls if its window is large, and otherwise of slots.
	for name, limits := range map[string]struct{ slots, openStores int }{
		"calls": {slots: 1024, openStores: concurrency - 1},
		"slots": {slots: 96, openStores: 96 / 3},
	} {
		t.Run(name, func(t *testing.T) {
			inEitherOrder(t, limits.slots, func(t *testing.T, h *host, fast, slow shelf) {
				h.chunks = h.chunks[:96]
				slow.set("store", stalls)
				replies := h.storeEach(limits.openStores)
				eventually(t, "the fast child has it all", func() bool { return !strings.Contains(fast.holds(h.chunks), "-") })
				expect(t, "timeouts waited for", h.stat("slow", "failures"), 0)

				slow.set("store", works)
				for range h.chunks {
					reply := <-replies
					h.must(reply.Err)
					expect(t, "outcome", reply.Results[0].Outcome, sdk.Stored)
				}
				kept := strings.Count(slow.holds(h.chunks), "+")
				expect(t, "the slow child kept its backlog", kept > 16, true)
				expect(t, "chunks counted as skipped", h.stat("slow", "skipped_chunks"), int64(len(h.chunks)-kept))
			})
		})
	}
}

func TestChildrenThatKeepUpGetEveryStoreOfABurst(t *testing.T) {
	h := newHost(t, 200)
	a := newShelf(t)
	b := newShelf(t)
	spec := multiSpec(a.spec("a"), b.spec("b"))
	spec.JobTimeout = time.Hour
	h.startSpec(spec)
	replies := h.storeEach(len(h.chunks))
	for range h.chunks {
		h.must((<-replies).Err)
	}
	expect(t, "what they hold", a.holds(h.chunks)+b.holds(h.chunks), strings.Repeat("+", 2*len(h.chunks)))
}

func TestHitsComeFromTheFastChild(t *testing.T) {
	inEitherOrder(t, 2, func(t *testing.T, h *host, fast, slow shelf) {
		fast.put(h.chunks[0])
		slow.put(h.chunks[0])
		slow.set("store", stalls)
		slow.set("load", stalls)
		stored := inBackground(func() error {
			_, err := h.Store(t.Context(), h.chunks[1:])
			return err
		})
		eventually(t, "lookups name the fast child", func() bool { return h.locate(h.chunks[:1]) == "fast" })
		results, err := h.Load(t.Context(), h.chunks[:1])
		h.must(err)
		expect(t, "source", results[0].Source, "fast/wood")
		expect(t, "loads at the slow child", slow.calls("load"), 0)
		expect(t, "timeouts waited for", h.stat("slow", "failures"), 0)

		slow.set("store", works)
		slow.set("load", works)
		h.must(<-stored)
	})
}

func TestAnOrderedLoadFollowsTheListWhateverTheSpeeds(t *testing.T) {
	h := newHost(t, 2)
	slow := newShelf(t, h.chunks[0])
	fast := newShelf(t, h.chunks[0])
	slow.set("store", stalls)
	h.startImpatient(nest(slow.spec("slow"), fast.spec("fast")))
	h.Send(nil, &client.Call{Op: client.OpStore, Chunks: h.chunks[1:], Done: func(client.Reply) {}})
	eventually(t, "the slow child is passed over", func() bool { return h.locate(h.chunks[:1]) == "inner/fast" })

	ended := make(chan client.Reply, 1)
	h.SendInOrder(nil, &client.Call{Op: client.OpLoad, Chunks: h.chunks[:1], Done: func(reply client.Reply) { ended <- reply }})
	reply := <-ended
	h.must(reply.Err)
	expect(t, "source", reply.Results[0].Source, "inner/slow/wood")
}

func TestALoadDoesNotWaitToRefillASlowChild(t *testing.T) {
	h := newHost(t, 1)
	slow := newShelf(t)
	fast := newShelf(t, h.chunks...)
	slow.set("load", stalls)
	h.startImpatient(slow.spec("slow"), fast.spec("fast"))
	loaded := inBackground(h.load)
	// The source of a chunk that both have shows which one is tried first.
	other := []sdk.Chunk{{Key: sdk.Key{9}, Value: []byte("x")}}
	slow.put(other...)
	fast.put(other...)
	eventually(t, "it has proved slow", func() bool { return h.locate(other) == "fast" })
	time.Sleep(longTimeout / 50) // Well past the threshold, which the fast child's own lag raises.
	slow.set("load", works)
	expect(t, "load", <-loaded, "fast/wood")
	expect(t, "refills", slow.calls("store"), 0)
}

func TestASlowLookupHoldsUpOnlyWhatTheFastChildLacks(t *testing.T) {
	inEitherOrder(t, 3, func(t *testing.T, h *host, fast, slow shelf) {
		fast.put(h.chunks[0])
		slow.put(h.chunks[:2]...)
		slow.set("lookup", stalls)
		expect(t, "lookup", h.locate(h.chunks), "fast pending pending")

		// Some hosts repeat the whole lookup, and some only what was pending.
		expect(t, "repeated lookup", h.locate(h.chunks), "fast pending pending")
		rest := inBackground(func() string { return h.locate(h.chunks[1:]) })
		slow.set("lookup", works)
		expect(t, "the rest", <-rest, "slow miss")
		expect(t, "lookups at the slow child", slow.calls("lookup"), 1)
		expect(t, "hits counted", h.stat("fast", "hits")+h.stat("slow", "hits"), 2)
	})
}

func TestAnUnfinishedLookupDoesNotOutliveAChange(t *testing.T) {
	inEitherOrder(t, 3, func(t *testing.T, h *host, fast, slow shelf) {
		fast.put(h.chunks[0])
		slow.set("lookup", stalls)
		expect(t, "lookup", h.lookup(), "hit pending pending")
		slow.set("lookup", works)

		h.must(h.Delete(t.Context(), []sdk.Key{h.chunks[0].Key}))
		expect(t, "store", h.describe(h.Store(t.Context(), h.chunks[1:2])), "stored")
		expect(t, "the deleted chunk", h.locate(h.chunks[:1]), "miss")
		expect(t, "the stored chunk misses", h.locate(h.chunks[1:2]) == "miss", false)
	})
}

func TestASlowPrivateChildHoldsUpNoHandOff(t *testing.T) {
	private := object{"name": "faulty", "id": "private", "options": object{"delay": "1h"}}
	shared := object{"name": "offloading", "id": "shared", "options": object{"memory": 0, "disk": object{"path": t.TempDir()}}}
	prefiller, decoder := newHost(t, 2), newHost(t, 2)
	prefiller.startImpatient(private, shared)
	decoder.startImpatient(private, shared)

	expect(t, "store", prefiller.store(), "stored stored")
	prefiller.must(prefiller.Flush(t.Context()))
	expect(t, "chunks that it went without", prefiller.stat("private", "skipped_chunks"), 2)
	eventually(t, "both children have answered", func() bool { return decoder.locate(decoder.chunks) == "shared/disk shared/disk" })
	expect(t, "load", decoder.load(), "shared/disk shared/disk")
	expect(t, "timeouts waited for", prefiller.stat("private", "failures")+decoder.stat("private", "failures"), 0)
}

// Other hosts would be promised a chunk that only this one can read.
func TestAStoreThatIsCancelledBeforeASharedChildHasItIsNotStored(t *testing.T) {
	disk := object{"options": object{"memory": 0, "disk": object{"path": t.TempDir()}}}
	h, private := newHost(t, 1), newShelf(t)
	h.start(private.spec("private"), object{"name": "faulty", "options": object{"delay": "1h", "connector": disk}})

	ctx, cancel := context.WithCancel(t.Context())
	ended := inBackground(func() error {
		_, err := h.Store(ctx, h.chunks)
		return err
	})
	eventually(t, "the private child has answered", func() bool { return h.stat("private", "stored_bytes") > 0 })
	cancel()
	expect(t, "the store failed", <-ended != nil, true)
}

func TestAChildIsNotAskedForWhatAFasterOneHas(t *testing.T) {
	h := newHost(t, 3)
	near, far := newShelf(t, h.chunks[:2]...), newShelf(t, h.chunks...)
	h.start(near.spec("near"), far.spec("far"))

	expect(t, "all near", h.locate(h.chunks[:2]), "near near")
	h.must(h.Flush(t.Context()))
	expect(t, "lookups at the far child", far.calls("lookup"), 0)
	expect(t, "some far", h.locate(h.chunks), "near near far")
	expect(t, "keys that it was asked for", string(far.read("asked")), "1")
}

func TestAnErasureTakesAsLongAsItNeeds(t *testing.T) {
	h := newHost(t, 1)
	large := newShelf(t, h.chunks...)
	large.set("reset", stalls)
	spec := multiSpec(large.spec("large"))
	spec.JobTimeout = 100 * time.Millisecond
	h.startSpec(spec)

	erased := inBackground(func() error { return h.Reset(t.Context()) })
	eventually(t, "it has begun", func() bool { return large.calls("reset") > 0 })
	time.Sleep(5 * spec.JobTimeout)
	large.set("reset", works)
	h.must(<-erased)
	expect(t, "what it holds", large.holds(h.chunks), "-")
}
