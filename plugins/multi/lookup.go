package multi

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kvhost/kvhost/sdk"
)

func (m *multi) Lookup(ctx context.Context, chunks []sdk.Chunk) ([]sdk.Outcome, error) {
	results, err := m.Locate(ctx, chunks)
	return sdk.Outcomes(results), err
}

// Locate asks the children and joins their hits. A chunk's source is the
// child that a load would try first, among those that have it.
//
// It waits until that is settled for every chunk, with one exception: hits are not
// held up for long by a child that is slow to answer. They are then returned, and
// the chunks that only that child could still have are Pending. Its lookup goes on,
// and when the host asks for those chunks again it gets that lookup's answer.
func (m *multi) Locate(ctx context.Context, chunks []sdk.Chunk) ([]sdk.Result, error) {
	mark := m.fence.Mark()
	keys := m.startLookup(ctx, chunks)
	answer, err := m.awaitAnswer(ctx, keys)
	if err != nil {
		return nil, err
	}
	for i, chunk := range chunks {
		m.lacking.set(chunk.Key, answer.lacking[i])
	}
	if answer.incomplete {
		m.fence.Pass(mark, func() { m.unfinished.remember(chunks, keys) })
	} else {
		m.unfinished.forget(chunks)
	}
	// The host may repeat the whole of a lookup that is pending, and a hit counts once.
	if answer.incomplete || !slices.ContainsFunc(answer.results, isPending) {
		for i, c := range answer.owners {
			if c != nil && !keys[i].counted.Swap(true) {
				c.counts.hits.Add(1)
			}
		}
	}
	return answer.results, answer.err
}

// keyLookup is where the children's answers for one chunk will be.
type keyLookup struct {
	children []*childLookup // in the order in which a load would try them
	index    int
	peer     string
	counted  atomic.Bool
}

// startLookup sends the children those chunks that no unfinished lookup covers.
func (m *multi) startLookup(ctx context.Context, chunks []sdk.Chunk) []*keyLookup {
	keys := m.unfinished.find(chunks)
	var fresh []int
	for i, key := range keys {
		if key == nil {
			fresh = append(fresh, i)
		}
	}
	if len(fresh) == 0 {
		return keys
	}
	asked := pick(chunks, fresh)
	var lookups []*childLookup
	for _, c := range m.ranked(ctx) {
		if c.loads {
			lookups = append(lookups, c.startLookup(asked, lookups, m.lookupTolerance, sdk.InOrder(ctx)))
		}
	}
	started := make([]keyLookup, len(fresh))
	for n, i := range fresh {
		started[n].children = lookups
		started[n].index = n
		started[n].peer = chunks[i].Peer
		keys[i] = &started[n]
	}
	return keys
}

func (m *multi) awaitAnswer(ctx context.Context, keys []*keyLookup) (answer, error) {
	answered := make(chan struct{}, 1)
	watched := map[*childLookup]bool{}
	var toleranceEnds <-chan time.Time
	if !sdk.InOrder(ctx) {
		toleranceEnds = time.After(m.lookupTolerance)
	}
	overdue := false
	for {
		a := m.join(keys)
		onlySlow := !sdk.InOrder(ctx) && !slices.ContainsFunc(a.awaited, (*childLookup).expectedSoon)
		if len(a.awaited) == 0 || a.hits > 0 && (overdue || onlySlow) {
			return a, nil
		}
		for _, l := range a.awaited {
			if !watched[l] {
				watched[l] = true
				defer l.notify(answered)()
			}
		}
		select {
		case <-answered:
		case <-toleranceEnds:
			overdue = true
		case <-ctx.Done():
			return answer{}, ctx.Err()
		}
	}
}

// answer is what the children have said so far.
type answer struct {
	results []sdk.Result
	owners  []*child // of the hits
	// lacking has, for each hit, the children before its owner that missed.
	lacking [][]*child
	hits    int
	// awaited holds the unanswered lookups that could still change a result.
	awaited []*childLookup
	// incomplete is set if a chunk is Pending for want of one of them.
	incomplete bool
	err        error
}

func (m *multi) join(keys []*keyLookup) answer {
	a := answer{results: make([]sdk.Result, len(keys)), owners: make([]*child, len(keys)), lacking: make([][]*child, len(keys))}
	for i, key := range keys {
		outcome := sdk.Miss
		unanswered := false
		var errs []error
		var missed []*child
		for _, l := range key.children {
			reply := l.reply.Load()
			switch {
			case reply == nil:
				unanswered = true
				outcome = sdk.Pending
				if !slices.Contains(a.awaited, l) {
					a.awaited = append(a.awaited, l)
				}
			case reply.Err != nil:
				errs = append(errs, reply.Err)
			case reply.Results[key.index].Outcome != sdk.Miss:
				outcome = reply.Results[key.index].Outcome
			default:
				missed = append(missed, l.child)
			}
			if outcome == sdk.Hit {
				a.results[i].Source = l.child.source(reply.Results[key.index].Source)
				a.owners[i], a.lacking[i] = l.child, missed
				a.hits++
				break
			}
		}
		a.results[i].Outcome = outcome
		a.incomplete = a.incomplete || unanswered && outcome != sdk.Hit
		if a.err == nil {
			a.err = m.unanimous(errs)
		}
	}
	return a
}

// unfinishedLookups remembers the lookups that were answered in part, until the
// host asks again. Whatever changes a key must forget it here.
type unfinishedLookups struct {
	// lifetime is the host's lookup timeout, after which it will not ask again.
	lifetime time.Duration

	mu    sync.Mutex
	byKey map[sdk.Key]*keyLookup
}

// find returns nil for each chunk that is not remembered, or only with another peer.
func (u *unfinishedLookups) find(chunks []sdk.Chunk) []*keyLookup {
	keys := make([]*keyLookup, len(chunks))
	u.mu.Lock()
	defer u.mu.Unlock()
	for i, chunk := range chunks {
		if key := u.byKey[chunk.Key]; key != nil && key.peer == chunk.Peer {
			keys[i] = key
		}
	}
	return keys
}

func (u *unfinishedLookups) remember(chunks []sdk.Chunk, keys []*keyLookup) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.byKey == nil {
		u.byKey = map[sdk.Key]*keyLookup{}
	}
	for i, chunk := range chunks {
		u.byKey[chunk.Key] = keys[i]
	}
	time.AfterFunc(u.lifetime, func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		for i, chunk := range chunks {
			if u.byKey[chunk.Key] == keys[i] {
				delete(u.byKey, chunk.Key)
			}
		}
	})
}

func (u *unfinishedLookups) forget(chunks []sdk.Chunk) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, chunk := range chunks {
		delete(u.byKey, chunk.Key)
	}
}

func (u *unfinishedLookups) forgetAll() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.byKey = nil
}
