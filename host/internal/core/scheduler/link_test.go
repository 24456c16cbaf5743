package scheduler_test

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/scheduler"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/host/internal/steploop"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// link says how long a world's connector takes.
type link struct {
	// latency is added to each load, and lookupLatency to each lookup.
	latency, lookupLatency time.Duration
	// perToken is a token's time on the link, which loads share: evenly, or in turn if queues is set.
	perToken time.Duration
	queues   bool
	// perStoredToken is the same for stores, which have a link of their own.
	perStoredToken time.Duration
	// perKey is a key's time in a lookup. Lookups take turns.
	perKey time.Duration
	// slowSource, if set, is the only source that all this applies to.
	slowSource string
	// hangs and faults, if set, are asked about each call.
	hangs  func(*call) bool
	faults func(*call) func(int) fault
	// crashes makes a load end the process, which is back a moment later.
	crashes bool
}

// timed runs a world in the step loop of serve and replay, with the engine and the link side by side.
type timed struct {
	*world
	link
	known      map[*call]bool
	firstToken map[*scheduler.Request]time.Duration
	restartAt  time.Time
	// handOff is the part of the requests that serve adds.
	handOff scheduler.HandOff
	// arrivals are yet to come, in order of time.
	arrivals []arrival
	start    time.Time
	clock    *steploop.Virtual
	loop     steploop.Loop
}

// arrival is a request that comes some time after the start.
type arrival struct {
	at      time.Duration
	prompt  []kv.Token
	output  sdk.Tokens
	handOff scheduler.HandOff
}

func newTimed(w *world, l link) *timed {
	t := &timed{world: w, link: l, known: map[*call]bool{}, firstToken: map[*scheduler.Request]time.Duration{}}
	t.clock = &steploop.Virtual{Engine: w.engine, Cost: w.config.Replay, World: t}
	t.loop = steploop.Loop{Scheduler: w.scheduler, Session: w.session, Driver: t.clock}
	return t
}

// serve adds a request, runs until it has ended, and returns it with its time to first token.
func (t *timed) serve(prompt []kv.Token) (*scheduler.Request, time.Duration, error) {
	r := t.addAs(t.handOff, prompt, 1, kv.Scope{})
	err := t.runWhile(func() bool { return r.State < scheduler.Finished })
	return r, t.firstToken[r], err
}

func (t *timed) runWhile(condition func() bool) error {
	for range 100_000 {
		if !condition() {
			return t.audit()
		}
		sampled, err := t.loop.Step(context.Background())
		if err != nil && condition() {
			return err
		}
		for _, r := range sampled {
			if len(r.Output()) == 1 {
				t.firstToken[r] = t.now.Sub(r.Arrived)
			}
		}
		t.Settle(context.Background())
	}
	return fmt.Errorf("%d requests never end", t.scheduler.Unfinished())
}

// pass lets time go by with the engine busy, or with nothing to do.
func (t *timed) pass(d time.Duration) { t.clock.Pass(context.Background(), d, t.scheduler.Prefetch) }

// drain lets all requests and the connector finish, and checks the end.
func (t *timed) drain() error {
	if err := t.runWhile(func() bool { return len(t.arrivals)+t.scheduler.Unfinished() > 0 || !t.tracker.Idle() }); err != nil {
		return err
	}
	return t.auditEnd()
}

const cancelGrace = 2 * time.Second

func (t *timed) Now() time.Time { return t.now }

func (t *timed) Settle(context.Context) (happened bool) {
	for ; len(t.arrivals) > 0 && !t.now.Before(t.start.Add(t.arrivals[0].at)); t.arrivals = t.arrivals[1:] {
		a := t.arrivals[0]
		t.addAs(a.handOff, a.prompt, a.output, kv.Scope{}).Arrived = t.now
		happened = true
	}
	for {
		if t.process == nil && t.config.Connector.Enabled() && !t.now.Before(t.restartAt) {
			t.up()
			happened = true
		}
		acted := t.session.Pump() || len(t.copies) > 0
		t.Wait()
		for _, c := range slices.Clone(t.calls()) {
			if t.process != nil && t.end(c) {
				acted = true
			}
		}
		if !acted {
			return happened
		}
		happened = true
	}
}

