package tier

import (
	"maps"
	"slices"
	"time"

	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk"
)

// mostSources bounds the hits whose source is remembered.
const mostSources = 1 << 16

// lookup is one question of the engine's.
type lookup struct {
	keys []sdk.Chunk
	// found matches keys.
	found []bool
	// call asks the connector for the keys at the indices asked. A hand-off makes several.
	call  *transfer.Lookup
	asked []int
	// askAgain, if not zero, is when the next call is due.
	askAgain time.Time
	started  time.Time
	// deadline, if not zero, is when the engine gets the answers that there are.
	deadline time.Time

	// visit is nil if the engine tells nothing of its requests. It then gets every hit.
	visit  *visit
	places []place
	// from is where the request's hit ends without what this has yet to offer.
	from sdk.Tokens
	// paused is set while the engine loads a part of the hit. See [Tier.offer].
	paused bool
}

// startLookup takes keys in order of position.
func (t *Tier) startLookup(r request) {
	now := t.tracker.Now()
	l := &lookup{keys: make([]sdk.Chunk, len(r.wrapped)), found: make([]bool, len(r.wrapped)), started: now}
	hint := r.Chain
	peer := ""
	if v := t.visits[r.Chain]; v != nil && len(r.Ends) > 0 {
		v.local, v.round = r.Local, duration(r.Round)
		if v.opened {
			hint = 0 // Only its first lookup runs from head to tail.
		} else {
			t.openAccount(v)
		}
		t.addCalls(v, 1)
		peer = v.handOff.Peer
		l.visit, l.places = v, t.layout.places(r)
		l.from = hitStart(l.places, v.local)
		// The other half is for loading what has been found by then.
		l.deadline = now.Add(v.account.Credit() / 2)
	} else if r.Seconds > 0 {
		l.deadline = now.Add(duration(r.Seconds))
	}
	for i, key := range r.wrapped {
		l.keys[i] = sdk.Chunk{Key: key, Position: r.Positions[i], Peer: peer}
	}
	t.ask(l, hint)
	t.lookups[r.ID] = l
}

// hint tells the connector of a request whose chunks the engine had, so that it keeps them too.
func (t *Tier) hint(r request) {
	keys := make([]sdk.Chunk, len(r.wrapped))
	for i, key := range r.wrapped {
		keys[i] = sdk.Chunk{Key: key, Position: r.Positions[i]}
	}
	t.tracker.Hint(keys, r.Chain)
}

// ask looks up the keys that have not been found.
func (t *Tier) ask(l *lookup, hint uint64) {
	t.tracker.Withdraw(l.call)
	var keys []sdk.Chunk
	l.asked = l.asked[:0]
	for i, key := range l.keys {
		if !l.found[i] {
			keys = append(keys, key)
			l.asked = append(l.asked, i)
		}
	}
	l.call = t.tracker.StartLookup(keys, hint)
	l.askAgain = time.Time{}
}

// collect takes in the connector's answers so far.
func (t *Tier) collect(l *lookup) {
	if len(t.sources) > mostSources {
		clear(t.sources)
	}
	for n, i := range l.asked {
		if !l.found[i] && l.call.Hit(n) {
			l.found[i] = true
			t.sources[l.keys[i].Key] = l.call.Source(n)
		}
	}
}

// withdraw ends a lookup. A call that has been sent goes on, and measures the connector.
func (t *Tier) withdraw(id int64) {
	l := t.lookups[id]
	if l == nil {
		return
	}
	t.tracker.Withdraw(l.call)
	delete(t.lookups, id)
	if l.visit != nil && !l.paused {
		t.addCalls(l.visit, -1)
	}
}

// answerLookups answers the oldest first, since they take turns at the engine's rows.
func (t *Tier) answerLookups() []answer {
	var answers []answer
	for _, id := range slices.Sorted(maps.Keys(t.lookups)) {
		l := t.lookups[id]
		a, ready := t.answerLookup(l)
		if !ready {
			continue
		}
		a.ID = id
		answers = append(answers, a)
		if a.Upto == 0 {
			t.withdraw(id)
		}
	}
	return answers
}

func (t *Tier) answerLookup(l *lookup) (a answer, ready bool) {
	due := !l.deadline.IsZero() && !t.tracker.Now().Before(l.deadline)
	switch {
	case l.paused:
		return a, false
	case l.visit != nil:
		return t.offer(l, due)
	case l.call.Done() || due:
		t.collect(l)
		return answer{OK: l.found}, true
	}
	return a, false
}

// nextDeadline returns when a lookup must next be looked at; zero if never.
func (l *lookup) nextDeadline(now time.Time) time.Time {
	if l.paused || !l.deadline.After(now) {
		return time.Time{}
	}
	return transfer.Earlier(l.deadline, l.askAgain)
}
