package replay

import (
	"context"
	"time"

	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/kvcache"
	"github.com/kvhost/kvhost/host/internal/core/scheduler"
	"github.com/kvhost/kvhost/host/internal/core/speed"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/host/internal/engine/synthetic"
	"github.com/kvhost/kvhost/host/internal/steploop"
)

// epoch is where the virtual clock starts.
var epoch = time.Unix(1, 0)

// virtual is a replay on a virtual clock, which jumps from one event to the next.
type virtual struct {
	options   Options
	tally     *tally
	cache     *kvcache.Manager
	tracker   *transfer.Tracker
	scheduler *scheduler.Scheduler
	session   *connector.Session
	engine    *synthetic.Engine
	feed      *feed

	clock    time.Duration
	inFlight map[*scheduler.Request]*arrival
	// awaitedRestart is set once the present outage has been waited for in vain.
	awaitedRestart bool
}

// inline runs each copy at once.
type inline struct{}

func (inline) Start(_ transfer.Job, run func()) { run() }
func (inline) Wait()                            {}

func newVirtual(ctx context.Context, o Options, t *tally) (*virtual, error) {
	c := o.Config
	v := &virtual{
		options:  o,
		tally:    t,
		cache:    kvcache.New(o.Layout),
		engine:   synthetic.New(c.Model, o.Layout, o.Memory),
		inFlight: map[*scheduler.Request]*arrival{},
	}
	v.tracker = transfer.New(o.Target.TrackerConfig(len(o.Layout.Groups)), v.cache)
	v.scheduler = scheduler.New(c, o.Layout, v.cache, v.tracker, scheduler.Options{Speed: modelledSpeed(o)})
	v.session = connector.New(connector.Options{
		Tracker: v.tracker, Memory: o.Memory, Logger: o.Logger, Copier: inline{},
		Clock: v.Now,
		Wrap:  func(plugin *connector.Plugin) connector.Link { return v.newLink(plugin) },
	})
	if !c.Connector.Enabled() {
		return v, nil
	}
	if o.Embedded == nil {
		return v, v.session.Start(ctx, o.Target)
	}
	opened, err := openEmbedded(ctx, *o.Embedded, o.Target)
	if err != nil {
		return nil, err
	}
	v.session.Connect(v.newLink(opened))
	v.session.Pump()
	return v, nil
}

func (v *virtual) newLink(to ordered) *link {
	return newLink(to, v.options.Config.Replay, v.options.Layout, func() time.Duration { return v.clock })
}

// modelledSpeed stands in for the measuring that a server does at its start. It is
// nil if computing is modelled as free, which no load could race.
func modelledSpeed(o Options) *speed.Engine {
	if o.Config.Replay.TokenMicros == 0 {
		return nil
	}
	measured := &speed.Engine{}
	for _, step := range [][]kv.Work{{{To: 1}}, {{To: 512}}} {
		measured.Observe(step, synthetic.StepTime(o.Config.Replay, step))
	}
	return measured
}

func (v *virtual) run(ctx context.Context, feed *feed) error {
	v.feed = feed
	driver := &steploop.Virtual{Engine: v.engine, Cost: v.options.Config.Replay, World: v}
	loop := steploop.Loop{Scheduler: v.scheduler, Session: v.session, Driver: driver}
	for ctx.Err() == nil {
		v.Settle(ctx)
		if v.scheduler.Unfinished() == 0 && v.upcoming(ctx) == nil {
			return feed.err(ctx)
		}
		sampled, err := loop.Step(ctx)
		if err != nil && v.scheduler.Unfinished() > 0 {
			return err
		}
		if loop.Planning > 0 {
			v.tally.steps.add(loop.Planning)
		}
		for _, request := range sampled {
			if len(request.Output()) == 1 {
				v.tally.firstTokens.add(v.Now().Sub(request.Arrived))
			}
		}
		v.collect()
		// Making room in the feed here has it hash beside the coming prefill, and
		// not compete with the connector for a core during a lookup.
		if len(feed.arrivals) > 0 { // A trace from a pipe may have no next line yet.
			feed.peek(ctx)
		}
	}
	return nil
}

// Now implements [steploop.World].
func (v *virtual) Now() time.Time { return epoch.Add(v.clock) }

