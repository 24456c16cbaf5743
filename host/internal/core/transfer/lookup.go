package transfer

import (
	"cmp"
	"slices"
	"time"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
	"github.com/kvhost/kvhost/sdk/supervise"
)

// Keys go to the connector in slices, the heads of all prompts first, and each slice
// has the lookup timeout to itself. Slices grow while they are answered quickly. So a
// store that is slow for each key still answers a long prompt, and one that hangs
// part of the way leaves a prefix.
const (
	leastSliceKeys = 64
	mostSliceKeys  = 4096
	openSlices     = 4
	// pendingDelay is the pause before a key that was pending is asked for again.
	pendingDelay = 2 * time.Millisecond
)

// Lookup is one request's interest in a list of keys. A nil Lookup has no answers.
type Lookup struct {
	chunks []sdk.Chunk
	// answers are sdk.Hit, sdk.Miss, or neither while there is none.
	answers    []sdk.Result
	unanswered int
	// givenUp is set once no more of its keys will be sent.
	givenUp   bool
	withdrawn bool
	// chain, if not 0, makes the keys an eviction hint too.
	chain uint64
}

// Done reports whether every key has an answer, or has been given up on.
func (l *Lookup) Done() bool { return l == nil || l.unanswered == 0 || l.givenUp }

// Answered returns how many keys have an answer. Late ones count, even after Done.
func (l *Lookup) Answered() int {
	if l == nil {
		return 0
	}
	return len(l.chunks) - l.unanswered
}

// Hit reports whether the connector said that it has the i-th key.
func (l *Lookup) Hit(i int) bool { return l.answer(i).Outcome == sdk.Hit }

// Miss reports whether it said that it lacks the key. Without an answer, a key is neither.
func (l *Lookup) Miss(i int) bool { return l.answer(i).Outcome == sdk.Miss }

// Source returns where the connector said that a hit is; empty if it did not say.
func (l *Lookup) Source(i int) string { return l.answer(i).Source }

func (l *Lookup) answer(i int) sdk.Result {
	if l == nil || i >= len(l.answers) {
		return sdk.Result{}
	}
	return l.answers[i]
}

// Forget turns the hits on keys that could not be loaded after all into misses.
func (l *Lookup) Forget(keys map[sdk.Key]bool) {
	if l == nil {
		return
	}
	for i, chunk := range l.chunks {
		if keys[chunk.Key] && l.Hit(i) {
			l.answers[i] = sdk.Result{Outcome: sdk.Miss}
		}
	}
}

