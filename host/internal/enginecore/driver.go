package enginecore

import (
	"context"
	"time"

	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/engine"
)

// driver is a core as the step loop sees it: an engine on the wall clock.
type driver struct{ *Core }

func (d driver) Release(step *kv.Step) {
	d.stepStarted = time.Now()
	d.options.Engine.Release(step)
}

// Sleep waits for a command, an event or the deadline.
func (d driver) Sleep(ctx context.Context, deadline time.Time) error {
	switch {
	case d.scheduler.Unfinished() == 0:
		d.advanced = time.Time{}
	case !deadline.IsZero():
		d.advanced = deadline // Waiting for a connector, within its time, is no stall.
	case d.advanced.IsZero():
		d.advanced = time.Now()
	}
	d.collect()
	select {
	case next := <-d.commands:
		next.run()
	case <-d.session.Events():
	case <-connector.Alarm(deadline):
	case <-ctx.Done():
	}
	return nil
}

func (d driver) Run(ctx context.Context, step *kv.Step, beside func()) (_ []kv.Token, took time.Duration, err error) {
	d.advanced = time.Now()
	d.collect()
	d.sampling = d.sampling[:0]
	for i := range step.Work {
		g := d.generations[step.Work[i].Sequence]
		d.newest = g
		d.sampling = append(d.sampling, g.nextSampling())
		if g.result.Started.IsZero() {
			g.result.Started = d.advanced
		}
	}

	var samples []engine.Sample
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		samples, err = d.options.Engine.Run(ctx, step, d.sampling)
		took = time.Since(d.stepStarted)
	}()
	d.serveUntil(ended, beside)
	if err != nil {
		return nil, 0, err
	}
	for i := range step.Work {
		g := d.generations[step.Work[i].Sequence]
		g.reach(step.Work[i].To)
		g.sample = samples[i]
	}
	d.tracker.Advance(time.Now())
	return engine.Tokens(samples), took, nil
}

// serveUntil takes commands and the connector's events while a step runs, so that a hit
// waits for one slow step at most.
func (d driver) serveUntil(ended <-chan struct{}, beside func()) {
	for {
		select {
		case <-ended:
			return
		case next := <-d.commands:
			if !next.duringStep {
				d.postponed = append(d.postponed, next)
				continue
			}
			next.run()
		case <-d.session.Events():
		case <-connector.Alarm(d.tracker.NextDeadline()):
		}
		beside()
		d.settleHandOffs()
		d.publish()
	}
}
