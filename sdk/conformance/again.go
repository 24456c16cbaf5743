package conformance

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

// A miss is excused after an eviction, a cancellation or a kill, and so would be whatever
// those leave behind that keeps a key from ever being stored again: a claim, a tombstone,
// a note that it has been written. So the suite takes the excuse away. It makes room, stores
// such keys again, and demands them back.

// storeAgain ends a history. It does not delete a key that is already gone, since
// a host would not, and the delete might clear what was left behind.
func (p *play) storeAgain(a action) {
	by := p.seats[a.seat]
	if !by.role.Stores() {
		return
	}
	p.flushAll()
	keys := slices.DeleteFunc(p.allKeys(by.namespace), func(k *keyState) bool { return !k.offered })
	gone := p.goneOf(keys)
	again := p.chooseAgain(by, keys, gone)
	if len(again) == 0 {
		return
	}

	others := slices.DeleteFunc(keys, func(k *keyState) bool { return gone[k] && slices.Contains(again, k) })
	for _, each := range p.seats {
		for part := range slices.Chunk(others, keysPerCall) {
			p.call(each, &record{call: &call{op: opDelete}, keys: part})
		}
		p.flushAll()
	}
	p.model.emptied(p.keys)
	p.tell(by, "has an empty store, with room for all that follows")

	p.inFewCalls(by, opStore, len(p.history.actions)+1, again)
	p.check()
}

// goneOf returns the keys that every process which can be asked has missed.
func (p *play) goneOf(keys []*keyState) map[*keyState]bool {
	gone := map[*keyState]bool{}
	for _, by := range p.seats {
		if !by.role.Loads() {
			continue
		}
		for k, lookup := range p.read(by, opLookup, keys) {
			soFar, asked := gone[k]
			gone[k] = lookup.answered(miss) && (soFar || !asked)
		}
	}
	return gone
}

// chooseAgain takes as many as surely fit: first a few that the process has evicted, then
// those with a store that was cut short, then the others that are gone.
func (p *play) chooseAgain(by *process, keys []*keyState, gone map[*keyState]bool) (again []*keyState) {
	const fewEvicted = 2
	var evicted, cutShort, others []*keyState
	for _, i := range rand.New(rand.NewPCG(p.history.seed, 1)).Perm(len(keys)) {
		switch k := keys[i]; {
		case gone[k] && len(evicted) < fewEvicted && p.model.onlyStored(k, by):
			evicted = append(evicted, k)
		case slices.ContainsFunc(k.mentions, mention.cutShort):
			cutShort = append(cutShort, k)
		case gone[k]:
			others = append(others, k)
		}
	}
	left := room / 2
	for _, k := range slices.Concat(evicted, cutShort, others) {
		if len(again) < keysPerCall && k.room() <= left {
			again, left = append(again, k), left-k.room()
		}
	}
	slices.SortFunc(again, func(a, b *keyState) int { return a.index - b.index })
	return again
}

// cutShort reports whether this is a store that may have stopped half way.
func (n mention) cutShort() bool { return n.op == opStore && (n.interrupted || !n.answered(stored)) }

// expectStorable does the same for a scripted case, which has made room. The connector
// may need a while to recover from an interruption, if it says so.
func (t *trial) expectStorable(chunks []*chunk) {
	var store *call
	t.untilNoTrouble("with room for it", func() []*call {
		store = newCall(opStore, chunks...)
		return []*call{store}
	})
	kept := t.kept(store)
	t.flush()
	if len(kept) > 0 {
		t.expectPresent(kept...)
	}
}

// awaitRelease stores chunks until a shared store has given up on the killed writer of
// their keys, as Mooncake does after 30 seconds. It judges nothing.
func (t *trial) awaitRelease(chunks []*chunk) {
	began := time.Now()
	for wait := 10 * time.Millisecond; time.Since(began) < 2*t.Timeout; wait = min(2*wait, time.Second) {
		store := newCall(opStore, chunks...)
		t.do(store)
		t.tryFlush()
		held := store.trouble() != ""
		if !held && store.reply.Error == nil {
			for i, outcome := range t.lookup(chunks...).reply.Outcomes {
				held = held || outcome == miss && store.reply.Outcomes[i] == stored
			}
		}
		if !held {
			return
		}
		t.pause(wait)
		t.result.Note = fmt.Sprintf("a killed writer kept its keys from being stored for about %v", time.Since(began).Round(10*time.Millisecond))
	}
	t.step += fmt.Sprintf(", and the key was stored again and again for %v", 2*t.Timeout)
}
