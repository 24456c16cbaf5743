package scheduler

import (
	"slices"
	"time"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk"
)

// compute gives a request up to a budget of the step, if there are blocks for that.
func (s *Scheduler) compute(r *Request, budget, stop sdk.Tokens) bool {
	if r.State != Running {
		r.retention = s.cache.Retain(r.PromptTokens, r.lastPosition(), r.sharedPrefix)
	}
	end := s.stepEnd(r, budget)
	to := s.nextSkip(r, end)
	endsEarly := r.computed < stop && stop < to
	if endsEarly {
		to = stop
	}
	s.overtake(r, to)
	for !s.allocate(r, to) {
		s.plan.blocked = true
		if s.awaitsCopy(r, to) || !s.reclaim(r) {
			return false
		}
	}
	s.forgo(r, to)
	if endsEarly {
		r.charge(s.speed.Step())
	}
	// A step that ends early for a load stays short. If later requests filled it, that would
	// hold this one up by more than the step that it is charged.
	s.plan.budget -= end - r.computed
	s.scheduled = append(s.scheduled, r)
	s.step.Work = append(s.step.Work, kv.Work{
		Sequence: r.Sequence, Tables: r.tables, From: r.computed, To: to,
		Snapshot: r.retention.IsSnapshot(to) || s.isCheckpoint(r, to), MustRepeat: s.mustRepeat(r),
	})
	if r.State != Running {
		s.holding = without(s.holding, r)
		s.running = append(s.running, r)
		r.State = Running
	}
	return true
}

// awaitsCopy reports whether the blocks that a request lacks are only pinned by a copy, which
// gives them back in a moment. Other copies are no reason to wait: a long load always has one.
func (s *Scheduler) awaitsCopy(r *Request, to sdk.Tokens) bool {
	for group := range r.tables {
		if s.cache.Needed(group, &r.tables[group], to) > s.cache.Available(group) {
			return false
		}
	}
	return s.tracker.Copying()
}

// reclaim frees some blocks for a request, the cheapest first, and reports whether it should
// try again.
func (s *Scheduler) reclaim(r *Request) bool {
	switch {
	case r.remote.load != nil: // The pool has no room for both sides of the race.
		s.abandonLoad(r)
		r.remote.failedLoads = loadAttempts
		return true
	case len(s.holding) > 0 && (r.State == Running || slices.MaxFunc(s.holding, byRank) != r):
		s.recall(slices.MaxFunc(s.holding, byRank))
		return true
	case r.State != Running:
		return false
	}
	newest := len(s.running) - 1
	for slices.Contains(s.scheduled, s.running[newest]) {
		newest--
	}
	victim := s.running[newest]
	s.Counts.Preemptions++
	s.requeue(victim)
	return victim != r
}

// stepEnd returns the position up to which a request can compute in this step.
func (s *Scheduler) stepEnd(r *Request, budget sdk.Tokens) sdk.Tokens {
	if r.isDecoding() {
		return r.Sequence.Len()
	}
	to := s.stopAtChunk(r, min(r.Sequence.Len(), r.computed+budget))
	to = r.retention.NextSnapshot(r.computed, to)
	if s.mustRepeat(r) {
		to = min(to, s.nextSplit(r))
	}
	return to
}

// mustRepeat reports whether a request's steps are split for the sake of an exact repeat.
// That costs a step, which is wasted if chance decides its tokens, or if it shares this
// step and so rounds in another way than alone.
func (s *Scheduler) mustRepeat(r *Request) bool {
	return s.fixedSplits && !r.Random && len(s.step.Work) == 0
}

// nextSplit returns the next position at which a repeat of the prompt could resume:
// the end of a chunk, or the last block before its final token. If every step ends
// there, the same steps follow whichever cache served how much.
func (s *Scheduler) nextSplit(r *Request) sdk.Tokens {
	split := s.layout.ChunkEnd(s.layout.WholeChunks(r.computed))
	if last := s.layout.LongestHit(r.PromptTokens); r.computed < last {
		return min(split, last)
	}
	return split
}

// allocate gets the blocks to compute up to a position, in all groups or in none.
func (s *Scheduler) allocate(r *Request, to sdk.Tokens) bool {
	for group := range r.tables {
		if !s.makeFree(group, s.cache.Needed(group, &r.tables[group], to)) {
			return false
		}
	}
	for group := range r.tables {
		table := &r.tables[group]
		table.Blocks = s.cache.Allocate(group, table.Blocks, s.cache.Needed(group, table, to))
	}
	return true
}

// makeFree reports whether n blocks of a group are free, and drops waiting stores if
// that is what it takes. This is the only reason for which the scheduler drops one.
func (s *Scheduler) makeFree(group int, n sdk.Blocks) bool {
	if n > s.cache.Available(group) {
		return false
	}
	for n > s.cache.FreeBlocks(group) {
		freesBlocks := func(chunk transfer.Chunk) bool {
			return chunk.Group == group && !s.cache.InUse(group, chunk.Blocks[len(chunk.Blocks)-1])
		}
		if !s.tracker.DropStore(freesBlocks) {
			return false
		}
	}
	return true
}

// Complete takes the step's results: how long it took, and for each work that samples,
// the token at its index. Only now is its KV computed, and so only now is it cached or
// stored. It returns the requests that gained a token, in a slice that is reused.
func (s *Scheduler) Complete(tokens []kv.Token, took time.Duration) (sampled []*Request) {
	s.Counts.Steps++
	if !s.instant {
		s.speed.Observe(s.step.Work, took)
	}
	s.tracker.CancelUnwanted()
	sampled = s.scheduled[:0]
	for i, r := range s.scheduled {
		work := &s.step.Work[i]
		if !r.isDecoding() {
			s.noRoom = noRoom{} // The head of the queue may share what is cached now.
		}
		r.computed = work.To
		r.remote.computingTo = 0
		s.countWork(r, work)
		s.cache.CacheFullBlocks(r.Sequence, r.tables, &r.retention, work.From, work.To)
		if work.Snapshot {
			s.checkpoint(r)
		}
		s.scheduleStores(r)
		s.cache.RemoveSkippedBlocks(r.tables, r.computed)
		if !work.Samples() {
			continue
		}
		s.Counts.OutputTokens++
		sampled = append(sampled, r)
		r.Sequence.Append(tokens[i])
		if r.computed == r.lastPosition() {
			s.end(r, Finished)
		}
	}
	return sampled
}

// Retract stands in for Complete when the engine has lost the step and all that it
// held. The batch goes back to the queue, and resumes from the prefix cache.
func (s *Scheduler) Retract() {
	s.tracker.CancelUnwanted()
	for len(s.running) > 0 {
		s.requeue(s.running[len(s.running)-1])
	}
}
