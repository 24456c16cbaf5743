package scheduler

import (
	"slices"
	"time"

	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk"
)

// Load or compute?
//
// Let C be the time to a request's first token with no connector. Under load_policy:
// auto the request computes from the head of its prompt while chunks load from the far
// end, and skips ahead when the two meet (Jin et al., "Compute or Load KV Cache? Why Not
// Both?", ICML 2025). In each step it either waits or computes, by two rules.
//
// The bound. A request has a credit of time: a tenth of C and one step to begin with,
// plus the time that it would take to compute whatever its load has delivered. Each
// moment that it waits for the connector when it could have run is charged to that.
// With no credit left it is overdue, and computes like any miss. It may still spend a
// little on ending steps early, to give its load another chance. So it loses at most
// 0.13 C and a step, whatever the connector does and however wrong a forecast is.
//
// The gain. With credit, it leaves the engine to others. If nobody else needs the
// engine, and the forecast says that waiting is not clearly quicker, it races: it
// computes up to where it should meet its load.
//
// The decoder of a hand-off has its HandOffTimeout as further credit, and does not race.
//
// Under load_policy: always, the credit is the job timeout and only limits the waits
// for a lookup and for a turn to load. The tracker ends the load itself.
const (
	// waitShare is how many times C is the credit that a request starts with.
	waitShare = 10
	// overdraftShare is the same for what it may spend on extra steps beyond that.
	overdraftShare = 33
	// fastRatio is how many times quicker than computing a load must be, for a race
	// to gain too little to be worth the hits that it costs.
	fastRatio = 8
)

// wait is a request's account of its time.
type wait struct {
	opened bool
	// credit leaves out the chunks that are verified but not yet skipped to.
	credit time.Duration
	// overdraft is how far below 0 the credit may go for extra steps, though not for waiting.
	overdraft time.Duration
	// until is when the credit ends, if the request is deferred; zero for never.
	until time.Time
}

// credit returns how much longer a request may wait for the connector.
func (s *Scheduler) credit(r *Request) time.Duration {
	if !r.wait.opened {
		s.openCredit(r)
	}
	if r.load == nil || !s.races {
		return r.wait.credit
	}
	return r.wait.credit + s.speed.Time(s.verifiedFrom(r), r.load.to)
}

// openCredit runs when a request's turn first comes.
func (s *Scheduler) openCredit(r *Request) {
	r.wait.opened = true
	if !s.races {
		r.wait.credit = s.tracker.JobTimeout()
		return
	}
	if r.HandOff == Decoder {
		r.wait.credit += s.HandOffTimeout(r)
	}
	cold := s.queueTime(r) + s.computeTime(r)
	r.wait.credit += cold/waitShare + s.speed.Step()
	r.wait.overdraft = cold / overdraftShare
}

// queueTime is the part of C that a request spends behind others: its time in the queue so
// far, and what the deferred requests ahead of it would take with no connector.
func (s *Scheduler) queueTime(r *Request) time.Duration {
	return max(s.tracker.Now().Sub(r.Arrived), 0) + s.plan.deferredWork
}

// computeTime is the rest of C.
func (s *Scheduler) computeTime(r *Request) time.Duration {
	return s.speed.Time(max(r.lookup.local, r.computed), r.Sequence.Len())
}

// verifiedFrom returns the position from which all the rest of a load has arrived.
func (s *Scheduler) verifiedFrom(r *Request) sdk.Tokens {
	n := slices.IndexFunc(r.load.States, func(state transfer.ChunkState) bool { return state != transfer.Verified })
	if n < 0 {
		return max(r.load.from, r.computed)
	}
	chunk := &r.load.planned[n]
	if !s.isFull(chunk.Group) {
		return r.load.to
	}
	return max(min(s.layout.ChunkEnd(chunk.Position), r.load.to), r.computed)
}

// creditSkip credits the loaded tokens that a request is about to skip.
func (s *Scheduler) creditSkip(r *Request, position sdk.Tokens) {
	if s.races {
		r.wait.credit += s.speed.Time(max(r.computed, r.localBeforeLoad), min(position, r.loadedTo))
	}
}

// chargeWaits charges the time since the last Schedule to those that it deferred.
func (s *Scheduler) chargeWaits() {
	for _, r := range s.plan.deferred {
		r.wait.credit -= s.tracker.Now().Sub(s.plan.at)
	}
}

// NextDeadline returns when Schedule must next be called, because a request's credit
// or a job's time ends; zero if never.
func (s *Scheduler) NextDeadline() time.Time {
	next := s.tracker.NextDeadline()
	for _, r := range s.plan.deferred {
		next = transfer.Earlier(next, r.wait.until)
	}
	return next
}

// deferFor passes over a request if it has the credit to wait for at least so long.
func (s *Scheduler) deferFor(r *Request, least time.Duration) bool {
	credit := s.credit(r)
	if credit <= max(least, 0) {
		return false
	}
	r.wait.until = s.tracker.Now().Add(credit)
	s.plan.deferred = append(s.plan.deferred, r)
	if s.races {
		s.plan.deferredWork += s.computeTime(r)
		// Later requests must not take the last place, which they could keep for long.
		s.plan.keepsPlace = s.plan.keepsPlace || r.State != Running
	}
	return true
}

// waitsForLookup reports whether a waiting request is deferred until it has answers.
func (s *Scheduler) waitsForLookup(r *Request) bool {
	if s.lookedUp(r) {
		return false
	}
	if !s.races {
		return s.deferFor(r, 0)
	}
	// A connector that is known to answer too late is not waited for at all.
	return s.deferFor(r, s.tracker.LookupLatency()-s.tracker.Now().Sub(r.lookup.started))
}

