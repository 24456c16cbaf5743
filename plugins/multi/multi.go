// Package multi joins several connectors into one. Each child runs in a
// supervised process of its own, and all of them share multi's transfer window.
package multi

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/kvhost/kvhost/plugins/internal/fence"
	"github.com/kvhost/kvhost/sdk"
)

// concurrency is high because multi's workers only wait. Each child has a
// queue of its own, so a slow child's stores hold up no load from another.
const concurrency = 64

// multi asks its children for every answer, so it cannot disagree with them.
type multi struct {
	children []*child
	// jobBudget is how long a call other than a lookup may take in all.
	jobBudget time.Duration
	// tolerance is the least lag for which a child counts as slow, and
	// lookupTolerance is how long its lookup may hold up another child's hits.
	tolerance, lookupTolerance time.Duration
	fence                      fence.Fence
	unfinished                 unfinishedLookups
	lacking                    lacking
}

// Delete reaches consumers too: a bad value heals only if it is dropped.
func (m *multi) Delete(ctx context.Context, keys []sdk.Key) error {
	chunks := make([]sdk.Chunk, len(keys))
	for i, key := range keys {
		chunks[i] = sdk.Chunk{Key: key, Position: sdk.Chunks(i)}
	}
	m.fence.Raise()
	defer m.fence.Lower()
	m.unfinished.forget(chunks)
	return errors.Join(each(m.children, func(_ int, c *child) error { return c.delete(ctx, chunks, c.spec.JobTimeout) })...)
}

func (m *multi) Hint(chain sdk.Chain) {
	for _, c := range m.children {
		if p, running := c.keeper.Current(); running {
			p.Hint(chain)
		}
	}
}

func (m *multi) Flush(ctx context.Context) error {
	return errors.Join(each(m.children, func(_ int, c *child) error {
		if c.outrun.Load() && c.isPrivate() && !sdk.InOrder(ctx) {
			return nil // A hand-off may be waiting, and needs nothing of this child.
		}
		return c.flush(ctx, m.jobBudget)
	})...)
}

func (m *multi) Stats(ctx context.Context) ([]sdk.Stat, error) {
	return slices.Concat(each(m.children, func(_ int, c *child) []sdk.Stat { return c.stats(ctx) })...), nil
}

func (m *multi) Traits() sdk.Traits {
	all := sdk.Traits{Concurrency: concurrency, DeclinesStores: true}
	for _, c := range m.children {
		p, _ := c.keeper.Current()
		if p == nil {
			all.Notices = true // It may send some once it has started.
			all.Shared = true  // A store that can be down is most likely a remote one.
			continue
		}
		traits := p.Traits()
		// Only a child that gives back what it takes can vouch for a store.
		if c.role == sdk.Both {
			all.DeclinesStores = all.DeclinesStores && traits.DeclinesStores
			all.Persistent = all.Persistent || traits.Persistent
		}
		all.Notices = all.Notices || c.loads && traits.Notices
		all.Shared = all.Shared || traits.Shared
		all.ReadsPeers = all.ReadsPeers || traits.ReadsPeers
		all.PeerAddress = cmp.Or(all.PeerAddress, traits.PeerAddress)
		all.Children = append(all.Children, p.Settings())
	}
	return all
}

func (m *multi) Close() error {
	return errors.Join(each(m.children, func(_ int, c *child) error {
		if c.keeper == nil {
			return nil
		}
		return c.keeper.Stop()
	})...)
}

// unanimous joins errs if every child gave one. Anything less must not fail the
// call, or the host's circuit breaker would shut out the healthy children too.
func (m *multi) unanimous(errs []error) error {
	if len(errs) < len(m.children) || slices.Contains(errs, nil) {
		return nil
	}
	return errors.Join(errs...)
}

// each runs f for all children at once, and returns the results in their order.
func each[T any](children []*child, f func(i int, c *child) T) []T {
	results := make([]T, len(children))
	var others sync.WaitGroup
	for i := 1; i < len(children); i++ {
		others.Go(func() { results[i] = f(i, children[i]) })
	}
	if len(children) > 0 {
		results[0] = f(0, children[0])
	}
	others.Wait()
	return results
}

func pick(chunks []sdk.Chunk, indexes []int) []sdk.Chunk {
	picked := make([]sdk.Chunk, len(indexes))
	for i, index := range indexes {
		picked[i] = chunks[index]
	}
	return picked
}

func valueBytes(chunks []sdk.Chunk) int {
	bytes := 0
	for _, chunk := range chunks {
		bytes += len(chunk.Value)
	}
	return bytes
}
