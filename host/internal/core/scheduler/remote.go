package scheduler

import (
	"time"

	"github.com/kvhost/kvhost/host/internal/core/race"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk"
)

// remote is what a request has coming from the connector. This file moves it from phase to
// phase and keeps its account; package race decides whether the request waits for it.
type remote struct {
	phase  phase
	lookup lookup
	// load is the request's own. It outlasts its phase if it has chunks beyond a gap.
	load *load
	// leader is another request's load, while this one follows it.
	leader *load
	// failedLoads counts those that ended short of their hit.
	failedLoads int
	// localBeforeLoad is the local hit before the request's own loads added to it, and
	// loadedTo the furthest that those have verified.
	localBeforeLoad, loadedTo sdk.Tokens

	account race.Account
	// The latest load that it waited for ends at `to`, and is credited as saved from creditedFrom.
	creditedFrom, to sdk.Tokens
	// computingTo is where its work in the running step ends, or 0. Nothing before that is a saving.
	computingTo sdk.Tokens
	// ownFrom is where the part of its prompt begins that no request ahead of it shares.
	ownFrom sdk.Tokens
}

// phase is the one state of a request's remote KV. The package core has the diagram.
type phase uint8

const (
	unasked   phase = iota
	asking          // answers are to come that could lengthen its hit
	answered        // it has answers that have not been weighed
	offered         // it has a hit that is worth loading, but no blocks for it yet
	following       // another request's load is bringing its hit
	loading
	settled // it has nothing to wait for, unless a late answer comes
)

// loadAttempts is how many loads may fall short before a request only computes.
const loadAttempts = 2

func (r *Request) mayLoad() bool {
	return r.remote.failedLoads < loadAttempts && (r.MaxLoad == nil || *r.MaxLoad > 0)
}

// advance moves a request on by the answers that have come, and by the load that it follows.
func (s *Scheduler) advance(r *Request) {
	k := &r.remote
	switch k.phase {
	case unasked:
		s.lookUpChunks(r)
		k.phase = asking
	case following:
		s.creditArrivals(r, k.leader)
		if k.leader.Done() {
			k.leader = nil
			k.phase = asking
		}
	case settled:
		if k.lookup.hasNews() {
			k.phase = answered
		}
	}
	if k.phase == asking && !s.awaitsChunks(r) {
		s.lookUpTails(r)
		if k.lookup.tails.Done() {
			k.phase = answered
		}
	}
}

// weigh acts on the answers so far. If it leaves the request offered, it returns the hit to load.
func (s *Scheduler) weigh(r *Request) hit {
	k := &r.remote
	k.phase = settled
	if k.load != nil {
		return hit{}
	}
	if s.awaitsChunks(r) {
		k.phase = asking
	}
	k.lookup.weighed = k.lookup.answers()
	if k.lookup.weighed == 0 || !r.mayLoad() || !s.tracker.CanLoad() {
		return hit{}
	}
	found := s.findHit(r)
	r.sharedPrefix = max(r.sharedPrefix, found.SharedPrefix)
	if len(found.chunks) == 0 {
		return hit{}
	}
	r.Offered = max(r.Offered, found.Position)
	chunks := transferChunks(found.chunks)
	computing := s.speed.Time(found.local, found.Position)
	switch leader := s.leaderOf(chunks); {
	case found.Position < r.LeastHit:
	case leader != nil:
		s.follow(r, leader)
	case s.races && !race.WorthLoading(k.account, s.tracker.FirstArrival(chunks), s.plan.deferredWork+computing):
		s.tracker.Judge(chunks, computing)
		s.tracker.Probe(chunks) // It may have become quicker.
	default:
		k.phase = offered
	}
	return found
}

// fetch starts the load of an admitted request, if there is one to start.
func (s *Scheduler) fetch(r *Request) {
	if k := &r.remote; k.phase == answered || k.phase == offered {
		if found := s.weigh(r); k.phase == offered {
			s.startLoad(r, found)
		}
	}
}

// follow has a request wait for another's load, and earn from the part that they share.
func (s *Scheduler) follow(r, leader *Request) {
	l := leader.remote.load
	shared := s.commonPrefix(r, leader)
	if s.hybrid && shared < l.to {
		shared = 0 // Without the state at its end, it is no saving yet.
	}
	r.remote.leader = l
	s.await(r, following, l, min(shared, l.to))
}

// await begins the wait for the part of a load that ends at a position.
func (s *Scheduler) await(r *Request, next phase, l *load, to sdk.Tokens) {
	k := &r.remote
	if s.races {
		// What the last load delivered is a part of this one too, and must not earn twice.
		s.takeBackCredit(r, to)
	} else {
		k.account.Grace += s.tracker.JobTimeout() // Each load has that to itself.
	}
	k.phase = next
	k.creditedFrom = to
	k.to = to
	s.creditArrivals(r, l)
}

