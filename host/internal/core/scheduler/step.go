package scheduler

import (
	"slices"
	"time"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk"
)

// Schedule plans a step. If the step has work, Complete or Retract must follow. If it
// has none, nothing changes before the next event, NextDeadline, or the tracker's.
func (s *Scheduler) Schedule() *kv.Step {
	s.chargeWaits()
	s.plan = plan{
		at: s.tracker.Now(), budget: s.limits.MaxNumBatchedTokens,
		deferred: s.plan.deferred[:0], racers: s.plan.racers[:0], passed: s.plan.passed[:0],
	}
	s.step.Work = s.step.Work[:0]
	s.scheduled = s.scheduled[:0]

	s.collectLoads()
	// A step that is short of blocks admits nobody, unless nobody is left running.
	roomy := s.scheduleRunning()
	s.scheduleByArrival(roomy || len(s.running) == 0)
	if roomy {
		s.scheduleRacers()
	}
	s.prefetch()

	s.step.Retired = s.retired
	s.retired = nil
	s.cache.TakeDiscarded(s.step.Discarded)
	return &s.step
}

// scheduleRunning continues the batch in order of admission, and reports whether
// there were blocks for all of it.
func (s *Scheduler) scheduleRunning() (roomy bool) {
	roomy = true
	shared := false
	for i := 0; i < len(s.running) && s.plan.budget > 0; i++ {
		r := s.running[i]
		if s.shortFirst && !shared && roomy && s.isLong(r) {
			shared = true
			s.scheduleShort(i)
		}
		if s.hadTurn(r) {
			continue
		}
		if !r.isDecoding() && s.hasPassedAnother(i) {
			s.plan.yielding = append(s.plan.yielding, r)
			continue
		}
		if s.waitsForLoad(r) {
			continue
		}
		for !s.schedule(r) {
			roomy = false
			if s.tracker.Copying() {
				return false // A copy gives its blocks back in a moment.
			}
			victim := s.newestWithoutTurn()
			s.Counts.Preemptions++
			s.requeue(victim)
			if victim == r {
				return false
			}
		}
	}
	return roomy
}

// newestWithoutTurn returns the request to preempt. The one that needs blocks is among those.
func (s *Scheduler) newestWithoutTurn() *Request {
	i := len(s.running) - 1
	for s.hadTurn(s.running[i]) {
		i--
	}
	return s.running[i]
}

// hasPassedAnother reports whether the i-th running request arrived after one that has
// yet to be given this step's budget. That happens when one waits for the connector,
// or when a short one has passed it.
func (s *Scheduler) hasPassedAnother(i int) bool {
	if !s.connected && !s.shortFirst {
		return false
	}
	chain := s.running[i].chain
	earlier := func(r *Request) bool {
		return r.chain < chain && (r.State != Running || !r.isDecoding()) && !s.hadTurn(r)
	}
	return slices.ContainsFunc(s.running[i+1:], earlier) || slices.ContainsFunc(s.plan.yielding, earlier) ||
		slices.ContainsFunc(s.holding, earlier) || slices.ContainsFunc(s.waiting, earlier)
}

// schedule gives a request its share of the step, if there are blocks for it.
func (s *Scheduler) schedule(r *Request) bool {
	s.skipAhead(r)
	to := s.stepEnd(r)
	s.overtake(r, to)
	if !s.allocate(r, to) {
		if r.load == nil || s.tracker.Copying() {
			return false
		}
		// The pool has no room for both sides of the race.
		s.abandonLoad(r)
		r.failedLoads = loadAttempts
		return s.schedule(r)
	}
	s.plan.budget -= to - r.computed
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

// stepEnd returns the position up to which a request computes in this step.
func (s *Scheduler) stepEnd(r *Request) sdk.Tokens {
	if r.isDecoding() {
		return r.Sequence.Len()
	}
	to := s.stopAtChunk(r, min(r.Sequence.Len(), r.computed+s.plan.budget))
	to = r.retention.NextSnapshot(r.computed, to)
	if s.mustRepeat(r) {
		to = min(to, s.nextSplit(r))
	}
	return s.stopForLoad(r, to)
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
	if s.speed != nil {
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
