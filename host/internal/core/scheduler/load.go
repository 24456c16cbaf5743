package scheduler

import (
	"cmp"
	"slices"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk"
)

// loadAttempts is how many loads may come to nothing before a request computes locally.
const loadAttempts = 2

// plannedChunk is a chunk of a load, with the index of its first block.
type plannedChunk struct {
	transfer.Chunk
	first sdk.Blocks
}

// startLoad allocates the blocks of a hit that the prefix cache lacks, and orders
// their chunks. The blocks stay unpublished until their bytes are verified.
func (s *Scheduler) startLoad(r *Request, target hit) {
	var planned []plannedChunk
	for group := range r.tables {
		table := &r.tables[group]
		var lacking sdk.Blocks
		for _, block := range table.Blocks {
			if block == kv.NoBlock {
				lacking++
			}
		}
		fresh := s.pools[group].Allocate(make([]kv.Block, 0, lacking), lacking)
		var lastEnd sdk.Tokens
		for i := table.First; i < table.End(); i++ {
			if table.At(i) != kv.NoBlock {
				continue
			}
			if end := s.storedIn(r, group, i, target.tail); end != lastEnd {
				chunk, first := s.newChunk(r, group, end)
				planned, lastEnd = append(planned, plannedChunk{chunk, first}), end
			}
			chunk, block := planned[len(planned)-1], fresh[0]
			fresh = fresh[1:]
			table.Blocks[i-table.First], chunk.Blocks[i-chunk.first] = block, block
		}
	}
	// Head first, so that a failure part of the way leaves a prefix.
	slices.SortStableFunc(planned, func(a, b plannedChunk) int { return cmp.Compare(a.Position, b.Position) })
	chunks := make([]transfer.Chunk, len(planned))
	for i := range planned {
		chunks[i] = planned[i].Chunk
	}
	r.load, r.loading = s.ledger.Load(chunks), planned
}

// newChunk describes the chunk or tail that ends at a position, without its blocks yet.
func (s *Scheduler) newChunk(r *Request, group int, end sdk.Tokens) (chunk transfer.Chunk, first sdk.Blocks) {
	first, last := s.layout.ChunkBlocks(group, end)
	return transfer.Chunk{
		Key: r.Sequence.Key(group, end), Group: group, Position: s.layout.ChunkOf(end), Blocks: make([]kv.Block, last-first),
	}, first
}

func (s *Scheduler) collectLoads() {
	// Backwards, so that those sent back to the front of the queue keep their order.
	for i := len(s.holding) - 1; i >= 0; i-- {
		if r := s.holding[i]; r.State == Loading && r.load.Done {
			s.finishLoad(r)
		}
	}
}

// finishLoad publishes what was verified and then takes the longest local hit, so
// success and recovery from a failure are one path.
func (s *Scheduler) finishLoad(r *Request) {
	lost := map[sdk.Key]bool{}
	for n, chunk := range r.loading {
		if !r.load.Verified[n] {
			lost[chunk.Key] = true
			continue
		}
		g := &s.layout.Groups[chunk.Group]
		for offset, block := range chunk.Blocks {
			if i := chunk.first + sdk.Blocks(offset); block != kv.NoBlock {
				s.pools[chunk.Group].Publish(block, r.Sequence.BlockHash(chunk.Group, i))
				r.loadedTo = max(r.loadedTo, g.End(i))
			}
		}
	}
	faulted := r.load.Faulted
	r.load, r.loading, s.stuck = nil, nil, nil
	if len(lost) > 0 {
		r.failedLoads++
		r.lookup.chunks.Forget(lost) // So that they are stored again.
	}
	if faulted && s.limits.LoadFailurePolicy == config.Fail {
		s.Fail(r, ErrLoadFailed)
		return
	}

	position := s.localHit(r).position
	if position == 0 {
		s.requeue(r)
		return
	}
	tables := s.cached(r, position)
	s.hold(tables)
	s.release(r.tables)
	r.State, r.tables, r.computed = Loaded, tables, position
}
