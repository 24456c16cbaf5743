package conformance

import (
	"math"
	"slices"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/internal/pb"
	"github.com/kvhost/kvhost/sdk/internal/seal"
)

// The model says which answers the contract allows for a key, given the calls so far.
//
// Each call takes effect at some unknown moment while it is open, and its background work
// by the next flush. So the model keeps a clock that ticks at each sending and each reply,
// and counts on an order only where one call was over before the other was sent:
//
//   - A key must be there if a store of it was over before the read, and nothing that
//     may remove it was open at any time since that store was sent.
//   - A value may be served if it was stored, unless a removal came wholly between that
//     store and the read.
//
// Everything that the contract leaves open widens these sets, so a sound connector is
// never outside them. No rule reads the wall clock.

type tick int

// never is the end of a call that was cut off: the store may carry it out at any later time.
const never tick = math.MaxInt

// process is one life of the connector.
type process struct {
	*session
	number    int
	namespace int
	role      sdk.Role
	// died is never while it runs.
	born, died tick
}

// record is a call as the model sees it.
type record struct {
	*call
	by *process
	// keys are those that the call names or, for a reset or a drop, covers.
	keys []*keyState
	// value is the number of a store's values, and seals has the seal of each.
	value int
	seals [][seal.Bytes]byte
	// settled is when its background work was done too.
	sent, over, settled tick
	// interrupted is set if its process ended before it had settled.
	interrupted bool
	// holdsKeys marks a store that was open at a kill. A shared store cannot tell its writer
	// from a slow one, and may keep others from its keys for a while (C24).
	holdsKeys bool
	// spoiled marks a load whose first slot has the wrong length.
	spoiled bool
}

// keyState has every record that mentions one key of one namespace.
type keyState struct {
	keyShape
	key              sdk.Key
	index, namespace int
	mentions         []mention
	offered          bool
}

type mention struct {
	*record
	// at is the key's place among the record's.
	at int
}

type model struct {
	traits Declared
	now    tick
	// unsettled holds the records that wait for a flush.
	unsettled []*record
	// offered is the room that all stores so far take in a log, which reuses none, and
	// needed what they take if each key counts once.
	offered, needed int
	// cleared is when the store was last emptied: on purpose, or by the end of a process
	// whose memory may have been a part of it.
	cleared tick
}

// room is half of what a connector under test must have, which leaves the rest for its overheads.
const room = 8 << 20

func (m *model) tick() tick {
	m.now++
	return m.now
}

func (m *model) mayEvict() bool { return m.offered > room }

// emptied gives the store all of its room back.
func (m *model) emptied(keys []*keyState) {
	m.offered, m.needed, m.cleared = 0, 0, m.tick()
	for _, k := range keys {
		k.offered = false
	}
}

func (m *model) send(r *record) {
	r.sent, r.over, r.settled = m.tick(), never, never
	m.unsettled = append(m.unsettled, r)
	for i, k := range r.keys {
		k.mentions = append(k.mentions, mention{r, i})
		if r.op == opStore {
			m.offered += k.room()
			if !k.offered {
				k.offered = true
				m.needed += k.room()
			}
		}
	}
}

func (m *model) end(r *record) {
	r.over = m.tick()
	switch {
	case !m.traits.CanFlush:
		m.settle(r.by, never)
	case r.op == opFlush && r.reply.Error == nil:
		m.settle(r.by, r.sent)
	}
}

// settle ends the background work of the calls of p that were over by then.
func (m *model) settle(p *process, by tick) {
	m.unsettled = slices.DeleteFunc(m.unsettled, func(r *record) bool {
		if r.by == p && r.over < by {
			r.settled = m.now
		}
		return r.settled != never
	})
}

// bury ends a process. A clean stop finishes its background work (C25).
func (m *model) bury(p *process, clean bool) {
	p.died = m.tick()
	if clean {
		m.settle(p, never)
	}
	for _, r := range m.unsettled {
		r.interrupted = r.interrupted || r.by == p
		r.holdsKeys = r.interrupted && r.op == opStore && r.reply == nil && m.traits.Shared
	}
	if !m.traits.Persistent {
		m.cleared = p.died
	}
}

func (r *record) succeeded() bool { return r.reply != nil && r.reply.Error == nil }

func (r *record) removes() bool { return r.op == opDelete || r.op == opReset || r.op == opDropTenant }

func (n mention) answered(outcome pb.Outcome) bool {
	return n.succeeded() && n.reply.Outcomes[n.at] == outcome
}

// doneFor is when the call could no longer change what p sees. Its own process orders
// later calls after it, but another has to wait for the flush.
func (n mention) doneFor(p *process) tick {
	switch {
	case n.op == opLoad:
		return min(n.settled, n.by.died)
	case !n.succeeded(), n.op == opStore && n.answered(failed):
		return never
	case n.by == p:
		return n.over
	case n.removes():
		return min(n.settled, n.by.died)
	}
	return n.settled
}

