package lookup

import (
	"cmp"
	"slices"
	"time"

	"github.com/kvhost/kvhost/host/internal/core/source"
	"github.com/kvhost/kvhost/sdk"
)

// Table holds the lookups of one connector.
type Table struct {
	// pending holds only keys without an answer. An answer goes to those who waited
	// for it and is not kept, so a newer request never gets a stale miss.
	pending map[peerKey]*pendingKey
	unsent  Slice
	// prepared is set while unsent is in order, and has only keys that somebody waits for.
	prepared bool
	// missed holds who was told "miss", so that a request that waits long in the
	// queue still learns of what this host stores meanwhile.
	missed    map[sdk.Key][]waiter
	sliceKeys int
	// lastSource is that of the latest hit, and the guess for a chunk that was just stored.
	lastSource string
	// latency is how long a slice has lately taken.
	latency time.Duration
}

// NewTable returns an empty table.
func NewTable() *Table {
	return &Table{pending: map[peerKey]*pendingKey{}, missed: map[sdk.Key][]waiter{}, sliceKeys: source.LeastSliceKeys}
}

// Slice is the keys of one call.
type Slice []*pendingKey

// Chunks returns them as the connector gets them.
func (s Slice) Chunks() []sdk.Chunk {
	chunks := make([]sdk.Chunk, len(s))
	for i, key := range s {
		chunks[i] = key.chunk
	}
	return chunks
}

// peerKey is a key and the peer that is asked for it, if any. One peer's answer says
// nothing of another's.
type peerKey struct {
	key  sdk.Key
	peer string
}

func peerKeyOf(chunk sdk.Chunk) peerKey { return peerKey{chunk.Key, chunk.Peer} }

// pendingKey is one generation of the lookup of a key. Once all its waiters have
// left, the next to ask starts another, which the old answer cannot reach.
type pendingKey struct {
	chunk   sdk.Chunk
	waiters []waiter
}

type waiter struct {
	lookup *Lookup
	index  int
}

// Latency returns how long the connector has lately taken to answer.
func (t *Table) Latency() time.Duration { return t.latency }

// Idle reports whether no key waits for an answer.
func (t *Table) Idle() bool { return len(t.pending) == 0 }

// Replaced forgets what was measured of a connector.
func (t *Table) Replaced() {
	t.latency = 0
	t.sliceKeys = source.LeastSliceKeys
	t.lastSource = ""
}

// Start asks for keys, head first, or gives them up at once unless send is set. The caller
// must Withdraw the lookup.
func (t *Table) Start(chunks []sdk.Chunk, send bool) *Lookup {
	lookup := &Lookup{chunks: chunks, answers: make([]sdk.Result, len(chunks)), unanswered: len(chunks)}
	if !send {
		lookup.givenUp = true
		return lookup
	}
	t.prepared = false
	// Most keys are new and get one waiter, so all are allocated at once.
	keys, waiters := make([]pendingKey, len(chunks)), make([]waiter, len(chunks))
	for i, chunk := range chunks {
		key := t.pending[peerKeyOf(chunk)]
		if key == nil {
			keys[i] = pendingKey{chunk: chunk, waiters: waiters[i : i : i+1]}
			key = &keys[i]
			t.pending[peerKeyOf(chunk)] = key
			t.unsent = append(t.unsent, key)
		}
		key.waiters = append(key.waiters, waiter{lookup, i})
	}
	return lookup
}

// Withdraw ends a request's interest. Keys that nobody else waits for are not sent,
// and if they have been, their answers are dropped.
func (t *Table) Withdraw(lookup *Lookup) {
	t.prepared = false
	lookup.withdrawn = true
	lookup.givenUp = true
	own := func(w waiter) bool { return w.lookup == lookup }
	for i, chunk := range lookup.chunks {
		if lookup.Hit(i) {
			continue
		}
		if lookup.Miss(i) {
			if others := slices.DeleteFunc(t.missed[chunk.Key], own); len(others) > 0 {
				t.missed[chunk.Key] = others
			} else {
				delete(t.missed, chunk.Key)
			}
		} else if key := t.pending[peerKeyOf(chunk)]; key != nil {
			key.waiters = slices.DeleteFunc(key.waiters, own)
			if len(key.waiters) == 0 {
				t.retire(key)
			}
		}
	}
}

