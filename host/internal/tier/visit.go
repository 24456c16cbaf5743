package tier

import (
	"time"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/race"
	"github.com/kvhost/kvhost/sdk"
)

// How long does a request wait inside an engine?
//
// An engine waits for whatever it is told is a hit, so there is no race. But each request
// has the same [race.Account] as under our own scheduler. It is charged while one of the
// request's lookups or loads is open here, and it grows as a load's leading chunks come.
//
// The tier keeps the account and tells the engine each credit. The engine's side ends a
// wait when the credit does, so a frozen kvhost costs no more than a hung store. And since
// the engine looks only between two steps, whatever comes during a step is in time.
//
// A hit also takes three of the engine's rounds of scheduling, however quick the store:
// one for the lookup, one for the load and one for the copy to the GPU. They are not
// charged, so the first token comes within 1.1 C and those rounds.

// visit is one request of the engine's, from its arrival until it finishes.
type visit struct {
	chain   uint64
	arrived time.Time
	// local is how much of the prompt the engine has without its rows.
	prompt, local sdk.Tokens
	// round is how long the engine's rounds of scheduling took when it last asked.
	round   time.Duration
	handOff handOff

	// hit is all that it had when it first started.
	hit     sdk.Tokens
	started bool

	account race.Account
	opened  bool
	// openCalls counts the lookups and loads that it waits for. The account has been
	// charged for them up to since.
	openCalls int
	since     time.Time

	// stake, if not 0, is the forecast that its next load may keep to. See offer.go.
	stake time.Duration
	// reserved counts the rows that its hit needs, until the engine has taken that.
	reserved int
	// offered is where the longest hit ends that the connector had.
	offered sdk.Tokens
	// loaded counts the tokens that loads have made usable, which end at usable.
	loaded, usable sdk.Tokens
	// shortfall says why less was loaded than the connector had, if so.
	shortfall shortfall
}

type shortfall uint8

const (
	noShortfall shortfall = iota
	tooSlow
	tooFewRows
)

func (t *Tier) arrive(r request) {
	t.visits[r.Chain] = &visit{chain: r.Chain, arrived: t.tracker.Now(), prompt: r.Tokens, handOff: r.HandOff}
}

// start follows the engine's taking of a request's hit. If it is preempted, it starts afresh.
func (t *Tier) start(r request) {
	if v := t.visits[r.Chain]; v != nil {
		if !v.started {
			v.hit, v.started = r.Tokens, true
		}
		t.countDecoder(v, r.Tokens)
		t.reserve(v, 0)
		v.opened = false
	}
}

func (t *Tier) finish(r request) {
	if v := t.visits[r.Chain]; v != nil {
		v.handOff.finished = true
		t.countPrefiller(v)
		t.reserve(v, 0)
		t.writeReceipt(v, r)
		delete(t.visits, r.Chain)
	}
}

// overdue follows the end of a request's credit. The engine ends its calls next.
func (t *Tier) overdue(r request) {
	v := t.visits[r.Chain]
	if v == nil {
		return
	}
	v.shortfall = tooSlow
	t.untold[v.chain] = v // The engine takes silence for a frozen kvhost.
	for _, j := range t.jobs {
		if j.visit == v && j.load != nil && !j.load.Done() {
			t.overtaken += int64(max(j.places[len(j.places)-1].end-max(v.usable, hitStart(j.places, v.local)), 0))
		}
	}
}

func (t *Tier) reserve(v *visit, rows int) {
	t.reserved += rows - v.reserved
	v.reserved = rows
}

// newAccount returns the account for computing the tokens [from, to), with nobody ahead.
func (t *Tier) newAccount(from, to sdk.Tokens) race.Account {
	if !t.weighs {
		return race.Account{Grace: t.tracker.JobTimeout()}
	}
	return race.Open(&t.speed, from, to)
}

