// Package enginecore runs the scheduler on the wall clock, like vLLM's EngineCore. One
// goroutine owns the scheduler and the connector session; others reach it only through
// commands, and read only the Status that it publishes.
package enginecore

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/host/internal/control"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/kvcache"
	"github.com/kvhost/kvhost/host/internal/core/scheduler"
	"github.com/kvhost/kvhost/host/internal/core/speed"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/host/internal/engine"
	"github.com/kvhost/kvhost/host/internal/steploop"
)

// mostLostSteps is how often the engine may die before a request gets any further.
const mostLostSteps = 3

// ErrStopped ends whatever still needs a core that has stopped.
var ErrStopped = errors.New("the server is stopping")

// Options is what a core is made of.
type Options struct {
	Config    config.Config
	Layout    *kv.Layout
	Memory    *kv.Memory
	Target    connector.Target
	Engine    engine.Engine
	Tokenizer engine.Tokenizer
	// Instant is set for an engine that stands for no real time: the unpaced synthetic one.
	Instant bool
	// OutlastOutage starts without a connector whose store is down, unless that is required.
	OutlastOutage bool
	Events        *Events
	// Observe, if set, hears of each request that got its first token, before its client does of its end.
	Observe func(control.Request)
}

// Core serves requests. Any goroutine may call its methods, but for Run, Drain and Close.
type Core struct {
	options   Options
	cache     *kvcache.Manager
	tracker   *transfer.Tracker
	scheduler *scheduler.Scheduler
	session   *connector.Session
	speed     *speed.Engine // nil for an instant engine

	commands chan command
	// postponed commands came during a step, and run after it.
	postponed []command
	stopped   chan struct{}

	generations map[*kv.Sequence]*Generation
	handOffs    []*handOff
	sampling    []engine.Sampling
	stepStarted time.Time
	// newest is the last in the latest step.
	newest *Generation
	// advanced is when work last moved or was due to; zero while there is none.
	advanced time.Time

	warnedUnshared sync.Once
	handOffDelay   handOffDelay

	mu     sync.Mutex
	status Status
}

type command struct {
	run func()
	// duringStep is set if it touches no request that a step may have.
	duringStep bool
}

// New starts the connector, if there is one, and measures the engine if loads will race it.
func New(ctx context.Context, o Options) (*Core, error) {
	c := &Core{
		options:     o,
		cache:       kvcache.New(o.Layout),
		commands:    make(chan command, 256),
		stopped:     make(chan struct{}),
		generations: map[*kv.Sequence]*Generation{},
	}
	c.tracker = transfer.New(o.Target.TrackerConfig(len(o.Layout.Groups)), c.cache)
	c.session = connector.New(connector.Options{
		Tracker: c.tracker, Memory: o.Memory, Logger: o.Target.Env.Logger,
		Notice: o.Events.follow(c.cache, o.Target.Spec.Role),
	})
	if !o.Instant {
		c.speed = &speed.Engine{}
	}
	c.scheduler = scheduler.New(o.Config, o.Layout, c.cache, c.tracker, scheduler.Options{FixedSplits: o.Tokenizer.Describe().Rounds, Serving: true, Speed: c.speed})
	if o.Config.Connector.Enabled() {
		if err := c.startConnector(ctx); err != nil {
			return nil, err
		}
	}
	if c.scheduler.Races() {
		c.calibrate(ctx)
	}
	c.offerSnapshots()
	c.publish()
	return c, nil
}

func (c *Core) startConnector(ctx context.Context) error {
	if c.options.OutlastOutage {
		return c.session.StartOrRetry(ctx, c.options.Target)
	}
	return c.session.Start(ctx, c.options.Target)
}

// Run steps until ctx ends. Requests that are left get ErrStopped.
func (c *Core) Run(ctx context.Context) {
	defer close(c.stopped)
	loop := steploop.Loop{Scheduler: c.scheduler, Session: c.session, Driver: driver{c}}
	for ctx.Err() == nil {
		c.runCommands()
		sampled, err := loop.Step(ctx)
		if err != nil && ctx.Err() == nil {
			c.recover(err)
		}
		for _, r := range sampled {
			if c.generations[r.Sequence].sampled(c.options.Tokenizer) {
				c.scheduler.Finish(r)
			}
		}
	}
}

// runCommands runs those that have come since the last step began.
func (c *Core) runCommands() {
	for _, postponed := range c.postponed {
		postponed.run()
	}
	c.postponed = nil
	for range len(c.commands) {
		(<-c.commands).run()
	}
}

// recover follows a step that the engine lost. Its requests run again, but not for
// ever: the newest is the likeliest cause, and fails if it is stuck at one position.
func (c *Core) recover(err error) {
	suspect := c.newest
	if errors.Is(err, engine.ErrDown) {
		for _, g := range c.generations {
			c.scheduler.Fail(g.request, err)
		}
		return
	}
	c.options.Target.Env.Logger.Warn("the engine lost a step", "error", err)
	suspect.lostSteps++
	if suspect.lostSteps >= mostLostSteps {
		c.scheduler.Fail(suspect.request, engine.ErrFailed)
	}
}

// collect ends the generations of requests that have ended. The status comes first,
// so that a client who has its answer finds itself counted.
func (c *Core) collect() {
	c.publish()
	for _, r := range c.scheduler.TakeEnded() {
		g := c.generations[r.Sequence]
		g.handOff = c.startHandOff(r)
		g.end()
		delete(c.generations, r.Sequence)
	}
	c.settleHandOffs()
}

// post has a command run, unless the core stops first.
func (c *Core) post(next command) {
	select {
	case c.commands <- next:
	case <-c.stopped:
	}
}

// Drain follows Run. It aborts the requests that are left, and lets the last stores end.
func (c *Core) Drain() {
	for _, g := range c.generations {
		c.scheduler.Abort(g.request)
	}
	c.session.Drain()
	c.publish()
}

// Close drains, stops the connector, and fails if a block was wrong or has leaked.
func (c *Core) Close() error {
	c.Drain()
	if err := c.session.Close(); err != nil {
		c.options.Target.Env.Logger.Warn("the connector did not stop cleanly", "error", err)
	}
	c.publish()
	wrong := c.options.Engine.Status().WrongBlocks
	if leaked := c.cache.Held(); wrong > 0 || leaked > 0 {
		return fmt.Errorf("%d blocks were wrong and %d leaked; this is a bug in kvhost", wrong, leaked)
	}
	return nil
}