// waitsForTurn reports whether a waiting request is deferred until other loads end.
func (s *Scheduler) waitsForTurn(r *Request) bool {
	if s.deferFor(r, 0) {
		return true
	}
	if !s.races {
		r.failedLoads = loadAttempts
	}
	return false
}

// waitsForLoad reports whether an admitted request is deferred for its load.
func (s *Scheduler) waitsForLoad(r *Request) bool {
	if r.load == nil || r.load.settled {
		return false
	}
	if !s.races {
		return true
	}
	arrivals := s.forecast(r)
	workAhead := s.plan.deferredWork
	if !s.deferFor(r, firstArrival(r.load, arrivals)) {
		return false
	}
	if r.HandOff == Decoder {
		return true
	}
	from := max(r.computed, r.load.from)
	// A source whose speed is only a lower bound first gets the time that a fast one needs.
	trial := r.load.started.Add(s.speed.Time(r.load.from, r.load.to) / (2 * waitShare))
	if s.tracker.MayBeQuicker(r.load.Load) && s.tracker.Now().Before(trial) {
		r.wait.until = transfer.Earlier(r.wait.until, trial)
		return true
	}
	if slices.Max(arrivals) > (workAhead+s.speed.Time(from, s.verifiedFrom(r)))/fastRatio && s.meetingPoint(r, from, arrivals) > from {
		s.plan.racers = append(s.plan.racers, r)
	}
	return true
}

// scheduleRacers spends compute that nobody else is waiting for.
func (s *Scheduler) scheduleRacers() {
	s.plan.keepsPlace = false
	for _, r := range s.plan.racers {
		if s.plan.contended || s.plan.budget == 0 {
			return
		}
		if r.State != Running && len(s.running) >= s.limits.MaxNumSeqs {
			continue
		}
		if s.schedule(r) {
			s.plan.deferred = without(s.plan.deferred, r)
		}
	}
}

func (s *Scheduler) forecast(r *Request) []time.Duration {
	s.arrivals = s.tracker.Forecast(r.load.Load, s.arrivals)
	return s.arrivals
}

func firstArrival(l *load, arrivals []time.Duration) time.Duration {
	if n := slices.Index(l.States, transfer.Wanted); n >= 0 {
		return arrivals[n]
	}
	return 0
}

// worthLoading reports whether any of a hit's chunks should come before computing has
// got there. If not, their source is probed, in case it has become quicker.
func (s *Scheduler) worthLoading(r *Request, h *hit, chunks []transfer.Chunk) bool {
	if !s.races {
		return true
	}
	computing := s.speed.Time(h.local, h.Position)
	allowed := computing + s.queueTime(r)/waitShare + s.speed.Step()
	if r.HandOff == Decoder {
		allowed = max(allowed, s.HandOffTimeout(r))
	}
	if s.tracker.FirstArrival(chunks) <= allowed {
		return true
	}
	s.tracker.Judge(chunks, computing)
	s.tracker.Probe(chunks)
	return false
}

// meetingPoint returns how far a request should compute for its hit to be whole
// soonest: `from` itself if it does best to wait.
func (s *Scheduler) meetingPoint(r *Request, from sdk.Tokens, arrivals []time.Duration) sdk.Tokens {
	computing := func(to sdk.Tokens) time.Duration {
		if to == from {
			return 0
		}
		return s.speed.Step() + s.speed.Time(from, to)
	}
	best := r.load.to
	soonest := computing(best)
	// Chunks arrive from the far end. With each, computing has less far to go.
	var arrived time.Duration
	for n, chunk := range r.load.planned {
		arrived = max(arrived, arrivals[n])
		meet := from
		if n+1 < len(arrivals) {
			next := &r.load.planned[n+1]
			if !s.isFull(next.Group) || s.isFull(chunk.Group) && next.Position == chunk.Position {
				continue
			}
			meet = max(min(s.layout.ChunkEnd(next.Position), r.load.to), from)
		}
		if whole := max(arrived, computing(meet)); whole <= soonest {
			best = meet
			soonest = whole
		}
	}
	return best
}

// stopForLoad ends a step before `to` if the request can skip ahead from there, or
// should by then have met its load or heard from a late lookup.
func (s *Scheduler) stopForLoad(r *Request, to sdk.Tokens) sdk.Tokens {
	to = s.nextSkip(r, to)
	if !s.races || r.load == nil && r.lookup.ready || r.load != nil && r.load.settled {
		return to
	}
	stop := s.layout.ChunkEnd(s.layout.WholeChunks(r.computed))
	if r.load != nil {
		stop = max(stop, s.meetingPoint(r, r.computed, s.forecast(r)))
		if stop >= r.load.to {
			return to
		}
	} else {
		lookup := max(s.tracker.Now().Sub(r.lookup.started), s.tracker.LookupLatency())
		for stop < to && s.speed.Time(r.computed, stop) < lookup {
			stop += s.layout.ChunkTokens
		}
	}
	if stop >= to || s.credit(r)+r.wait.overdraft < s.speed.Step() {
		return to
	}
	r.wait.credit -= s.speed.Step() // The extra step is charged like a wait.
	return stop
}

// nextSkip returns the first position before `to` from which loaded blocks lead far
// enough to be worth another step; otherwise `to`.
func (s *Scheduler) nextSkip(r *Request, to sdk.Tokens) sdk.Tokens {
	chunk := s.layout.WholeChunks(r.computed)
	for ; s.layout.ChunkEnd(chunk) < min(to, r.loadedTo); chunk++ {
		position := s.layout.ChunkEnd(chunk)
		hit := s.cache.LongestHit(r.Sequence, position, nil).Position
		if hit > position && (!s.races || s.speed.Time(position, hit) >= s.speed.Step()) {
			return position
		}
	}
	return to
}