// openAccount runs when the engine first asks about a request, and after a preemption.
func (t *Tier) openAccount(v *visit) {
	account := t.newAccount(v.local, v.prompt)
	if t.weighs {
		account.Cold += t.queueTime(v, account.Cold)
		account.Grace += t.handOffGrace(v)
	}
	// What it has waited and saved stays on record, but buys nothing now.
	account.Saved, account.Waited = v.account.Saved, v.account.Waited
	account.Grace += v.account.Waited - v.account.Saved
	v.account = account
	v.opened = true
	v.usable = 0
}

// queueTime is the part of C that a request spends behind others: its time in the queue,
// and what those that wait ahead of it would take with no connector. None of them counts
// for more than its own time, so a short request never gets the credit of a long one.
func (t *Tier) queueTime(v *visit, own time.Duration) time.Duration {
	if !v.since.IsZero() {
		return 0 // It has run since it arrived.
	}
	queued := t.tracker.Now().Sub(v.arrived)
	for _, other := range t.visits {
		if other.opened && other.chain < v.chain {
			queued += min(t.speed.Time(other.local, other.prompt), own)
		}
	}
	return queued
}

// addCalls follows the start or the end of a call that a request waits for.
func (t *Tier) addCalls(v *visit, calls int) {
	v.account = t.accountNow(v)
	v.since = t.tracker.Now()
	v.openCalls += calls
	t.untold[v.chain] = v
}

// accountNow returns a request's account with the wait that is under way.
func (t *Tier) accountNow(v *visit) race.Account {
	account := v.account
	if v.openCalls > 0 {
		account.Waited += t.tracker.Now().Sub(v.since)
	}
	return account
}

// mayWait reports whether a request should wait for something that takes so long. Whatever
// comes within the engine's next round costs it nothing more.
func (t *Tier) mayWait(v *visit, next time.Duration) bool {
	account := t.accountNow(v)
	account.Grace += v.round
	return race.Decide(account, race.Outlook{Next: next}).Action != race.Compute
}

// earn credits the tokens [from, to), which a load has made usable.
func (t *Tier) earn(v *visit, from, to sdk.Tokens) {
	if from = max(from, v.usable); to > from {
		v.loaded += to - from
		v.usable = to
		v.account.Saved += t.speed.Time(from, to)
		t.untold[v.chain] = v
	}
}

// takeCredits returns those that have changed.
func (t *Tier) takeCredits() []credit {
	var credits []credit
	for chain, v := range t.untold {
		credits = append(credits, credit{Chain: chain, Seconds: v.account.Credit().Seconds()})
	}
	clear(t.untold)
	return credits
}

// creditRule is for a call that has not been told its own credit. A token of a short
// context is the quickest, so the rule never gives more than the account would.
func (t *Tier) creditRule() creditRule {
	const tokens = 256
	fixed := t.newAccount(0, 0).Credit()
	if t.weighs && t.assumedRate > 0 {
		share := race.Account{Cold: time.Second}.Credit().Seconds()
		return creditRule{Seconds: fixed.Seconds(), PerToken: share / t.assumedRate, EarnedPerToken: 1 / t.assumedRate}
	}
	rule := creditRule{Seconds: fixed.Seconds(), PerToken: (t.newAccount(0, tokens).Credit() - fixed).Seconds() / tokens}
	rule.EarnedPerToken = t.speed.Time(0, tokens).Seconds() / tokens
	return rule
}

// leastFirstPrefill keeps the few tokens that follow a hit from being the first measure.
// Their step is mostly its fixed cost, which would make waiting look cheap.
const leastFirstPrefill = 256

func (t *Tier) observeStep(r request) {
	work := make([]kv.Work, len(r.Prefills))
	var tokens sdk.Tokens
	for i, span := range r.Prefills {
		work[i] = kv.Work{From: span[0], To: span[1]}
		tokens += span[1] - span[0]
	}
	wasMeasured := t.speed.Measured()
	if wasMeasured || tokens == 0 || tokens >= leastFirstPrefill {
		t.speed.Observe(work, duration(r.Seconds))
	}
	// The status has the rule for credits.
	t.pinged = t.pinged || t.speed.Measured() != wasMeasured
}

func duration(seconds float64) time.Duration { return time.Duration(seconds * float64(time.Second)) }
