package scheduler

import (
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk"
)

// scheduleStores hands the tracker the reachable chunks that a request has computed
// and the connector lacks. It runs after a step, and at no other time: a request that
// ends has nothing left to store.
func (s *Scheduler) scheduleStores(r *Request) {
	if !s.stores {
		return
	}
	limit := r.computed
	if s.promptOnly {
		limit = min(limit, r.PromptTokens)
	}
	if r.MaxOffload != nil {
		limit = min(limit, *r.MaxOffload)
	}

	// The connector lacks the absent chunks, and has not answered for the unknown ones.
	var absent, unknown []transfer.Chunk
	answers := r.lookup.chunks
	for ; s.layout.ChunkEnd(r.storedChunks) <= limit; r.storedChunks++ {
		chunk := r.storedChunks
		for group := range s.layout.Groups {
			index := s.index(chunk, group)
			switch {
			case !r.retention.Stores(group, chunk):
			case chunk >= r.lookup.whole || answers.Miss(index):
				absent = s.appendComputed(absent, r, group, s.layout.ChunkEnd(chunk))
			case !answers.Hit(index):
				unknown = s.appendComputed(unknown, r, group, s.layout.ChunkEnd(chunk))
			}
		}
	}
	if !r.storedTail && s.layout.Tail(r.PromptTokens) <= limit {
		r.storedTail = true
		answered := func(i int) bool { return answers.Hit(i) || answers.Miss(i) }
		switch {
		case s.wholeRow(r.lookup.whole, answers.Hit):
		case s.wholeRow(r.lookup.whole, answered):
			absent = append(absent, s.tailChunks(r)...)
		default:
			unknown = append(unknown, s.tailChunks(r)...)
		}
	}
	if len(absent) > 0 {
		s.tracker.Store(r.chain, absent)
	}
	if len(unknown) > 0 {
		s.tracker.StoreIfAbsent(r.chain, unknown)
	}
}

// tailChunks returns the prompt's tail for all groups together, or nothing.
func (s *Scheduler) tailChunks(r *Request) []transfer.Chunk {
	tail := s.layout.Tail(r.PromptTokens)
	if tail == 0 {
		return nil
	}
	var chunks []transfer.Chunk
	for group := range s.layout.Groups {
		chunks = s.appendComputed(chunks, r, group, tail)
	}
	if len(chunks) < len(s.layout.Groups) {
		return nil
	}
	return chunks
}

// appendComputed appends the chunk that ends at a computed position, if all its
// blocks are still there. A recurrent state comes only from the prefix cache,
// where nothing but a snapshot of that exact position is ever put.
func (s *Scheduler) appendComputed(chunks []transfer.Chunk, r *Request, group int, end sdk.Tokens) []transfer.Chunk {
	chunk, first := s.newChunk(r, group, end)
	for n := range chunk.Blocks {
		i := first + sdk.Blocks(n)
		block := kv.NoBlock
		if s.layout.Groups[group].Kind != sdk.Recurrent {
			block = r.tables[group].At(i)
		}
		if block == kv.NoBlock {
			block = s.cache.Find(r.Sequence, group, i)
		}
		if block == kv.NoBlock {
			return chunks
		}
		chunk.Blocks[n] = block
	}
	return append(chunks, chunk)
}
