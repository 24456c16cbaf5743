package host

import (
	"context"
	"errors"

	"github.com/kvhost/kvhost/host/internal/replay"
	"github.com/kvhost/kvhost/host/internal/trace"
)

type (
	// Report is the result of a replay. Its JSON form is what `replay --json` prints.
	Report = replay.Report
	// Progress is how far a replay has come.
	Progress = replay.Progress
)

// ReplayOptions says what to replay.
type ReplayOptions struct {
	Workload
	// Live runs on the wall clock, with a paced engine and concurrent calls, as Serve does.
	Live bool
	// Destructive replays into the configured namespace, and whatever that evicts.
	Destructive bool
	// Progress, if set, is called a few times a second.
	Progress func(Progress)
}

// Replay runs a trace through the scheduler, the synthetic engine and the
// configured connector. If ctx ends it returns a partial report, marked
// Interrupted. With an error the report is partial, or nil if nothing ran.
func Replay(ctx context.Context, o Options, options ReplayOptions) (*Report, error) {
	if o.Config.Model.Path != "" {
		return nil, inputError{errors.New("model.path: a replay runs the synthetic engine, not a model; " +
			"remove it, with --set model.path=, and give the file as --tokenizer if the trace is text")}
	}
	if !options.Destructive {
		o.Config.Cache.Namespace = replayNamespace(o.Config.Cache.Namespace)
	}
	layout, target, err := o.prepare()
	if err != nil {
		return nil, err
	}
	source, done, err := options.open(ctx, o, trace.Options{Assume: func(assumption string) { o.logger().Warn("assumed: " + assumption) }})
	if err != nil {
		return nil, err
	}
	defer done()
	if !options.Destructive {
		source = harmless(source, o.Config.Cache, layout, &target)
	}
	memory, unmap, err := mapPools(layout)
	if err != nil {
		return nil, err
	}
	defer unmap()
	run := replay.Options{
		Config: o.Config, Layout: layout, Memory: memory, Target: target, Live: options.Live,
		Source: source, Concurrency: options.Concurrency, Limit: options.Limit,
		Progress: options.Progress, Logger: target.Env.Logger,
	}
	r, err := replay.New(ctx, run)
	if err != nil {
		return nil, startError(ctx, err)
	}
	report, err := r.Run(ctx)
	if _, bad := errors.AsType[*trace.Error](err); bad {
		err = inputError{err}
	}
	return report, err
}
