// Package replay runs a trace through the scheduler, the synthetic engine and a real
// connector: on a virtual clock, or live, in the engine core that serve uses.
package replay

import (
	"context"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/scheduler"
	"github.com/kvhost/kvhost/host/internal/trace"
	"github.com/kvhost/kvhost/sdk"
)

// Options says what to replay.
type Options struct {
	Config config.Config
	Layout *kv.Layout
	// Memory, if nil, is allocated in the heap.
	Memory *kv.Memory
	Target connector.Target
	// Embedded, if set, runs the target in this process. It needs the virtual clock.
	Embedded *sdk.Plugin
	Source   trace.Source
	// Concurrency, if not 0, keeps that many requests in flight instead of
	// following timestamps. Limit, if not 0, ends the trace early.
	Concurrency, Limit int
	// Live runs on the wall clock, with a paced engine and concurrent calls.
	Live     bool
	Progress func(Progress)
	Logger   hclog.Logger
}

// mostInFlight keeps the queue short even when the trace outruns the model: a request
// left in the feed would only wait anyway, and its time to first token still counts
// from its timestamp.
func (o *Options) mostInFlight() int {
	if o.Concurrency > 0 {
		return o.Concurrency
	}
	return 4 * o.Config.Scheduler.MaxNumSeqs
}

// Progress is how far a replay has come.
type Progress struct {
	// Requests have arrived, and Finished of them have ended in any way.
	Requests, Finished      int
	PromptTokens, HitTokens int64
}

// Replay is one run.
type Replay struct {
	options Options
	tally   *tally
	runner  runner
}

// runner is a replay on one kind of clock.
type runner interface {
	// run ends when the feed and all its requests have, or ctx does.
	run(ctx context.Context, feed *feed) error
	// finish aborts what is left, stops the connector, and takes stock.
	finish(ctx context.Context) totals
}

// totals is what a runner has counted.
type totals struct {
	requests     scheduler.Counts
	connector    connector.Snapshot
	wrongBlocks  int64
	leakedBlocks sdk.Blocks
	elapsed      time.Duration
}

// New builds a replay and starts its connector, if the configuration has one.
func New(ctx context.Context, o Options) (r *Replay, err error) {
	if o.Memory == nil {
		o.Memory = o.Layout.NewMemory()
	}
	r = &Replay{options: o, tally: newTally(o)}
	if o.Live {
		r.runner, err = newLive(ctx, o, r.tally)
	} else {
		r.runner, err = newVirtual(ctx, o, r.tally)
	}
	return r, err
}

// Run replays the trace and stops the connector. If ctx ends or the trace has a
// bad line, it aborts what is in flight and reports on the rest.
func (r *Replay) Run(ctx context.Context) (*Report, error) {
	started := time.Now()
	feeding, stopFeeding := context.WithCancel(ctx)
	defer stopFeeding()
	err := r.runner.run(ctx, startFeed(feeding, r.options))
	report := r.report(r.runner.finish(ctx))
	report.Interrupted = ctx.Err() != nil
	report.WallSeconds = time.Since(started).Seconds()
	return report, err
}

// statsWait is how long a run's end waits for the connector's own figures. An
// interrupted run still gets them, if they come quickly.
func statsWait(ctx context.Context, spec sdk.Spec) time.Duration {
	if ctx.Err() != nil {
		return spec.LookupTimeout
	}
	return spec.JobTimeout
}
