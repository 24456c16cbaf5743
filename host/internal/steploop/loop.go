// Package steploop is the one loop that joins the scheduler, the connector's session and an
// engine. serve runs it on the wall clock; replay and the simulation on a [Virtual] one.
package steploop

import (
	"context"
	"time"

	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/scheduler"
)

// Driver is an engine and the clock that it runs on.
type Driver interface {
	// Release lets go of what the requests that left the batch held in the engine.
	Release(step *kv.Step)
	// Run computes a step. It calls beside whenever something happens meanwhile.
	Run(ctx context.Context, step *kv.Step, beside func()) (tokens []kv.Token, took time.Duration, err error)
	// Sleep returns once something has happened, or at the deadline unless that is zero.
	Sleep(ctx context.Context, deadline time.Time) error
}

// Loop belongs to one goroutine.
type Loop struct {
	Scheduler *scheduler.Scheduler
	Session   *connector.Session
	Driver    Driver
	// Planning is the wall time that the scheduler took over the last Step; 0 if nothing ran.
	Planning time.Duration
}

// Step runs one step, or sleeps if there is nothing to run. It returns the requests that
// gained a token. If the engine fails, the batch goes back to the queue.
func (l *Loop) Step(ctx context.Context) (sampled []*scheduler.Request, err error) {
	l.Planning = 0
	l.Session.Pump()
	started := time.Now()
	step := l.Scheduler.Schedule()
	planning := time.Since(started)
	l.Driver.Release(step)
	l.Session.Send()
	if len(step.Work) == 0 {
		return nil, l.Driver.Sleep(ctx, l.Scheduler.NextDeadline())
	}

	tokens, took, err := l.Driver.Run(ctx, step, l.beside)
	if err != nil {
		l.Scheduler.Retract()
		return nil, err
	}
	started = time.Now()
	sampled = l.Scheduler.Complete(tokens, took)
	l.Planning = planning + time.Since(started)
	return sampled, nil
}

// beside keeps transfers going while a step runs, and looks up and loads for new requests.
func (l *Loop) beside() {
	l.Session.Pump()
	l.Scheduler.Prefetch()
	l.Session.Send()
}
