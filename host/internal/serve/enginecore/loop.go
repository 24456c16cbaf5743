// Package enginecore runs the scheduler on the wall clock. One goroutine owns the
// scheduler, the ledger and the link; others reach it only through commands, which
// run between steps, and read only the Status that it publishes.
package enginecore

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/host/internal/core/blockpool"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/scheduler"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/host/internal/engine"
	"github.com/kvhost/kvhost/sdk/client"
)

// storeShare is the part of a pool that stores may hold while they wait for slots.
const storeShare = 0.25

// mostLostSteps is how often the engine may die before a request gets any further.
const mostLostSteps = 3

// ErrStopped ends whatever still needs a loop that has stopped.
var ErrStopped = errors.New("the server is stopping")

// Options is what a loop is made of.
type Options struct {
	Config    config.Config
	Layout    *kv.Layout
	Memory    *kv.Memory
	Target    connector.Target
	Engine    engine.Engine
	Tokenizer engine.Tokenizer
}

// Loop serves requests. Any goroutine may call its methods, but for Run and Close.
type Loop struct {
	options   Options
	pools     blockpool.Set
	ledger    *transfer.Ledger
	scheduler *scheduler.Scheduler
	link      *connector.Link // nil without a connector

	commands  chan func()
	stopped   chan struct{}
	resetting chan struct{} // holds a token during a reset

	generations map[*kv.Sequence]*Generation
	sampling    []engine.Sampling
	// quiet, if set, is closed once the ledger is idle.
	quiet chan struct{}
	// advanced is when work last moved or was due to; zero while there is none.
	advanced time.Time

	mu     sync.Mutex
	status Status
}

// New starts the connector, if there is one. observe is [connector.Link.Observe].
func New(ctx context.Context, o Options, observe func(client.Op, time.Duration, client.Reply)) (*Loop, error) {
	pools := blockpool.NewSet(o.Layout)
	transfers := transfer.New(o.Target.LedgerConfig(storeShare), o.Layout, pools)
	l := &Loop{
		options: o, pools: pools, ledger: transfers, scheduler: scheduler.New(o.Config, o.Layout, pools, transfers),
		commands: make(chan func(), 256), stopped: make(chan struct{}), resetting: make(chan struct{}, 1),
		generations: map[*kv.Sequence]*Generation{},
	}
	l.scheduler.FixedSplits = o.Tokenizer.Describe().Rounds
	if o.Config.Connector.Enabled() {
		var err error
		if l.link, err = connector.Open(ctx, o.Target, transfers, o.Memory); err != nil {
			return nil, err
		}
		l.link.Observe = observe
	}
	l.publish()
	return l, nil
}

// Run steps until ctx ends. Requests that are left get ErrStopped.
func (l *Loop) Run(ctx context.Context) {
	defer close(l.stopped)
	for ctx.Err() == nil {
		step := l.plan()
		if len(step.Work) == 0 {
			l.sleep(ctx)
		} else if err := l.compute(ctx, step); err != nil && ctx.Err() == nil {
			l.recover(step, err)
		}
	}
}

// plan takes in all that has happened, and schedules a step.
func (l *Loop) plan() *kv.Step {
	for range len(l.commands) {
		(<-l.commands)()
	}
	if l.link != nil {
		l.link.Pump()
	}
	step := l.scheduler.Schedule()
	l.options.Engine.Release(step)
	if l.link != nil {
		l.link.Send()
	}
	if l.quiet != nil && l.ledger.Idle() {
		close(l.quiet)
		l.quiet = nil
	}
	switch deadline, awaited := l.ledger.NextDeadline(); {
	case l.scheduler.Unfinished() == 0:
		l.advanced = time.Time{}
	case len(step.Work) == 0 && awaited:
		l.advanced = deadline // Waiting for a connector, within its time, is no stall.
	case len(step.Work) > 0 || l.advanced.IsZero():
		l.advanced = time.Now()
	}
	l.collect()
	return step
}

func (l *Loop) compute(ctx context.Context, step *kv.Step) error {
	l.sampling = l.sampling[:0]
	for i := range step.Work {
		g := l.generations[step.Work[i].Sequence]
		if l.sampling = append(l.sampling, g.sampling); g.result.Started.IsZero() {
			g.result.Started = l.advanced
		}
	}
	tokens, err := l.options.Engine.Run(ctx, step, l.sampling)
	if err != nil {
		return err
	}
	for i := range step.Work {
		l.generations[step.Work[i].Sequence].reach(step.Work[i].To)
	}
	for _, r := range l.scheduler.Complete(tokens) {
		if l.generations[r.Sequence].sampled(l.options.Tokenizer) {
			l.scheduler.Finish(r)
		}
	}
	return nil
}

// recover follows a step that the engine lost. Its requests run again, but not for
// ever: the newest is the likeliest cause, and fails if it is stuck at one position.
func (l *Loop) recover(step *kv.Step, err error) {
	suspect := l.generations[step.Work[len(step.Work)-1].Sequence]
	l.scheduler.Retract()
	if errors.Is(err, engine.ErrDown) {
		for _, g := range l.generations {
			l.scheduler.Fail(g.request, err)
		}
		return
	}
	l.options.Target.Env.Logger.Warn("the engine lost a step", "error", err)
	if suspect.lostSteps++; suspect.lostSteps >= mostLostSteps {
		l.scheduler.Fail(suspect.request, engine.ErrFailed)
	}
}

// collect ends the generations of requests that have ended. The status comes first,
// so that a client who has its answer finds itself counted.
func (l *Loop) collect() {
	l.publish()
	for _, r := range l.scheduler.TakeEnded() {
		l.generations[r.Sequence].end()
		delete(l.generations, r.Sequence)
	}
}

// sleep waits for a command, an event or a deadline.
func (l *Loop) sleep(ctx context.Context) {
	var events <-chan struct{}
	var due <-chan time.Time
	if l.link != nil {
		events = l.link.Events()
	}
	if deadline, ok := l.ledger.NextDeadline(); ok {
		due = time.After(time.Until(deadline))
	}
	select {
	case command := <-l.commands:
		command()
	case <-events:
	case <-due:
	case <-ctx.Done():
	}
}

// post has a command run between steps, unless the loop stops first.
func (l *Loop) post(command func()) {
	select {
	case l.commands <- command:
	case <-l.stopped:
	}
}

// Close follows Run. It lets the last stores end, stops the connector, and fails
// if a block was wrong or has leaked.
func (l *Loop) Close() error {
	for _, g := range l.generations {
		l.scheduler.Abort(g.request)
	}
	if l.link != nil {
		ctx, cancel := context.WithTimeout(context.Background(), l.options.Target.Spec.StopTimeout)
		defer cancel()
		for l.link.Pump(); !l.ledger.Idle() && ctx.Err() == nil; l.link.Pump() {
			l.link.Wait(ctx)
		}
		if err := l.link.Close(); err != nil {
			l.options.Target.Env.Logger.Warn("the connector did not stop cleanly", "error", err)
		}
	}
	if wrong, leaked := l.options.Engine.Status().WrongBlocks, l.pools.Held(); wrong > 0 || leaked > 0 {
		return fmt.Errorf("%d blocks were wrong and %d leaked; this is a bug in kvhost", wrong, leaked)
	}
	return nil
}
