package scheduler

import (
	"slices"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk"
)

// scheduleStores hands the tracker the reachable chunks that a request has computed
// and the connector lacks. It runs after each step.
func (s *Scheduler) scheduleStores(r *Request) {
	if !s.stores {
		return
	}
	limit := s.storeLimit(r)

	// The connector lacks the absent chunks, and has not answered for the unknown ones.
	var unknown []transfer.Chunk
	absent := make([]transfer.Chunk, 0, max(s.layout.WholeChunks(limit)-r.storedChunks, 0))
	answers := r.remote.lookup.chunks
	for ; s.layout.ChunkEnd(r.storedChunks) <= limit; r.storedChunks++ {
		chunk := r.storedChunks
		for group := range s.layout.Groups {
			index := s.index(chunk, group)
			switch {
			case !s.storesChunk(r, group, chunk):
			case chunk >= r.remote.lookup.whole || answers.Miss(index):
				absent = s.appendComputed(absent, r, group, s.layout.ChunkEnd(chunk))
			case !answers.Hit(index):
				unknown = s.appendComputed(unknown, r, group, s.layout.ChunkEnd(chunk))
			}
		}
	}
	for ; r.storedTails < len(r.tails) && r.tails[r.storedTails] <= limit; r.storedTails++ {
		row := r.remote.lookup.whole + sdk.Chunks(r.storedTails)
		answered := func(i int) bool { return answers.Hit(i) || answers.Miss(i) }
		switch {
		case s.wholeRow(row, answers.Hit):
		case s.wholeRow(row, answered):
			absent = append(absent, s.tailChunks(r, r.tails[r.storedTails])...)
		default:
			unknown = append(unknown, s.tailChunks(r, r.tails[r.storedTails])...)
		}
	}
	s.store(r, absent, s.tracker.Store)
	s.store(r, unknown, s.tracker.StoreIfAbsent)
}

// storesChunk reports whether a group's chunk is stored as soon as it is computed. A reply
// may end anywhere, and its sliding windows are gone by then, so all of those are.
func (s *Scheduler) storesChunk(r *Request, group int, chunk sdk.Chunks) bool {
	inReply := !s.promptOnly && s.layout.ChunkEnd(chunk) >= r.PromptTokens
	return r.retention.Stores(group, chunk) || inReply && s.layout.Groups[group].Kind == sdk.SlidingWindow
}

// storeLimit returns the position up to which a request may store.
func (s *Scheduler) storeLimit(r *Request) sdk.Tokens {
	limit := r.computed
	if s.promptOnly {
		limit = min(limit, r.PromptTokens)
	}
	if r.MaxOffload != nil {
		limit = min(limit, *r.MaxOffload)
	}
	return limit
}

func (s *Scheduler) store(r *Request, chunks []transfer.Chunk, send func([]transfer.Chunk)) {
	if len(chunks) == 0 {
		return
	}
	if r.HandOff != Prefiller {
		send(chunks)
		return
	}
	send(slices.Clone(chunks))
	for _, chunk := range chunks {
		s.tracker.Expect(&r.Receipt, chunk.Key)
	}
}

// promptTails returns the positions inside chunks, in order, at which a prompt is stored.
func (s *Scheduler) promptTails(r *Request) []sdk.Tokens {
	var tails []sdk.Tokens
	if s.layout.KeepsTails {
		tails = append(tails, s.layout.NextTurnHit(r.PromptTokens))
	}
	if s.keepsTails(r) {
		tails = append(tails, s.layout.LongestHit(r.PromptTokens))
	}
	return slices.DeleteFunc(slices.Compact(tails), func(position sdk.Tokens) bool { return !s.layout.IsTail(position) })
}

// tailChunks returns the tail that ends at a position for all groups together, or nothing.
func (s *Scheduler) tailChunks(r *Request, tail sdk.Tokens) []transfer.Chunk {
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
