// Package kvcache is the one owner of block state, for all cache groups together:
// vLLM's KVCacheManager. It finds the longest cache hit, allocates and frees a
// request's blocks, and decides which of them the prefix cache keeps.
//
// A request's blocks are a [kv.Table] for each group, in the order of the groups.
package kvcache

import (
	"slices"

	"github.com/kvhost/kvhost/host/internal/core/blockpool"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/sdk"
)

// Manager holds a block pool for each group.
type Manager struct {
	layout  *kv.Layout
	pools   []*blockpool.Pool
	changes int64
	// checkpoints says, for each block of a recurrent group, which checkpoint it was last
	// cached as, if any. Other groups have nil.
	checkpoints [][]*checkpoint
	// observer, if set, follows the group observed.
	observer Observer
	observed int
}

// Observer follows the prefix cache of one group.
type Observer interface {
	// Cached follows each CacheBlock, even if the prefix cache had the block already.
	Cached(sequence *kv.Sequence, i sdk.Blocks)
	Evicted(kv.BlockHash)
	Reset()
}

// New returns a manager whose blocks are all free.
func New(layout *kv.Layout) *Manager {
	m := &Manager{layout: layout, checkpoints: make([][]*checkpoint, len(layout.Groups))}
	for group, g := range layout.Groups {
		m.pools = append(m.pools, blockpool.New(g.PoolBlocks))
		if g.Kind == sdk.Recurrent {
			m.checkpoints[group] = make([]*checkpoint, g.PoolBlocks+1)
		}
	}
	return m
}

// Observe sets the one observer, before any block is cached.
func (m *Manager) Observe(group int, observer Observer) {
	m.observer = observer
	m.observed = group
	m.pools[group].Evicted = observer.Evicted
}

// Find returns the block that the prefix cache has for a sequence's i-th, or kv.NoBlock.
func (m *Manager) Find(sequence *kv.Sequence, group int, i sdk.Blocks) kv.Block {
	return m.pools[group].Find(sequence.BlockHash(group, i))
}

// Cached returns the blocks that it takes to move from one position to a later one
// without computing, with kv.NoBlock wherever the prefix cache lacks one. It holds nothing.
func (m *Manager) Cached(sequence *kv.Sequence, from, to sdk.Tokens) []kv.Table {
	tables := make([]kv.Table, len(m.pools))
	for group := range tables {
		g := &m.layout.Groups[group]
		first, end := g.Resume(to)
		if g.Kind == sdk.Full {
			_, first = g.Resume(from)
		}
		blocks := make([]kv.Block, 0, g.Peak(sequence.Len()))
		for i := first; i < end; i++ {
			blocks = append(blocks, m.Find(sequence, group, i))
		}
		tables[group] = kv.Table{First: first, Blocks: blocks}
	}
	return tables
}

// SkipTo frees a request's tables, which have `computed` tokens, and returns those
// for resuming at a cache hit further on. It does not change the old slices.
func (m *Manager) SkipTo(sequence *kv.Sequence, tables []kv.Table, computed, hit sdk.Tokens) []kv.Table {
	next := m.Cached(sequence, computed, hit)
	m.Hold(next)
	for group, old := range tables {
		kept := 0
		if m.layout.Groups[group].Kind == sdk.Full {
			kept = int(next[group].First)
			next[group] = kv.Table{Blocks: slices.Insert(next[group].Blocks, 0, old.Blocks[:kept]...)}
		}
		m.Release(group, old.Blocks[kept:])
	}
	return next
}

// Hold adds a request's reference to the blocks of tables, from which it will resume.
func (m *Manager) Hold(tables []kv.Table) {
	for group, table := range tables {
		m.pools[group].Hold(table.Blocks...)
		m.keep(group, table.Blocks...)
	}
	m.changes++
}

// Free drops a request's reference to the blocks of tables.
func (m *Manager) Free(tables []kv.Table) {
	for group, table := range tables {
		m.Release(group, table.Blocks)
	}
}

// Release drops a request's reference to some blocks of a group.
func (m *Manager) Release(group int, blocks []kv.Block) {
	if len(blocks) > 0 {
		m.pools[group].Release(blocks...)
		m.changes++
	}
}

// Changes grows whenever a request gives blocks back, or takes cached ones. Both can make
// room for another, since a block that is shared needs no reservation.
func (m *Manager) Changes() int64 { return m.changes }

// Pin keeps blocks from being reused while a transfer needs them.
func (m *Manager) Pin(group int, blocks []kv.Block) { m.pools[group].Pin(blocks...) }

// Unpin undoes Pin.
func (m *Manager) Unpin(group int, blocks []kv.Block) { m.pools[group].Unpin(blocks...) }

// InUse reports whether a request holds a block.
func (m *Manager) InUse(group int, block kv.Block) bool { return m.pools[group].InUse(block) }

