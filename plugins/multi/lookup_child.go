package multi

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// childLookup is one child's share of a lookup.
type childLookup struct {
	child     *child
	tolerance time.Duration
	reply     atomic.Pointer[client.Reply] // nil until ended is done
	ended     context.Context
}

// startLookup starts a lookup that runs to its deadline even if nobody waits for
// it, so that a slow child is found out.
//
// A remote store may charge for each key, so it is not asked for those that an earlier
// child hits, and they count as misses. A child that sends notices is asked for all: it
// runs its own eviction, and should know what is in use.
func (c *child) startLookup(chunks []sdk.Chunk, earlier []*childLookup, tolerance time.Duration, inOrder bool) *childLookup {
	ended, end := context.WithCancel(context.Background())
	l := &childLookup{child: c, tolerance: tolerance, ended: ended}
	c.lastLookup.Store(l)
	if p, running := c.keeper.Current(); running && p.Traits().Notices {
		earlier = nil
	}
	go func() {
		defer end()
		l.awaitFaster(earlier, inOrder)
		reply := &client.Reply{Results: slices.Repeat([]sdk.Result{{Outcome: sdk.Miss}}, len(chunks))}
		if wanted := notHit(earlier, len(chunks)); len(wanted) > 0 {
			began := time.Now()
			var results []sdk.Result
			results, reply.Err = c.lookup(pick(chunks, wanted))
			c.lookupTook.Store(int64(time.Since(began)))
			for n, result := range results {
				reply.Results[wanted[n]] = result
			}
		}
		l.reply.Store(reply)
	}()
	return l
}

func (l *childLookup) usualTime() time.Duration { return time.Duration(l.child.lookupTook.Load()) }

func (l *childLookup) expectedSoon() bool { return l.usualTime() <= l.tolerance }

// awaitFaster waits a little for the lookups that usually end sooner than this one would.
func (l *childLookup) awaitFaster(earlier []*childLookup, inOrder bool) {
	// This and the child's own timeout stay within multi's.
	const mostTolerances = 3
	patience := min(max(l.usualTime(), l.tolerance), mostTolerances*l.tolerance)
	var overdue <-chan time.Time
	if !inOrder && len(earlier) > 0 {
		overdue = time.After(patience)
	}
	for _, other := range earlier {
		if !inOrder && other.usualTime() > patience {
			continue
		}
		select {
		case <-other.ended.Done():
		case <-overdue:
			return
		}
	}
}

// notHit returns the indexes of the chunks that none of the lookups has hit so far.
func notHit(lookups []*childLookup, chunks int) (indexes []int) {
	for i := range chunks {
		if !slices.ContainsFunc(lookups, func(l *childLookup) bool {
			reply := l.reply.Load()
			return reply != nil && reply.Err == nil && reply.Results[i].Outcome == sdk.Hit
		}) {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// notify signals on a buffered channel when the lookup ends, unless stop comes first.
func (l *childLookup) notify(answered chan<- struct{}) (stop func() bool) {
	return context.AfterFunc(l.ended, func() {
		select {
		case answered <- struct{}{}:
		default:
		}
	})
}

func (c *child) lookup(chunks []sdk.Chunk) ([]sdk.Result, error) {
	if c.breakers.isOpen(client.OpLoad) {
		return nil, c.named(errBreakerOpen) // Its hits would be of no use.
	}
	a, err := c.admit(client.OpLookup)
	if err != nil {
		return nil, err
	}
	reply := a.call(context.Background(), chunks, c.spec.LookupTimeout)
	// A child whose store is silent answers Pending shortly before its deadline.
	silent := time.Since(a.began) > c.spec.LookupTimeout*3/4 && !slices.ContainsFunc(reply.Results, isDecided)
	if reply.Err == nil && (silent || c.pending.stuck(chunks, reply.Results, time.Now(), c.spec.LookupTimeout)) {
		return nil, a.record(client.Reply{Err: errStuck})
	}
	if slices.ContainsFunc(reply.Results, isPending) {
		return reply.Results, nil // Neither success nor failure yet.
	}
	return reply.Results, a.record(reply)
}
