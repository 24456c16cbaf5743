package scheduler

import (
	"slices"
	"time"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/race"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk"
)

// plan is the state of one Schedule, and what it leaves for the next.
type plan struct {
	number int64
	at     time.Time
	budget sdk.Tokens
	// long is the prefill that short requests are passing, while they do.
	long *Request
	// blocked is set once a request has found no blocks or no place. Nobody else is admitted
	// then, or that one would starve.
	blocked bool

	// deferred requests could have run, but wait for the connector, until the deadline at most.
	deferred []*Request
	deadline time.Time
	// deferredWork is how long they would take to compute.
	deferredWork time.Duration
	// keptPlaces counts the places in the batch that are kept for them.
	keptPlaces int
	// racers are those of them that may use budget that is left.
	racers []racer
	// asking counts those that wait for a lookup.
	asking int
}

type racer struct {
	*Request
	race.Decision
}

// Schedule plans a step. If the step has work, Complete or Retract must follow. If it
// has none, nothing changes before the next event or NextDeadline.
func (s *Scheduler) Schedule() *kv.Step {
	s.startPlan()
	for r, keep := range s.candidates {
		if s.plan.budget == 0 {
			break
		}
		s.offer(r, s.plan.budget-keep)
	}
	for _, r := range s.plan.racers {
		if s.plan.budget > 0 && r.State != Waiting && (r.Action == race.Race || s.plan.blocked) && s.compute(r.Request, s.plan.budget, r.Stop) {
			s.plan.deferred = without(s.plan.deferred, r.Request)
		}
	}
	if s.connected {
		s.loadAhead()
	}

	s.step.Retired = s.retired
	s.retired = nil
	s.cache.TakeDiscarded(s.step.Discarded)
	return &s.step
}

// startPlan charges the time since the last plan to those that it deferred, and takes in
// what has been loaded meanwhile.
func (s *Scheduler) startPlan() {
	now := s.tracker.Now()
	for _, r := range s.plan.deferred {
		r.charge(now.Sub(s.plan.at))
	}
	s.plan = plan{number: s.plan.number + 1, at: now, budget: s.limits.MaxNumBatchedTokens}
	s.step.Work = s.step.Work[:0]
	s.scheduled = s.scheduled[:0]

	var loads []*Request
	for r := range s.admitted {
		if r.remote.phase == loading {
			loads = append(loads, r)
		}
	}
	for _, r := range loads {
		s.collectLoad(r)
	}
}

// offer gives a request its turn, with up to a budget. It computes, is deferred, or finds
// no blocks or no place.
func (s *Scheduler) offer(r *Request, budget sdk.Tokens) {
	if r.State == Running && r.isDecoding() {
		s.compute(r, budget, 0)
		return
	}
	if r.State != Running && !s.seat(r) {
		return
	}
	if r.State == Admitted || r.remote.to > r.computed {
		s.skipAhead(r)
	}
	decision := s.takeTurn(r)
	switch {
	case r.State == Waiting:
	case decision.Action != race.Compute:
		s.deferUntil(r, decision)
	case r.furthest == 0 && r.remote.load == nil && r.computed < r.LeastHit:
		r.TooFewHits = true
		s.Finish(r)
		s.plan.deadline = s.plan.at // Others may have waited for its blocks.
	default:
		s.compute(r, budget, decision.Stop)
	}
}

// seat finds a request that is outside the batch a place in it, and admits it if need be.
func (s *Scheduler) seat(r *Request) bool {
	if len(s.running)+s.plan.keptPlaces >= s.limits.MaxNumSeqs {
		s.plan.blocked = true
		return false
	}
	switch {
	case r.State == Admitted:
		return true
	case r.State != Waiting || s.plan.blocked:
		return false
	case s.connected && !s.races && !s.mayLendTo(r) && s.deferInQueue(r):
		return false
	case s.plan.long != nil:
		return s.admit(r) // One that cannot pass keeps nobody waiting.
	}
	if len(s.running) > 0 && s.noRoom == (noRoom{r, s.cache.Releases()}) || !s.admit(r) {
		s.noRoom = noRoom{r, s.cache.Releases()}
		s.plan.blocked = true
	}
	return !s.plan.blocked
}

// takeTurn brings a request's remote KV up to date, starts its load if it is admitted, and
// returns what it does now.
func (s *Scheduler) takeTurn(r *Request) race.Decision {
	if r.turn == 0 {
		s.openAccount(r)
	}
	r.turn = s.plan.number
	if !s.connected {
		return race.Decision{Action: race.Compute}
	}
	k := &r.remote
	s.advance(r)
	if k.phase == asking && k.lookup.hasNews() && s.decide(r).Action == race.Compute {
		k.phase = answered // It makes do with the answers that it has.
	}
	if r.State != Waiting {
		s.fetch(r)
	} else if k.phase == answered {
		s.weigh(r)
	}
	return s.decide(r)
}

// deferInQueue has a request wait for the connector without blocks, and reports whether it
// does. Where there is no race a wait may be long, and others must be able to pass.
func (s *Scheduler) deferInQueue(r *Request) bool {
	k := &r.remote
	if s.plan.asking >= s.limits.MaxNumSeqs && k.phase == unasked && r.mayLoad() && s.longestPossibleHit(r) > 0 {
		return true // It is beyond the front of the queue.
	}
	decision := s.takeTurn(r)
	if decision.Action == race.Compute {
		if k.phase == offered {
			k.failedLoads = loadAttempts // Its turn to load has not come in time.
		}
		return false
	}
	s.deferUntil(r, decision)
	return true
}

// deferUntil passes over a request that waits for the connector.
func (s *Scheduler) deferUntil(r *Request, decision race.Decision) {
	s.plan.deferred = append(s.plan.deferred, r)
	s.plan.deadline = transfer.Earlier(s.plan.deadline, s.plan.at.Add(decision.For))
	if r.remote.phase == asking {
		s.plan.asking++
	}
	if !s.races {
		return
	}
	s.plan.deferredWork += s.ownWork(r)
	if r.State != Running {
		s.plan.keptPlaces++ // A later request could keep it for long.
	}
	if decision.Action != race.Wait {
		s.plan.racers = append(s.plan.racers, racer{r, decision})
	}
}

// compute gives a request up to a budget of the step, if there are blocks for that.
func (s *Scheduler) compute(r *Request, budget, stop sdk.Tokens) bool {
	if r.State != Running {
		r.retention = s.cache.Retain(r.PromptTokens, r.lastPosition(), r.sharedPrefix)
	}
	to := s.stepEnd(r, budget)
	if r.computed < stop && stop < to {
		to = stop
		r.charge(s.speed.Step())
	}
	s.overtake(r, to)
	for !s.allocate(r, to) {
		s.plan.blocked = true
		if !s.reclaim(r) {
			return false
		}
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

// reclaim frees some blocks for a request, the cheapest first, and reports whether it should
// try again.
func (s *Scheduler) reclaim(r *Request) bool {
	switch {
	case s.tracker.Copying(): // A copy gives its blocks back in a moment.
		return false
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
	return s.nextSkip(r, to)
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
