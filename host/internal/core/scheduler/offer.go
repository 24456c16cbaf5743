package scheduler

import (
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk"
)

// offer hands the ledger the reachable chunks that a request has computed and the
// connector lacks. It runs after a step, and at no other time: a request that ends
// has nothing left to store.
func (s *Scheduler) offer(r *Request) {
	if !s.offers {
		return
	}
	limit := r.computed
	if s.promptOnly {
		limit = min(limit, r.PromptTokens)
	}
	if r.MaxOffload != nil {
		limit = min(limit, *r.MaxOffload)
	}
	var chunks []transfer.Chunk
	for ; s.layout.ChunkEnd(r.offered) <= limit; r.offered++ {
		for group := range s.pools {
			if r.retained.chunks[group].Has(r.offered) && !s.connectorHas(r, group, r.offered) {
				chunks = s.appendComputed(chunks, r, group, s.layout.ChunkEnd(r.offered))
			}
		}
	}
	if !r.offeredTail && s.tail(r) <= limit {
		chunks, r.offeredTail = append(chunks, s.tailChunks(r)...), true
	}
	if len(chunks) > 0 {
		s.ledger.Store(r.chain, chunks)
	}
}

// tailChunks returns the prompt's tail for all groups together, or nothing.
func (s *Scheduler) tailChunks(r *Request) (chunks []transfer.Chunk) {
	tail := s.tail(r)
	if tail == 0 || s.allHit(r.lookup.chunks, int(r.lookup.whole)) {
		return nil
	}
	for group := range s.pools {
		chunks = s.appendComputed(chunks, r, group, tail)
	}
	if len(chunks) < len(s.pools) {
		return nil
	}
	return chunks
}

// appendComputed appends the chunk that ends at a computed position, if all its
// blocks are still there. A recurrent state comes only from the prefix cache,
// where nothing but a snapshot of that exact position is ever published.
func (s *Scheduler) appendComputed(chunks []transfer.Chunk, r *Request, group int, end sdk.Tokens) []transfer.Chunk {
	chunk, first := s.newChunk(r, group, end)
	for n := range chunk.Blocks {
		i, block := first+sdk.Blocks(n), kv.NoBlock
		if s.layout.Groups[group].Kind != sdk.Recurrent {
			block = r.tables[group].At(i)
		}
		if block == kv.NoBlock {
			if block = s.find(r, group, i); block == kv.NoBlock {
				return chunks
			}
		}
		chunk.Blocks[n] = block
	}
	return append(chunks, chunk)
}