// mayRemoveUntil is the last tick at which the call may take the key from p; 0 if it cannot.
func (n mention) mayRemoveUntil(p *process) tick {
	switch {
	case n.removes():
		return n.doneFor(p)
	case n.op != opStore, n.answered(stored) && !n.interrupted:
		return 0
	case n.holdsKeys: // The case about kills waits for that to end.
		return never
	case n.interrupted: // It leaves the value whole or absent (C24).
		return n.by.died
	case n.cancelled, n.reply != nil && !n.answered(declined): // So does this (C9).
		return n.over
	}
	return 0
}

// promise returns a store because of which read must find the key, if there is one.
// One that the reader need not wait for (C28) is preferred.
func (m *model) promise(k *keyState, read *record) (store *record) {
	if m.mayEvict() {
		return nil
	}
	for _, s := range slices.Backward(k.mentions) {
		if s.op != opStore || !s.answered(stored) || s.settled > read.sent || s.sent < m.cleared {
			continue
		}
		if slices.ContainsFunc(k.mentions, func(other mention) bool { return other.mayRemoveUntil(s.by) > s.sent }) {
			continue
		}
		if m.traits.Shared && slices.ContainsFunc(k.mentions, func(other mention) bool { return other.writesFor(s, read) }) {
			continue
		}
		if store = s.record; !m.mayLag(store, read) {
			break
		}
	}
	return store
}

// writesFor reports whether this is a rival to which a store may have left the key, and
// which was still at work when the read was sent (C14).
func (n mention) writesFor(store mention, read *record) bool {
	return n.op == opStore && n.sent < store.settled && min(n.settled, n.by.died) > read.sent
}

// onlyStored reports whether nothing but an eviction can have taken the key from p.
func (m *model) onlyStored(k *keyState, p *process) bool {
	kept := false
	for _, n := range k.mentions {
		if n.mayRemoveUntil(p) > 0 {
			return false
		}
		kept = kept || n.op == opStore && n.answered(stored) && n.settled != never && n.sent > m.cleared && n.by == p
	}
	return kept
}

// mayLag reports whether the store came through a process that ran beside the reader,
// whose chunks the reader need only serve soon.
func (m *model) mayLag(store, read *record) bool {
	return store.by != read.by && store.by.died > read.by.born
}

// undoing returns a removal after which read must not serve what the store left, if there is one.
func (m *model) undoing(k *keyState, store mention, read *record) *record {
	for _, removal := range slices.Backward(k.mentions) {
		if !removal.removes() || !m.binds(removal.record, read) || store.doneFor(removal.by) > removal.sent {
			continue
		}
		// Another process may keep a copy of its own, and put it back when it next uses the key.
		restores := func(other mention) bool {
			return other.by != removal.by && other.by.born < removal.settled && (other.op == opStore || other.op == opLoad) &&
				other.doneFor(removal.by) > removal.sent
		}
		if !slices.ContainsFunc(k.mentions, restores) {
			return removal.record
		}
	}
	return nil
}

// binds reports whether the reader must know of a removal: its own, or one that had
// settled in a lasting store before the reader was started.
func (m *model) binds(removal, read *record) bool {
	if removal.by == read.by {
		return removal.succeeded() && removal.over < read.sent
	}
	return removal.succeeded() && removal.settled < read.by.born && (m.traits.Persistent || m.traits.Shared)
}

// mayServe reports whether read may find the key: with the given seal or, without one, at all.
// If not, it returns the removal that rules it out, or nil if there was no such store.
func (m *model) mayServe(k *keyState, read *record, sealed []byte) (_ bool, removal *record) {
	for _, s := range k.mentions {
		if s.op != opStore || sealed != nil && s.seals[s.at] != [seal.Bytes]byte(sealed) {
			continue
		}
		// In a store of several parts, one may keep what another declines.
		if removal = m.undoing(k, s, read); removal == nil {
			return true, nil
		}
	}
	return false, removal
}

// mayFail reports whether a call may fail for this key, since it raced with one that undoes its work.
func (m *model) mayFail(k *keyState, r *record) bool {
	if r.op == opLoad && m.needed > room && slices.ContainsFunc(m.unsettled, func(other *record) bool { return other.op == opStore }) {
		return true
	}
	return slices.ContainsFunc(k.mentions, func(other mention) bool {
		opposes := other.removes() && !r.removes() || other.op == opStore && r.removes() || other.holdsKeys && r.op == opStore
		return opposes && other.doneFor(r.by) > r.sent
	})
}
