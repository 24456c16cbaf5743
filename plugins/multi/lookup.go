package multi

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// Lookup asks all children at once and joins their hits. It stops waiting as soon
// as the earlier children hold everything.
func (m *multi) Lookup(ctx context.Context, chunks []sdk.Chunk) ([]sdk.Outcome, error) {
	var inquiries []*inquiry
	for _, c := range m.children {
		if c.loads {
			inquiries = append(inquiries, c.inquire(chunks))
		}
	}
	outcomes := slices.Repeat([]sdk.Outcome{sdk.Miss}, len(chunks))
	credits := map[*child]int64{}
	var errs []error
	unfound := len(chunks)
	for _, q := range inquiries {
		if unfound == 0 {
			break
		}
		select {
		case <-q.done:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		errs = append(errs, q.err)
		for i, result := range q.results {
			if outcomes[i] == sdk.Hit || result.Outcome == sdk.Miss {
				continue
			}
			if outcomes[i] = result.Outcome; result.Outcome == sdk.Hit {
				credits[q.child]++
				unfound--
			}
		}
	}
	// The host repeats a lookup that is pending, and a hit counts once.
	if !slices.Contains(outcomes, sdk.Pending) {
		for c, hits := range credits {
			c.counts.hits.Add(hits)
		}
	}
	return outcomes, m.unanimous(errs)
}

// inquiry is one child's share of a lookup.
type inquiry struct {
	child   *child
	done    chan struct{}
	results []sdk.Result
	err     error
}

// inquire starts a lookup. It runs to its deadline even if nobody waits for it,
// so that a slow child is found out.
func (c *child) inquire(chunks []sdk.Chunk) *inquiry {
	q := &inquiry{child: c, done: make(chan struct{})}
	c.lastInquiry.Store(q)
	go func() {
		defer close(q.done)
		q.results, q.err = c.lookup(chunks)
	}()
	return q
}

var errStuck = errors.New("a key was still pending at its lookup_timeout")

func (c *child) lookup(chunks []sdk.Chunk) ([]sdk.Result, error) {
	if c.resting(client.OpLoad) {
		return nil, c.named(errResting) // Its hits would be of no use.
	}
	a, err := c.admit(client.OpLookup)
	if err != nil {
		return nil, err
	}
	reply := a.ask(context.Background(), chunks, c.spec.LookupTimeout)
	if reply.Err == nil && c.pending.stuck(chunks, reply.Results, time.Now(), c.spec.LookupTimeout) {
		return nil, a.judge(errStuck)
	}
	if slices.ContainsFunc(reply.Results, isPending) {
		return reply.Results, nil // Neither success nor failure yet.
	}
	return reply.Results, a.judge(reply.Err)
}

func isPending(result sdk.Result) bool { return result.Outcome == sdk.Pending }

// pendingWatch holds a child that answers Pending to its lookup timeout. It
// follows one key at a time, which is enough to notice a child that never decides.
type pendingWatch struct {
	mu    sync.Mutex
	key   sdk.Key
	since time.Time // zero if no key is followed
}

func (w *pendingWatch) stuck(chunks []sdk.Chunk, results []sdk.Result, now time.Time, timeout time.Duration) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	// Past twice the timeout, the host has given up on the key.
	if age := now.Sub(w.since); age < 2*timeout {
		i := slices.IndexFunc(chunks, func(chunk sdk.Chunk) bool { return chunk.Key == w.key })
		if i < 0 {
			return false
		}
		if isPending(results[i]) {
			if age < timeout {
				return false
			}
			w.since = time.Time{}
			return true
		}
	}
	w.since = time.Time{}
	if i := slices.IndexFunc(results, isPending); i >= 0 {
		w.key, w.since = chunks[i].Key, now
	}
	return false
}