// end ends a call whose time has come.
func (t *timed) end(c *call) bool {
	if !t.known[c] {
		t.known[c] = true
		c.hangs = t.hangs != nil && t.hangs(c)
		c.left = t.work(c)
	}
	cancelled := !c.cancelled.IsZero()
	switch {
	case t.crashes && c.Op == client.OpLoad, c.hangs && cancelled && !t.now.Before(c.cancelled.Add(cancelGrace)):
		t.crash()
		t.restartAt = t.now.Add(20 * time.Millisecond)
	case c.hangs:
		return false
	case cancelled:
		t.process.reply(c, func(int) fault { return errs })
	case c.left > 0 || t.now.Before(t.starts(c)):
		return false
	case t.faults != nil:
		t.process.reply(c, t.faults(c))
	default:
		t.process.reply(c, honestly)
	}
	delete(t.known, c)
	return true
}

func (t *timed) isSlow(c *call) bool {
	return c.Op == client.OpLoad && (t.slowSource == "" || t.sources[c.Chunks[0].Key] == t.slowSource)
}

// work returns the nanoseconds that a call needs with the link to itself.
func (t *timed) work(c *call) float64 {
	switch {
	case c.Op == client.OpLookup:
		return float64(t.perKey) * float64(len(c.Chunks))
	case c.Op == client.OpStore:
		return float64(t.perStoredToken) * float64(len(c.Chunks)) * float64(t.layout.ChunkTokens)
	case t.isSlow(c):
		return float64(t.perToken) * float64(len(c.Chunks)) * float64(t.layout.ChunkTokens)
	}
	return 0
}

// starts returns when a call's latency is over.
func (t *timed) starts(c *call) time.Time {
	switch {
	case c.Op == client.OpLookup:
		return c.sent.Add(t.lookupLatency)
	case t.isSlow(c):
		return c.sent.Add(t.latency)
	}
	return c.sent
}

// sharing returns the calls of one kind that are using the link.
func (t *timed) sharing(op client.Op) []*call {
	var calls []*call
	for _, c := range t.calls() {
		if c.Op == op && !c.hangs && c.left > 0 && !t.now.Before(t.starts(c)) {
			calls = append(calls, c)
		}
	}
	if len(calls) > 1 && (t.queues || op == client.OpLookup) {
		return calls[:1]
	}
	return calls
}

func (t *timed) nextEvent() time.Time {
	next := t.tracker.NextDeadline()
	if len(t.arrivals) > 0 {
		next = transfer.Earlier(next, t.start.Add(t.arrivals[0].at))
	}
	if t.process == nil && t.config.Connector.Enabled() {
		next = transfer.Earlier(next, t.restartAt)
	}
	for _, c := range t.calls() {
		if c.hangs && !c.cancelled.IsZero() {
			next = transfer.Earlier(next, c.cancelled.Add(cancelGrace))
		} else if t.starts(c).After(t.now) {
			next = transfer.Earlier(next, t.starts(c))
		}
	}
	for _, op := range []client.Op{client.OpLookup, client.OpLoad, client.OpStore} {
		calls := t.sharing(op)
		for _, c := range calls {
			next = transfer.Earlier(next, t.now.Add(time.Duration(math.Ceil(c.left*float64(len(calls))))))
		}
	}
	return next
}

func (t *timed) Advance(_ context.Context, limit time.Time) bool {
	next := transfer.Earlier(t.nextEvent(), limit)
	if !next.After(t.now) {
		return !next.IsZero()
	}
	for _, op := range []client.Op{client.OpLookup, client.OpLoad, client.OpStore} {
		calls := t.sharing(op)
		for _, c := range calls {
			c.left -= float64(next.Sub(t.now)) / float64(len(calls))
		}
	}
	t.now = next
	return true
}

// distinctPrompt shares no token with that of another name.
func distinctPrompt(name int, tokens sdk.Tokens) []kv.Token {
	return slices.Repeat([]kv.Token{kv.Token(name + 10)}, int(tokens))
}
