package scheduler

import (
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/sdk"
)

// find returns the block that the prefix cache has for one of a request's indices.
func (s *Scheduler) find(r *Request, group int, i sdk.Blocks) kv.Block {
	return s.pools[group].Find(r.Sequence.BlockHash(group, i))
}

// cached returns the tables to resume at a position, with kv.NoBlock wherever the
// prefix cache lacks a block. It holds nothing.
func (s *Scheduler) cached(r *Request, position sdk.Tokens) []kv.Table {
	tables := make([]kv.Table, len(s.pools))
	for group := range tables {
		g := &s.layout.Groups[group]
		first, end := g.Resume(position)
		tables[group] = kv.Table{First: first, Blocks: make([]kv.Block, 0, g.Peak(r.Sequence.Len()))}
		for i := first; i < end; i++ {
			tables[group].Blocks = append(tables[group].Blocks, s.find(r, group, i))
		}
	}
	return tables
}

// canFinish reports whether a request that starts from tables can compute its
// whole sequence, and still leave what earlier ones need for theirs.
func (s *Scheduler) canFinish(r *Request, tables []kv.Table) bool {
	for group, p := range s.pools {
		need := s.layout.Groups[group].Peak(r.Sequence.Len())
		for _, block := range tables[group].Blocks {
			if p.Holders(block) > 0 {
				need--
			}
		}
		if need > p.Free()-s.reserved(group) {
			return false
		}
	}
	return true
}

func (s *Scheduler) hold(tables []kv.Table) {
	for group, table := range tables {
		s.pools[group].Hold(table.Blocks...)
	}
}

func (s *Scheduler) release(tables []kv.Table) {
	for group, table := range tables {
		s.pools[group].Release(table.Blocks...)
	}
}

// grow allocates the blocks to compute up to a position, in all groups or in none.
func (s *Scheduler) grow(r *Request, to sdk.Tokens) bool {
	for group, p := range s.pools {
		if s.lacking(r, group, to) > p.Free() {
			return false
		}
	}
	for group, p := range s.pools {
		if n := s.lacking(r, group, to); n > 0 {
			r.tables[group].Blocks = p.Allocate(r.tables[group].Blocks, n)
		}
	}
	return true
}

func (s *Scheduler) lacking(r *Request, group int, to sdk.Tokens) sdk.Blocks {
	g, table := &s.layout.Groups[group], &r.tables[group]
	switch {
	case g.Kind != sdk.Recurrent:
		if to <= g.End(table.End()-1) {
			return 0
		}
		return g.Covering(to) - table.End()
	case len(table.Blocks) == 1 && s.pools[group].Private(table.Blocks[0]):
		return 0
	}
	return 1 // Copy on write: a state that others can see is never advanced in place.
}

// publish enters into the prefix cache what a step from a position has completed.
func (s *Scheduler) publish(r *Request, from sdk.Tokens) {
	for group, p := range s.pools {
		g, table := &s.layout.Groups[group], &r.tables[group]
		if g.Kind == sdk.Recurrent {
			if r.retained.isSnapshot(r.computed) {
				p.Publish(table.Blocks[len(table.Blocks)-1], r.Sequence.BlockHash(group, g.Covering(r.computed)-1))
			}
			continue
		}
		_, first := g.Resume(from)
		_, end := g.Resume(r.computed)
		if end-first > 1 {
			p.Prefetch(int(end-first), func(n int) kv.BlockHash { return r.Sequence.BlockHash(group, first+sdk.Blocks(n)) })
		}
		for i := first; i < end; i++ {
			if r.retained.blocks[group].Has(i) {
				p.Publish(table.At(i), r.Sequence.BlockHash(group, i))
			}
		}
	}
}

// trim releases the blocks that a request will not attend to again.
func (s *Scheduler) trim(r *Request) {
	for group, p := range s.pools {
		g, table := &s.layout.Groups[group], &r.tables[group]
		var stale sdk.Blocks
		switch g.Kind {
		case sdk.Recurrent:
			stale = sdk.Blocks(len(table.Blocks) - 1)
		case sdk.SlidingWindow:
			first, _ := g.Resume(r.computed)
			stale = first - table.First
		}
		if stale > 0 {
			p.Release(table.Blocks[:stale]...)
			table.First, table.Blocks = table.First+stale, table.Blocks[stale:]
		}
	}
}