// FreeBlocks returns how many blocks of a group can be allocated now.
func (m *Manager) FreeBlocks(group int) sdk.Blocks { return m.pools[group].Free() }

// Available returns how many blocks of a group no request holds. Those that a
// transfer has pinned count, since it ends soon or can be dropped.
func (m *Manager) Available(group int) sdk.Blocks {
	return m.pools[group].Free() + m.pools[group].OnlyPinned()
}

// Needed returns how many new blocks a table needs to compute up to a position.
func (m *Manager) Needed(group int, table *kv.Table, to sdk.Tokens) sdk.Blocks {
	g := &m.layout.Groups[group]
	if g.Kind == sdk.Recurrent {
		if len(table.Blocks) == 1 && m.pools[group].Private(table.Blocks[0]) {
			return 0
		}
		return 1 // Copy on write: a state that others can see is never advanced in place.
	}
	if to <= g.End(table.End()-1) {
		return 0 // Most decode steps end here, without a division.
	}
	return g.Covering(to) - table.End()
}

// Allocate appends n new blocks, which nobody else can see. They must be free.
func (m *Manager) Allocate(group int, into []kv.Block, n sdk.Blocks) []kv.Block {
	if n == 0 {
		return into
	}
	return m.pools[group].Allocate(into, n)
}

// CacheBlock lets others find a held block as a sequence's i-th. Its bytes must be final.
func (m *Manager) CacheBlock(sequence *kv.Sequence, group int, i sdk.Blocks, block kv.Block) {
	m.pools[group].Cache(block, sequence.BlockHash(group, i))
	if m.checkpoints[group] != nil {
		m.keep(group, m.Find(sequence, group, i)) // That may be another request's block.
	}
	if m.observer != nil && group == m.observed {
		m.observer.Cached(sequence, i)
	}
}

// CacheFullBlocks caches what a step over [from, to) has completed and retention keeps.
func (m *Manager) CacheFullBlocks(sequence *kv.Sequence, tables []kv.Table, retention *Retention, from, to sdk.Tokens) {
	for group, pool := range m.pools {
		g := &m.layout.Groups[group]
		table := &tables[group]
		if g.Kind == sdk.Recurrent {
			if retention.IsSnapshot(to) {
				m.CacheBlock(sequence, group, g.Covering(to)-1, table.Blocks[len(table.Blocks)-1])
			}
			continue
		}
		_, first := g.Resume(from)
		_, end := g.Resume(to)
		if end-first > 1 {
			pool.Prefetch(int(end-first), func(n int) kv.BlockHash { return sequence.BlockHash(group, first+sdk.Blocks(n)) })
		}
		for i := first; i < end; i++ {
			if retention.blocks[group].Has(i) {
				m.CacheBlock(sequence, group, i, table.At(i))
			}
		}
	}
}

// RemoveSkippedBlocks frees the blocks that a request will not attend to again.
func (m *Manager) RemoveSkippedBlocks(tables []kv.Table, computed sdk.Tokens) {
	for group := range tables {
		g := &m.layout.Groups[group]
		table := &tables[group]
		switch g.Kind {
		case sdk.Recurrent:
			m.ReleaseBefore(group, table, table.End()-1)
		case sdk.SlidingWindow:
			first, _ := g.Resume(computed)
			m.ReleaseBefore(group, table, first)
		}
	}
}

// ReleaseBefore takes the blocks before an index out of a table, and releases them.
func (m *Manager) ReleaseBefore(group int, table *kv.Table, index sdk.Blocks) {
	n := min(index, table.End()) - table.First
	if n <= 0 {
		return
	}
	m.Release(group, table.Blocks[:n])
	table.First += n
	table.Blocks = table.Blocks[n:]
}

// TakeDiscarded refills a list for each group with the blocks that have been freed
// uncached since the last call.
func (m *Manager) TakeDiscarded(into [][]kv.Block) {
	for group, pool := range m.pools {
		into[group] = pool.TakeDiscarded(into[group][:0])
	}
}

// ResetPrefixCache forgets every cached block.
func (m *Manager) ResetPrefixCache() {
	for _, pool := range m.pools {
		pool.ResetPrefixCache()
	}
	if m.observer != nil {
		m.observer.Reset()
	}
}

// RefCount returns how many requests and transfers hold a block.
func (m *Manager) RefCount(group int, block kv.Block) int { return m.pools[group].RefCount(block) }

// Held returns how many blocks of all groups are held.
func (m *Manager) Held() sdk.Blocks {
	var held sdk.Blocks
	for _, pool := range m.pools {
		held += pool.Held()
	}
	return held
}

// Usage returns the held fraction of the fullest pool.
func (m *Manager) Usage() float64 {
	usage := 0.0
	for _, pool := range m.pools {
		usage = max(usage, float64(pool.Held())/float64(pool.Held()+pool.Free()))
	}
	return usage
}