// newAccount returns the account that a request has until its turn first comes.
func (s *Scheduler) newAccount(r *Request) race.Account {
	if !s.races {
		return race.Account{Grace: s.tracker.JobTimeout()}
	}
	account := race.Open(s.speed, 0, 0)
	if r.HandOff == Decoder {
		account.Grace += s.HandOffTimeout(r)
	}
	return account
}

// openAccount sets C, when a request's turn first comes: its own prefill, and those of the
// deferred requests that would go before it. Each shared prefix counts once.
func (s *Scheduler) openAccount(r *Request) {
	if !s.races {
		return
	}
	k := &r.remote
	for _, ahead := range s.plan.deferred {
		if !s.passes(r, ahead) {
			k.account.Cold += s.ownWork(ahead)
			k.ownFrom = max(k.ownFrom, s.commonPrefix(r, ahead))
		}
	}
	k.account.Cold += s.ownWork(r)
}

// ownWork returns how long a request adds to the prefills ahead of it, with no connector.
func (s *Scheduler) ownWork(r *Request) time.Duration {
	return s.speed.Time(max(r.computed, r.remote.ownFrom), r.Sequence.Len())
}

// creditArrivals credits a request with what a load has delivered since it last looked.
func (s *Scheduler) creditArrivals(r *Request, l *load) {
	k := &r.remote
	if from := max(s.verifiedFrom(l), r.computed, k.computingTo); s.races && from < k.creditedFrom {
		k.account.Saved += s.speed.Time(from, k.creditedFrom)
		k.creditedFrom = from
	}
}

// forgo takes back the credit for what a request is about to compute after all.
func (s *Scheduler) forgo(r *Request, to sdk.Tokens) {
	k := &r.remote
	k.computingTo = to
	if s.races && k.creditedFrom < min(k.to, to) {
		s.takeBackCredit(r, to)
	}
}

// takeBackCredit undoes creditArrivals for the tokens before a position.
func (s *Scheduler) takeBackCredit(r *Request, to sdk.Tokens) {
	k := &r.remote
	to = min(k.to, to)
	k.account.Saved -= s.speed.Time(max(k.creditedFrom, r.computed), to)
	k.creditedFrom = to
}

// charge is the one path on which waiting is paid for.
func (r *Request) charge(waited time.Duration) {
	r.remote.account.Waited += waited
	if !r.counted {
		r.Waited += waited
	}
}

// decide says what a request does about its remote KV. It changes nothing.
func (s *Scheduler) decide(r *Request) race.Decision {
	k := &r.remote
	// A load's blocks come with a turn, or when a copy ends.
	waitsForBlocks := k.phase == offered && (r.State == Waiting || s.tracker.Copying())
	if k.phase != asking && k.phase != following && k.phase != loading && !waitsForBlocks {
		return race.Decision{Action: race.Compute}
	}
	var outlook race.Outlook
	if s.races {
		outlook = s.outlook(r)
	}
	return race.Decide(k.account, outlook)
}

func (s *Scheduler) outlook(r *Request) race.Outlook {
	k := &r.remote
	course := &race.Course{
		Engine: s.speed, ChunkTokens: s.layout.ChunkTokens, From: r.computed,
		Ahead: s.plan.deferredWork, HandOff: r.HandOff == Decoder,
	}
	switch k.phase {
	case asking:
		course.To = r.Sequence.Len()
		course.Age = s.tracker.Now().Sub(k.lookup.started)
		return race.Outlook{Next: s.tracker.LookupLatency() - course.Age, Course: course}
	case following: // It is for the leader to race.
		return race.Outlook{Next: nextArrival(k.leader, s.tracker.Forecast(k.leader.Load, nil))}
	case loading:
		forecast := s.tracker.Forecast(k.load.Load, nil)
		course.To = s.verifiedFrom(k.load)
		course.Arrivals = s.arrivals(k.load, forecast)
		course.Age = s.tracker.Now().Sub(k.load.started)
		course.Unproven = s.tracker.MayBeQuicker(k.load.Load)
		return race.Outlook{Next: nextArrival(k.load, forecast), Course: course}
	}
	return race.Outlook{}
}

// NextDeadline returns when Schedule must next be called, because a request's credit or a
// job's time ends; zero if never.
func (s *Scheduler) NextDeadline() time.Time {
	return transfer.Earlier(s.plan.deadline, s.tracker.NextDeadline())
}
