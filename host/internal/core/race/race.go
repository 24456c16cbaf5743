// Package race decides every wait for the connector: for a lookup, a turn to load, a load,
// another request's load or a hand-off. The scheduler and the tier both ask [Decide].
//
// Let C be the time to a request's first token with no connector. "A step" is the fixed cost
// of one, and a full step is one that spends the whole token budget.
//
// # The bound
//
// A request has one [Account]. It opens with a credit of a tenth of C and one step, and
// grows by the time that it would take to compute whatever has been delivered. Each moment
// in which the request could have run, but waits for the connector, is charged to it. With
// no credit left the request is overdue, and computes like any miss. So
//
//	waited ≤ C/10 + a step + saved
//
// An overdue request may end steps early, to meet its load. Each such step is charged too,
// down to an overdraft of 0.03 C. So the first token takes
//
//	C - saved + waited ≤ 1.13 C + a step
//
// A forecast can shorten a wait, but never lengthens one. So the bound holds for a store that
// has only just become slow, and rests on the engine's measured speed alone.
//
// Three accounts open with more. The decoder of a hand-off also has [HandOffTimeout]. Until the
// engine is measured, the credit is a fixed 200 ms. Under load_policy: always there is no bound
// in C: a request has the job timeout, and as much again for each load that it waits for.
//
// # The gain
//
// A request with credit leaves the engine to others, unless its load is slower than computing.
// But the engine never idles for a link: with budget that nobody else can use, the request
// races its load, unless that is clearly quicker. It computes from the head of its prompt while
// chunks come from the far end, and skips ahead where the two meet (Jin et al., "Compute or
// Load KV Cache? Why Not Both?", ICML 2025). Inside another engine there is no race, and a load
// ends when its credit does.
//
// # A busy engine
//
// The scheduler offers turns in the order that it would with no connector, and keeps a waiting
// request's place and blocks. C is then the request's own prefill, and those of the waiting
// requests that go before it; a longer one that it would pass is no part of that. Two things
// add to the bound. A step is never interrupted, so a wait may end while another request's
// full step runs. And where the engine did idle, within some request's credit, those behind it start
// that much later. So the share of C counts from when the engine last had no prefill to do, and
// a decoder's timeout counts for those behind it too.
//
// That is a bound on waiting. Hits also change who passes whom under short_first, and what a
// full pool evicts, so there a single request can be later than it says. So can one on a hybrid
// model, if an earlier request's hit has skipped the state from which it would have resumed.
package race

import (
	"time"

	"github.com/kvhost/kvhost/host/internal/core/speed"
	"github.com/kvhost/kvhost/sdk"
)

// The numbers on which the bound and the gain rest.
const (
	// creditShare is how many times C is the credit that a request starts with.
	creditShare = 10
	// overdraftShare is the same for what it may spend on extra steps beyond that.
	overdraftShare = 33
	// unmeasuredCredit stands in for a share of C until the engine has been measured.
	unmeasuredCredit = 200 * time.Millisecond
	// clearlyQuicker is how many times quicker than computing a load must be, for a race
	// to gain too little to be worth the engine's time.
	clearlyQuicker = 8
	// trialShare is how many times computing is the time that a source of unknown speed
	// gets, to show that it is clearly quicker.
	trialShare = 20
	// reachMargin is how many times quicker than its forecast a load may turn out to be, and
	// still have chunks left to bring.
	reachMargin = 2
)

// Account is what a request has earned and spent. Its owner adds to Saved and Waited.
type Account struct {
	// Cold is C, or a lower bound on it.
	Cold time.Duration
	// Grace is credit beyond the share of C: a step, and the timeout of a hand-off.
	Grace time.Duration
	// Saved is how long it would take to compute what has been delivered.
	Saved time.Duration
	// Waited is how long the request was kept from running, extra steps included.
	Waited time.Duration
}

// Open returns the account of a request that has the tokens [from, to) to compute.
func Open(engine *speed.Engine, from, to sdk.Tokens) Account {
	if !engine.Measured() {
		return Account{Grace: unmeasuredCredit}
	}
	return Account{Cold: engine.Time(from, to), Grace: engine.Step()}
}

// Credit returns how much longer the request may wait.
func (a Account) Credit() time.Duration { return a.Cold/creditShare + a.Grace + a.Saved - a.Waited }

// HandOffTimeout returns how long either side of a hand-off may wait for the other: as long
// as computing the prompt again would take, or a lookup may.
func HandOffTimeout(computing, lookupTimeout, jobTimeout time.Duration) time.Duration {
	return min(max(computing, lookupTimeout), jobTimeout)
}

// Outlook is what a request can expect of the connector.
type Outlook struct {
	// Next is how long the next answer or chunk should take; 0 if that is not known.
	Next time.Duration
	// Course is nil where there is no race: inside another engine, or under load_policy: always.
	Course *Course
}

// Action is what a request does now.
type Action uint8

// The actions, from the least patient.
const (
	Compute        Action = iota // like any miss
	Race                         // with budget that nobody else can use
	RaceIfInTheWay               // the same, but only while others lack its blocks or its place
	Wait                         // even if the engine idles
)

// Decision is the answer of [Decide].
type Decision struct {
	Action Action
	// For is how long it stands if nothing happens, unless the action is Compute.
	For time.Duration
	// Stop, if not 0, is where a step should end, since the connector will have delivered
	// by then. Ending one early costs the account a step.
	Stop sdk.Tokens
}

// Decide says what a request does about the lookup or the load that it has open.
func Decide(account Account, outlook Outlook) Decision {
	credit := account.Credit()
	decision := Decision{Action: Wait, For: credit}
	if credit <= max(outlook.Next, 0) {
		decision = Decision{Action: Compute}
	}
	course := outlook.Course
	if course == nil {
		return decision
	}

	meeting := course.meetingPoint()
	if credit+account.Cold/overdraftShare >= course.Engine.Step() {
		decision.Stop = course.stop(meeting, outlook.Next)
	}
	if decision.Action == Compute || len(course.Arrivals) == 0 {
		return decision
	}
	computing := course.Engine.Time(course.From, course.To)
	switch trial := computing/trialShare - course.Age; {
	case meeting <= course.From:
	case course.Unproven && trial > 0:
		decision.For = min(credit, trial)
	case IsClearlyQuicker(course.lastArrival(), course.Ahead+computing):
	case course.HandOff:
		decision.Action = RaceIfInTheWay
	case course.lastArrival() > course.Ahead+computing:
		decision = Decision{Action: Compute, Stop: decision.Stop}
	default:
		decision.Action = Race
	}
	return decision
}

// IsClearlyQuicker reports whether a load is so quick that computing beside it gains little.
func IsClearlyQuicker(loading, computing time.Duration) bool {
	return loading <= computing/clearlyQuicker
}

// WorthLoading reports whether to start a load. In a race, `loading` is the time of its first
// chunk, which must come before computing has got there. Otherwise it is that of the whole.
func WorthLoading(account Account, loading, computing time.Duration) bool {
	return loading <= computing+account.Grace
}

// IsInReach reports whether a chunk that is forecast to take so long could come before the
// race is over. Blocks for one that could not would evict others' prefixes for nothing.
func IsInReach(account Account, loading, computing time.Duration) bool {
	return WorthLoading(account, loading/reachMargin, computing)
}

// Interval returns how often a load should deliver, so that its credit never runs out
// between two deliveries.
func Interval(computing time.Duration) time.Duration { return max(computing/creditShare, 1) }
