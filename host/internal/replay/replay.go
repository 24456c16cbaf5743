// Package replay runs a trace through the scheduler, the synthetic engine and a
// real connector, on a virtual clock.
package replay

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/host/internal/core/blockpool"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/scheduler"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/host/internal/engine/synthetic"
	"github.com/kvhost/kvhost/host/internal/replay/trace"
	"github.com/kvhost/kvhost/sdk"
)

// Options says what to replay.
type Options struct {
	Source trace.Source
	// Concurrency, if not 0, keeps that many requests in flight instead of
	// following timestamps. Limit, if not 0, ends the trace early.
	Concurrency, Limit int
	Progress           func(Progress)
	Logger             hclog.Logger
}

// Progress is how far a replay has come.
type Progress struct {
	// Requests have arrived, and Finished of them have ended in any way.
	Requests, Finished      int
	PromptTokens, HitTokens int64
}

// Replay is one run.
type Replay struct {
	options   Options
	config    config.Config
	layout    *kv.Layout
	pools     blockpool.Set
	ledger    *transfer.Ledger
	scheduler *scheduler.Scheduler
	engine    *synthetic.Engine
	link      *connector.Link // nil without a connector

	// midPrefill is set while more stores of the same prompt are about to follow.
	midPrefill         bool
	clock              time.Duration
	inFlight           map[*kv.Sequence]*arrival
	outputs            outputDigest
	firstTokens, steps latencies
	lastProgress       time.Time
}

// New builds a replay and starts its connector, if the configuration has one.
func New(ctx context.Context, c config.Config, layout *kv.Layout, target connector.Target, options Options) (*Replay, error) {
	memory, pools := layout.NewMemory(), blockpool.NewSet(layout)
	// The clock waits for stores, so they may hold any share of a pool.
	transfers := transfer.New(target.LedgerConfig(math.Inf(1)), layout, pools)
	r := &Replay{
		options: options, config: c, layout: layout, pools: pools, ledger: transfers,
		scheduler: scheduler.New(c, layout, pools, transfers), engine: synthetic.New(c.Model, layout, memory),
		inFlight: map[*kv.Sequence]*arrival{}, outputs: newOutputDigest(),
	}
	var err error
	if c.Connector.Enabled() {
		r.link, err = connector.Open(ctx, target.InLockstep(), transfers, memory)
	}
	return r, err
}

// Run replays the trace and stops the connector. If ctx ends or the trace has a
// bad line, it aborts what is in flight and reports on the rest.
func (r *Replay) Run(ctx context.Context) (*Report, error) {
	started := time.Now()
	feeding, stopFeeding := context.WithCancel(ctx)
	defer stopFeeding()
	feed := r.startFeed(feeding)

	var err error
	for err == nil && ctx.Err() == nil {
		r.admit(ctx, feed)
		if r.scheduler.Unfinished() == 0 && feed.peek(ctx) == nil {
			err = feed.err(ctx)
			break
		}
		err = r.step(ctx)
		// Making room in the feed here has it hash beside the coming prefill, and
		// not compete with the connector for a core during a lookup.
		if len(feed.arrivals) > 0 { // A trace from a pipe may have no next line yet.
			feed.peek(ctx)
		}
	}
	for _, a := range r.inFlight {
		r.scheduler.Abort(a.request)
	}
	r.collect()
	r.engine.Release(r.scheduler.Schedule())

	report := r.finish(ctx)
	report.Interrupted, report.WallSeconds = ctx.Err() != nil, time.Since(started).Seconds()
	return report, err
}

// admit adds the requests that are due. It keeps the queue short even when the
// trace outruns the model: a request left in the feed would only wait anyway, and
// its time to first token still counts from its timestamp.
func (r *Replay) admit(ctx context.Context, feed *feed) {
	limit := r.options.Concurrency
	if limit == 0 {
		limit = 4 * r.config.Scheduler.MaxNumSeqs
	}
	for r.scheduler.Unfinished() < limit {
		a := feed.peek(ctx)
		switch {
		case a == nil:
			return
		case r.options.Concurrency > 0:
			a.at = r.clock
		case a.at > r.clock && r.scheduler.Unfinished() > 0:
			return
		}
		feed.advance()
		r.clock = max(r.clock, a.at)
		if r.scheduler.Add(a.request); a.request.State == scheduler.Failed {
			r.scheduler.TakeEnded()
			r.ended(a)
			continue
		}
		r.inFlight[a.request.Sequence] = a
	}
}

var errStalled = errors.New("the scheduler has requests but nothing to run and nothing to wait for; this is a bug in kvhost")

// step runs one step, and the connector's work before and after it.
func (r *Replay) step(ctx context.Context) error {
	cost, loaded := r.config.Replay, r.scheduler.Counts.LoadedTokens
	started := time.Now()
	step := r.scheduler.Schedule()
	planning := time.Since(started)
	r.engine.Release(step)
	r.advance(float64(r.scheduler.Counts.LoadedTokens-loaded) * cost.LoadTokenMicros)
	if len(step.Work) == 0 && r.ledger.Idle() && r.scheduler.Unfinished() > 0 {
		return errStalled
	}
	r.sync(ctx)
	if len(step.Work) > 0 {
		r.midPrefill = midPrefill(step)
		var tokens sdk.Tokens
		for i := range step.Work {
			tokens += step.Work[i].To - step.Work[i].From
		}
		r.advance(cost.StepMicros + float64(tokens)*cost.TokenMicros)
		output := r.engine.Run(step)
		started = time.Now()
		sampled := r.scheduler.Complete(output)
		r.steps.add(planning + time.Since(started))
		for _, request := range sampled {
			if len(request.Output()) == 1 {
				r.firstTokens.add(r.clock - r.inFlight[request.Sequence].at)
			}
		}
		r.sync(ctx)
	}
	r.collect()
	return nil
}

func (r *Replay) advance(micros float64) {
	r.clock += time.Duration(micros * float64(time.Microsecond))
}

func (r *Replay) sync(ctx context.Context) {
	switch {
	case r.link == nil:
	case r.midPrefill:
		r.link.Stage(ctx)
	default:
		r.link.Sync(ctx)
	}
}

// midPrefill reports whether a step computes a part of one prompt, and only decodes besides.
func midPrefill(step *kv.Step) bool {
	prefills, unfinished := 0, false
	for i := range step.Work {
		if work := &step.Work[i]; work.To-work.From > 1 {
			prefills, unfinished = prefills+1, !work.Samples()
		}
	}
	return prefills == 1 && unfinished
}

func (r *Replay) collect() {
	for _, request := range r.scheduler.TakeEnded() {
		r.ended(r.inFlight[request.Sequence])
		delete(r.inFlight, request.Sequence)
	}
}

func (r *Replay) ended(a *arrival) {
	const failuresLogged, progressInterval = 5, 100 * time.Millisecond
	counts := &r.scheduler.Counts
	r.outputs.add(a.index, a.request)
	if a.request.State == scheduler.Failed && counts.Failed <= failuresLogged {
		r.options.Logger.Warn("a request failed", "line", a.line, "error", a.request.Err)
	}
	if r.options.Progress != nil && time.Since(r.lastProgress) >= progressInterval {
		r.lastProgress = time.Now()
		r.options.Progress(Progress{
			Requests: int(counts.Requests), Finished: int(counts.Finished + counts.Failed + counts.Aborted),
			PromptTokens: counts.PromptTokens, HitTokens: counts.LocalHitTokens + counts.ExternalHitTokens,
		})
	}
}