// Settle implements [steploop.World]. Stores go before the lookups of later requests.
func (v *virtual) Settle(ctx context.Context) bool {
	happened := v.settle(ctx)
	for a := v.upcoming(ctx); a != nil && a.at <= v.clock; a = v.upcoming(ctx) {
		v.feed.advance()
		a.request.Arrived = epoch.Add(a.at)
		v.inFlight[a.request] = a
		v.scheduler.Add(a.request)
		v.collect() // It may have been refused.
		happened = true
	}
	return happened
}

// Advance implements [steploop.World].
func (v *virtual) Advance(ctx context.Context, limit time.Time) bool {
	next := transfer.Earlier(v.nextEvent(), limit)
	if a := v.upcoming(ctx); a != nil {
		next = transfer.Earlier(next, epoch.Add(a.at))
	}
	if next.IsZero() {
		return false
	}
	v.clock = max(v.clock, next.Sub(epoch))
	return true
}

// upcoming returns the next arrival, if there is room for it. A pipe may take any time to
// bring it, so the stores that would travel with its lookup go first.
func (v *virtual) upcoming(ctx context.Context) *arrival {
	if v.scheduler.Unfinished() >= v.options.mostInFlight() {
		return nil
	}
	if l := v.link(); l != nil && v.feed.next == nil && len(v.feed.arrivals) == 0 {
		l.flush(nil)
	}
	a := v.feed.peek(ctx)
	if a != nil && v.options.Concurrency > 0 {
		a.at = v.clock
	}
	return a
}

// nextEvent returns when the connector's next reply or deadline is due; zero if never.
func (v *virtual) nextEvent() time.Time {
	next := v.tracker.NextDeadline()
	if l := v.link(); l != nil {
		if due, ok := l.nextDue(); ok {
			next = transfer.Earlier(next, epoch.Add(due))
		}
	}
	return next
}

func (v *virtual) link() *link {
	l, _ := v.session.Link().(*link)
	return l
}

// settle delivers the replies that are due, and reports whether anything happened.
func (v *virtual) settle(ctx context.Context) (happened bool) {
	v.session.Send()
	for {
		delivered := false
		if l := v.link(); l != nil {
			delivered = l.deliver(ctx, v.tracker.Backlogged())
		}
		if delivered {
			v.awaitRestart(ctx)
		}
		if !v.session.Pump() && !delivered && !v.session.HasEvents() {
			return happened
		}
		happened = true
	}
}

// awaitRestart stops the clock while a connector that has died is started again.
func (v *virtual) awaitRestart(ctx context.Context) {
	running := func() bool { return v.link() != nil && v.link().Err() == nil }
	if running() {
		v.awaitedRestart = false
		return
	}
	if v.awaitedRestart || v.tracker.BreakerOpen() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, v.options.Target.Spec.StartTimeout)
	defer cancel()
	for !running() && ctx.Err() == nil {
		select {
		case <-v.session.Events():
			v.session.Pump()
		case <-ctx.Done():
			v.awaitedRestart = true
		}
	}
}

func (v *virtual) collect() {
	for _, request := range v.scheduler.TakeEnded() {
		v.ended(v.inFlight[request])
		delete(v.inFlight, request)
	}
}

func (v *virtual) ended(a *arrival) {
	var output []kv.Token
	if a.request.Sequence != nil {
		output = a.request.Output()
	}
	v.tally.ended(a, output, a.request.Err, v.scheduler.Counts)
}

func (v *virtual) finish(ctx context.Context) totals {
	for _, a := range v.inFlight {
		v.scheduler.Abort(a.request)
	}
	v.collect()
	v.engine.Release(v.scheduler.Schedule())
	elapsed := v.clock

	v.tracker.AbandonLoads()
	if ctx.Err() != nil {
		v.tracker.Pause()
	}
	v.settle(ctx)
	for next := v.nextEvent(); !next.IsZero(); next = v.nextEvent() {
		v.clock = next.Sub(epoch)
		v.settle(ctx)
	}
	return totals{
		requests:     v.scheduler.Counts,
		connector:    v.close(ctx),
		wrongBlocks:  v.engine.WrongBlocks,
		leakedBlocks: v.cache.Held(),
		elapsed:      elapsed,
	}
}

func (v *virtual) close(ctx context.Context) connector.Snapshot {
	v.session.Publish()
	snapshot := v.session.Snapshot(statsWait(ctx, v.options.Target.Spec))
	if l := v.link(); l != nil && v.options.Embedded != nil {
		v.session.Disconnect(l)
		v.session.Pump()
	}
	if err := v.session.Close(); err != nil {
		v.options.Logger.Warn("the connector did not stop cleanly", "error", err)
	}
	return snapshot
}
