package scheduler

import (
	"slices"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk"
)

// Two common requests resume where an earlier one stopped: the retry of a prefill whose
// client left, and the next turn of a chat, which has the reply in its prompt. Retention
// keeps neither position, so a request keeps it when it ends.

// keepsStopAt reports whether a position would be worth keeping, if a request stopped there.
func (s *Scheduler) keepsStopAt(r *Request, position sdk.Tokens) bool {
	return position < s.layout.NextTurnHit(r.PromptTokens) || position >= r.PromptTokens && !s.promptOnly
}

// isCheckpoint reports whether a step that ends at a position saves its recurrent state,
// in case the request stops before the next.
func (s *Scheduler) isCheckpoint(r *Request, position sdk.Tokens) bool {
	return s.recurrent && position%s.layout.HitAlignment == 0 && s.keepsStopAt(r, position)
}

// checkpoint caches the state that a request's step has saved. Those at the front of the
// queue claim it too if they have the same prefix, and so resume from the last one before
// their prompts part.
func (s *Scheduler) checkpoint(r *Request) {
	s.cache.Checkpoint(r.Sequence, r.tables, &r.checkpoints, r.computed)
	for _, other := range slices.Concat(s.holding, s.front()) {
		if other.Sequence.Len() > r.computed && other.Sequence.SharesPrefix(r.Sequence, r.computed) {
			s.cache.Claim(other.Sequence, &other.checkpoints, r.computed)
		}
	}
}

// stopAtChunk shortens a step that ends in the middle of a hybrid model's prefill, so that
// what it takes to resume there is whole chunks.
func (s *Scheduler) stopAtChunk(r *Request, to sdk.Tokens) sdk.Tokens {
	if end := kv.RoundDown(to, s.layout.ChunkTokens); s.hybrid && end > r.computed && to < r.Sequence.Len() {
		return end
	}
	return to
}

// keepStop caches and stores what it takes to resume where a running request has stopped.
func (s *Scheduler) keepStop(r *Request) {
	stop := kv.RoundDown(r.computed, s.layout.HitAlignment)
	if stop == 0 || !s.keepsStopAt(r, stop) {
		return
	}
	s.cache.CacheWindows(r.Sequence, r.tables, stop)
	if !s.stores || stop > s.storeLimit(r) {
		return
	}

	var chunks []transfer.Chunk
	lastChunkEnd := kv.RoundDown(stop, s.layout.ChunkTokens)
	for group, g := range s.layout.Groups {
		first, _ := g.Resume(lastChunkEnd)
		for end := lastChunkEnd; g.Kind != sdk.Full && end > g.End(first-1); end -= s.layout.ChunkTokens {
			if !s.storesChunk(r, group, s.layout.ChunkOf(end)) {
				chunks = s.appendComputed(chunks, r, group, end)
			}
		}
	}
	if s.layout.KeepsTails && s.layout.IsTail(stop) {
		chunks = append(chunks, s.tailChunks(r, stop)...)
	}
	s.store(r, chunks, s.tracker.StoreIfAbsent)
}
