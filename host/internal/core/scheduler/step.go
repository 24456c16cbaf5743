package scheduler

import (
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
	// What nobody else can use goes to those that race their loads.
	for _, r := range s.plan.racers {
		if s.plan.budget == 0 || r.State == Waiting || r.Action == race.RaceIfInTheWay && !s.plan.blocked {
			continue
		}
		if s.compute(r.Request, s.plan.budget, r.Stop) {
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
	// In a race, requests with one prefix take turns to compute it, and each uses the other's part.
	if r.State == Admitted || s.races || r.remote.to > r.computed {
		s.skipAhead(r)
	}
	decision := s.takeTurn(r)
	switch {
	case decision.Action != race.Compute:
		s.passOver(r, decision)
	case r.furthest == 0 && r.remote.load == nil && r.computed < r.LeastHit:
		r.TooFewHits = true
		s.Finish(r)
		s.plan.deadline = s.plan.at // Others may have waited for its blocks.
	case s.isComputedFor(r): // It skips ahead in the next step.
	default:
		s.compute(r, budget, decision.Stop)
	}
}

// isComputedFor reports whether this step already computes a running request's next tokens, up
// to a state that it can resume from. A wait lets requests with one prefix catch up with each
// other, and a recurrent model's steps leave budget over, so each would compute all of it.
func (s *Scheduler) isComputedFor(r *Request) bool {
	if !s.races || r.State != Running {
		return false
	}
	for i, work := range s.step.Work {
		if work.Snapshot && work.From == r.computed && work.To < r.PromptTokens && work.To <= s.commonPrefix(r, s.scheduled[i]) {
			return true
		}
	}
	return false
}

// seat finds a request that is outside the batch a place in it, and admits it if need be.
func (s *Scheduler) seat(r *Request) bool {
	taken := len(s.running) + s.plan.keptPlaces
	if taken >= s.limits.MaxNumSeqs {
		s.plan.blocked = true
		return false
	}
	// The last place is the long prefill's, or a stream of short requests would starve it.
	if long := s.plan.long; long != nil && long.State != Running && taken+1 == s.limits.MaxNumSeqs {
		return false
	}
	if r.State == Admitted {
		return true
	}
	if s.plan.blocked {
		return false
	}
	if s.connected && !s.races && !s.mayLendTo(r) {
		if deferred := s.deferInQueue(r); deferred {
			return false
		}
	}
	if len(s.running) > 0 && s.noRoom == (noRoom{r, s.cache.Changes()}) {
		s.plan.blocked = s.plan.long == nil
		return false
	}
	if s.admit(r) {
		return true
	}
	if s.plan.long == nil { // One that cannot pass keeps nobody waiting.
		s.noRoom = noRoom{r, s.cache.Changes()}
		s.plan.blocked = true
	}
	return false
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
	s.passOver(r, decision)
	return true
}

// passOver defers a request that waits for the connector.
func (s *Scheduler) passOver(r *Request, decision race.Decision) {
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
