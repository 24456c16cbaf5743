package replay

import (
	"context"
	"errors"
	"time"

	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/kvcache"
	"github.com/kvhost/kvhost/host/internal/core/scheduler"
	"github.com/kvhost/kvhost/host/internal/core/speed"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/host/internal/engine/synthetic"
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

	clock    time.Duration
	inFlight map[*kv.Sequence]*arrival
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
		inFlight: map[*kv.Sequence]*arrival{},
	}
	v.tracker = transfer.New(o.Target.TrackerConfig(len(o.Layout.Groups)), v.cache)
	v.scheduler = scheduler.New(c, o.Layout, v.cache, v.tracker, scheduler.Options{Speed: modelledSpeed(o)})
	v.session = connector.New(connector.Options{
		Tracker: v.tracker, Memory: o.Memory, Logger: o.Logger, Copier: inline{},
		Clock: func() time.Time { return epoch.Add(v.clock) },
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
	for ctx.Err() == nil {
		v.admit(ctx, feed)
		if v.scheduler.Unfinished() == 0 && v.peek(ctx, feed) == nil {
			return feed.err(ctx)
		}
		if err := v.step(ctx, feed); err != nil {
			return err
		}
		// Making room in the feed here has it hash beside the coming prefill, and
		// not compete with the connector for a core during a lookup.
		if len(feed.arrivals) > 0 { // A trace from a pipe may have no next line yet.
			feed.peek(ctx)
		}
	}
	return nil
}

// peek returns the next arrival. A pipe may take any time to bring it, so the stores
// that would travel with its lookup go first.
func (v *virtual) peek(ctx context.Context, feed *feed) *arrival {
	if l := v.link(); l != nil && feed.next == nil && len(feed.arrivals) == 0 {
		l.flush(nil)
	}
	return feed.peek(ctx)
}

// admit adds the requests that are due, or waits for the next if there is no other.
func (v *virtual) admit(ctx context.Context, feed *feed) {
	for v.scheduler.Unfinished() < v.options.mostInFlight() {
		a := v.peek(ctx, feed)
		switch {
		case a == nil:
			return
		case v.options.Concurrency > 0:
			a.at = v.clock
		case a.at > v.clock && v.scheduler.Unfinished() > 0:
			return
		case a.at > v.clock:
			v.runUntil(ctx, a.at, func() {})
		}
		feed.advance()
		a.request.Arrived = epoch.Add(a.at)
		v.scheduler.Add(a.request)
		if a.request.State == scheduler.Failed {
			v.scheduler.TakeEnded()
			v.ended(a)
			continue
		}
		v.inFlight[a.request.Sequence] = a
	}
}

var errStalled = errors.New("the scheduler has requests but nothing to run and nothing to wait for; this is a bug in kvhost")

// step runs one step with the connector beside it, or waits for the next event.
func (v *virtual) step(ctx context.Context, feed *feed) error {
	defer v.collect()
	started := time.Now()
	step := v.scheduler.Schedule()
	planning := time.Since(started)
	v.engine.Release(step)
	v.session.Send()
	if len(step.Work) == 0 {
		return v.wait(ctx, feed)
	}

	took := synthetic.StepTime(v.options.Config.Replay, step.Work)
	output := v.engine.Run(step)
	v.runUntil(ctx, v.clock+took, v.scheduler.Prefetch)
	started = time.Now()
	sampled := v.scheduler.Complete(output, took)
	v.tally.steps.add(planning + time.Since(started))
	for _, request := range sampled {
		if len(request.Output()) == 1 {
			v.tally.firstTokens.add(v.clock - v.inFlight[request.Sequence].at)
		}
	}
	v.settle(ctx)
	return nil
}

// wait moves the clock to the next thing that could give the scheduler work.
func (v *virtual) wait(ctx context.Context, feed *feed) error {
	if v.settle(ctx) || v.scheduler.Unfinished() == 0 {
		return nil
	}
	next := transfer.Earlier(v.nextEvent(), v.scheduler.NextDeadline())
	if v.options.Concurrency == 0 && v.scheduler.Unfinished() < v.options.mostInFlight() {
		if a := v.peek(ctx, feed); a != nil {
			next = transfer.Earlier(next, epoch.Add(a.at))
		}
	}
	if next.IsZero() {
		return errStalled
	}
	v.clock = max(v.clock, next.Sub(epoch))
	v.settle(ctx)
	return nil
}

// runUntil takes the connector's events in order of time, and calls react after each.
func (v *virtual) runUntil(ctx context.Context, end time.Duration, react func()) {
	for {
		for v.settle(ctx) {
			react()
		}
		next := v.nextEvent()
		if v.clock >= end || ctx.Err() != nil {
			return
		}
		if next.IsZero() || next.Sub(epoch) > end {
			v.clock = end
		} else {
			v.clock = next.Sub(epoch)
		}
	}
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

// settle does all that takes no virtual time, and reports whether anything happened.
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
		v.ended(v.inFlight[request.Sequence])
		delete(v.inFlight, request.Sequence)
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