type lookups struct {
	// pending holds only keys without an answer. An answer goes to those who waited
	// for it and is not kept, so a newer request never gets a stale miss.
	pending map[peerKey]*pendingKey
	unsent  []*pendingKey
	// missed holds who was told "miss", so that a request that waits long in the
	// queue still learns of what this host stores meanwhile.
	missed    map[sdk.Key][]waiter
	hints     []*Lookup
	sliceKeys int
	// lastSource is that of the latest hit, and the guess for a chunk that was just stored.
	lastSource string
	// latency is how long a slice has lately taken.
	latency time.Duration
	breaker supervise.Breaker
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

// CanLoad reports whether lookups and loads are worth starting.
func (t *Tracker) CanLoad() bool { return t.canLookUp() && !t.loads.breaker.IsOpen(t.now) }

func (t *Tracker) canLookUp() bool {
	return t.up && !t.paused && t.config.Role.Loads() && !t.lookups.breaker.IsOpen(t.now)
}

// LookupLatency returns how long the connector has lately taken to answer.
func (t *Tracker) LookupLatency() time.Duration { return t.lookups.latency }

// StartLookup asks for keys, head first, sharing those that others already wait for.
// With a chain id, they also go to the connector as that request's eviction hint.
// The caller must Withdraw the lookup.
func (t *Tracker) StartLookup(chunks []sdk.Chunk, chain uint64) *Lookup {
	return t.startLookup(chunks, chain, t.CanLoad())
}

// Hint sends a request's eviction hint, and asks nothing.
func (t *Tracker) Hint(chunks []sdk.Chunk, chain uint64) { t.startLookup(chunks, chain, false) }

func (t *Tracker) startLookup(chunks []sdk.Chunk, chain uint64, send bool) *Lookup {
	lookup := &Lookup{chunks: chunks, answers: make([]sdk.Result, len(chunks)), unanswered: len(chunks), chain: chain}
	if t.up && chain != 0 && len(chunks) > 0 {
		t.lookups.hints = append(t.lookups.hints, lookup)
	}
	if !send {
		lookup.givenUp = true
		return lookup
	}
	// Most keys are new and get one waiter, so all are allocated at once.
	keys, waiters := make([]pendingKey, len(chunks)), make([]waiter, len(chunks))
	for i, chunk := range chunks {
		key := t.lookups.pending[peerKeyOf(chunk)]
		if key == nil {
			keys[i] = pendingKey{chunk: chunk, waiters: waiters[i : i : i+1]}
			key = &keys[i]
			t.lookups.pending[peerKeyOf(chunk)] = key
			t.lookups.unsent = append(t.lookups.unsent, key)
		}
		key.waiters = append(key.waiters, waiter{lookup, i})
	}
	return lookup
}

// Withdraw ends a request's interest. Keys that nobody else waits for are not sent,
// and if they have been, their answers are dropped.
func (t *Tracker) Withdraw(lookup *Lookup) {
	if lookup == nil {
		return
	}
	t.lookups.hints = slices.DeleteFunc(t.lookups.hints, func(hint *Lookup) bool { return hint == lookup })
	lookup.withdrawn = true
	lookup.givenUp = true
	own := func(w waiter) bool { return w.lookup == lookup }
	for i, chunk := range lookup.chunks {
		if lookup.Hit(i) {
			continue
		}
		if lookup.Miss(i) {
			if others := slices.DeleteFunc(t.lookups.missed[chunk.Key], own); len(others) > 0 {
				t.lookups.missed[chunk.Key] = others
			} else {
				delete(t.lookups.missed, chunk.Key)
			}
		} else if key := t.lookups.pending[peerKeyOf(chunk)]; key != nil {
			key.waiters = slices.DeleteFunc(key.waiters, own)
			if len(key.waiters) == 0 {
				t.retire(key)
			}
		}
	}
}

// retire lets nobody else join a generation.
func (t *Tracker) retire(key *pendingKey) {
	if t.lookups.pending[peerKeyOf(key.chunk)] == key {
		delete(t.lookups.pending, peerKeyOf(key.chunk))
	}
}

// markStored turns the misses on a key into hits, and answers those who wait for it.
func (t *Tracker) markStored(key sdk.Key) {
	hit := sdk.Result{Outcome: sdk.Hit, Source: t.lookups.lastSource}
	for _, w := range t.lookups.missed[key] {
		w.lookup.answers[w.index] = hit
	}
	delete(t.lookups.missed, key)
	if pending := t.lookups.pending[peerKey{key: key}]; pending != nil {
		t.answer(pending, hit)
	}
}

func (t *Tracker) flushLookups() {
	for _, lookup := range t.lookups.hints {
		t.batch.Hints = append(t.batch.Hints, sdk.Chain{ID: lookup.chain, Chunks: lookup.chunks})
	}
	t.lookups.hints = nil

	for {
		i := slices.IndexFunc(t.jobs, func(j *job) bool { return j.stage == postponed && !t.now.Before(j.askAgain) })
		if i < 0 {
			break
		}
		j := t.jobs[i]
		t.close(j)
		t.sendSlice(t.awaited(j.keys), j.deadline)
	}

	if len(t.lookups.unsent) == 0 {
		return
	}
	unsent := t.awaited(t.lookups.unsent)
	if len(unsent) > t.lookups.sliceKeys {
		slices.SortStableFunc(unsent, func(a, b *pendingKey) int { return cmp.Compare(a.waiters[0].index, b.waiters[0].index) })
	}
	for len(unsent) > 0 && t.count(client.OpLookup, sent) < openSlices {
		var slice []*pendingKey
		slice, unsent = nextSlice(unsent, t.lookups.sliceKeys)
		t.sendSlice(slice, t.now.Add(t.config.LookupTimeout))
	}
	t.lookups.unsent = unsent
}

// nextSlice takes up to n keys that name the first one's peer, since a call names only one.
func nextSlice(keys []*pendingKey, n int) (slice, rest []*pendingKey) {
	var passed []*pendingKey
	peer := keys[0].chunk.Peer
	for ; len(keys) > 0 && len(slice) < n; keys = keys[1:] {
		if keys[0].chunk.Peer == peer {
			slice = append(slice, keys[0])
		} else {
			passed = append(passed, keys[0])
		}
	}
	return slice, slices.Insert(keys, 0, passed...)
}

// awaited takes over a list of keys, and returns those that somebody still waits for.
func (t *Tracker) awaited(keys []*pendingKey) []*pendingKey {
	return slices.DeleteFunc(keys, func(key *pendingKey) bool {
		if slices.ContainsFunc(key.waiters, func(w waiter) bool { return !w.lookup.givenUp }) {
			return false
		}
		t.retire(key)
		return true
	})
}

func (t *Tracker) sendSlice(keys []*pendingKey, deadline time.Time) {
	if len(keys) == 0 {
		return
	}
	chunks := make([]Chunk, len(keys))
	for i, key := range keys {
		chunks[i] = Chunk{Key: key.chunk.Key, Group: key.chunk.Group, Position: key.chunk.Position, Peer: key.chunk.Peer}
	}
	j := t.newJob(client.OpLookup, chunks)
	j.keys = keys
	t.send(j, deadline)
}

// lookupEnded takes the answers of a cancelled call too: they are true, and a request
// that is computing may still save something.
func (t *Tracker) lookupEnded(j *job, results []sdk.Result, err error) {
	if err != nil {
		if j.stage != cancelled {
			t.lookupFailed(j)
		}
		t.close(j)
		return
	}
	postpone := false
	for i, key := range j.keys {
		if results[i].Outcome != sdk.Pending {
			t.answer(key, results[i])
		} else if len(key.waiters) > 0 {
			postpone = true
		}
	}
	if j.stage == sent && postpone {
		j.stage = postponed
		j.askAgain = t.now.Add(pendingDelay)
		return
	}
	if j.stage == sent {
		t.measureLookup(j)
		t.record(&t.lookups.breaker, true)
	}
	t.close(j)
}

func (t *Tracker) answer(key *pendingKey, result sdk.Result) {
	if result.Outcome == sdk.Hit {
		t.lookups.lastSource = result.Source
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
			t.lookups.missed[key.chunk.Key] = append(t.lookups.missed[key.chunk.Key], w)
		}
	}
	key.waiters = nil
	t.retire(key)
}

// lookupFailed gives up on every lookup that waits for one of a call's keys.
func (t *Tracker) lookupFailed(j *job) {
	t.Counts.LookupFailures++
	t.record(&t.lookups.breaker, false)
	t.measureLookup(j)
	t.giveUp(j.keys)
}

func (t *Tracker) giveUpUnsentKeys() {
	t.giveUp(t.lookups.unsent)
	t.lookups.unsent = nil
}

func (t *Tracker) giveUp(keys []*pendingKey) {
	for _, key := range keys {
		for _, w := range key.waiters {
			w.lookup.givenUp = true
		}
		t.retire(key)
	}
}

// measureLookup sizes slices so that the open ones together take half the timeout.
func (t *Tracker) measureLookup(j *job) {
	took := t.now.Sub(j.sentAt)
	t.lookups.latency = min(took, (t.lookups.latency+took)/2)
	switch aim := t.config.LookupTimeout / (2 * openSlices); {
	case took > aim:
		t.lookups.sliceKeys = max(t.lookups.sliceKeys/2, leastSliceKeys)
	case took <= aim/2 && len(j.keys) >= t.lookups.sliceKeys:
		t.lookups.sliceKeys = min(2*t.lookups.sliceKeys, mostSliceKeys)
	}
}