// retire lets nobody else join a generation.
func (t *Table) retire(key *pendingKey) {
	if t.pending[peerKeyOf(key.chunk)] == key {
		delete(t.pending, peerKeyOf(key.chunk))
	}
}

// Stored turns the misses on a key into hits, and answers those who wait for it.
func (t *Table) Stored(key sdk.Key) {
	hit := sdk.Result{Outcome: sdk.Hit, Source: t.lastSource}
	for _, w := range t.missed[key] {
		w.lookup.answers[w.index] = hit
	}
	delete(t.missed, key)
	if pending := t.pending[peerKey{key: key}]; pending != nil {
		t.answer(pending, hit)
		t.prepared = false
	}
}

// Prepare puts the keys that are still to be sent in order, and reports whether there are any.
func (t *Table) Prepare() bool {
	if !t.prepared {
		t.unsent = t.Awaited(t.unsent)
		if len(t.unsent) > t.sliceKeys {
			slices.SortStableFunc(t.unsent, func(a, b *pendingKey) int { return cmp.Compare(a.waiters[0].index, b.waiters[0].index) })
		}
		t.prepared = true
	}
	return len(t.unsent) > 0
}

// NextSlice follows Prepare. It takes keys that name the first one's peer, since a call names
// only one.
func (t *Table) NextSlice() Slice {
	var slice, passed Slice
	keys := t.unsent
	for peer := keys[0].chunk.Peer; len(keys) > 0 && len(slice) < t.sliceKeys; keys = keys[1:] {
		if keys[0].chunk.Peer == peer {
			slice = append(slice, keys[0])
		} else {
			passed = append(passed, keys[0])
		}
	}
	t.unsent = slices.Insert(keys, 0, passed...)
	return slice
}

// Awaited takes over a slice, and returns the keys that somebody still waits for.
func (t *Table) Awaited(keys Slice) Slice {
	return slices.DeleteFunc(keys, func(key *pendingKey) bool {
		if slices.ContainsFunc(key.waiters, func(w waiter) bool { return !w.lookup.givenUp }) {
			return false
		}
		t.retire(key)
		return true
	})
}

// Answer passes on a call's results, and reports whether somebody waits for a key that is pending.
func (t *Table) Answer(slice Slice, results []sdk.Result) (pending bool) {
	for i, key := range slice {
		if results[i].Outcome != sdk.Pending {
			t.answer(key, results[i])
		} else if len(key.waiters) > 0 {
			pending = true
		}
	}
	return pending
}

func (t *Table) answer(key *pendingKey, result sdk.Result) {
	if result.Outcome == sdk.Hit {
		t.lastSource = result.Source
	} else {
		result = sdk.Result{Outcome: sdk.Miss}
	}
	for _, w := range key.waiters {
		if w.lookup.withdrawn {
			continue
		}
		w.lookup.answers[w.index] = result
		w.lookup.unanswered--
		if result.Outcome == sdk.Miss {
			t.missed[key.chunk.Key] = append(t.missed[key.chunk.Key], w)
		}
	}
	key.waiters = nil
	t.retire(key)
}

// GiveUpUnsent gives up on every lookup that has a key to send.
func (t *Table) GiveUpUnsent() {
	t.GiveUp(t.unsent)
	t.unsent = nil
}

// GiveUp gives up on every lookup that waits for one of some keys.
func (t *Table) GiveUp(keys Slice) {
	t.prepared = false
	for _, key := range keys {
		for _, w := range key.waiters {
			w.lookup.givenUp = true
		}
		t.retire(key)
	}
}

// Measure takes the time of a call. It sizes slices so that the open ones together take half
// the timeout.
func (t *Table) Measure(slice Slice, took, timeout time.Duration) {
	t.latency = min(took, (t.latency+took)/2)
	switch aim := timeout / (2 * source.OpenSlices); {
	case took > aim:
		t.sliceKeys = max(t.sliceKeys/2, source.LeastSliceKeys)
	case took <= aim/2 && len(slice) >= t.sliceKeys:
		t.sliceKeys = min(2*t.sliceKeys, source.MostSliceKeys)
	}
}
