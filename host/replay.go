package host

import (
	"context"
	"errors"
	"io"

	"github.com/kvhost/kvhost/host/internal/replay"
	"github.com/kvhost/kvhost/host/internal/replay/trace"
)

type (
	// Report is the result of a replay. Its JSON form is what `replay --json` prints.
	Report = replay.Report
	// Progress is how far a replay has come.
	Progress = replay.Progress
)

// Workload says which requests to run, and when.
type Workload struct {
	// Trace holds Mooncake JSON Lines, gzipped or not; nil for the built-in chat
	// workload. Errors call it TraceName.
	Trace     io.Reader
	TraceName string
	// TokensPerID is how many tokens each of the trace's hash ids covers. If it is
	// 0, it is the power of two that fits the trace.
	TokensPerID int
	// Concurrency, if not 0, keeps that many requests in flight, in file order,
	// instead of following timestamps.
	Concurrency int
	// Limit, if not 0, takes only the first requests.
	Limit int
}

func (w Workload) source() trace.Source {
	if w.Trace == nil {
		return trace.Chat(1)
	}
	return trace.NewReader(w.Trace, w.TraceName, w.TokensPerID)
}

// ReplayOptions says what to replay.
type ReplayOptions struct {
	Workload
	// Live runs on the wall clock, with a paced engine and concurrent calls, as Serve does.
	Live bool
	// Progress, if set, is called a few times a second.
	Progress func(Progress)
}

// Replay runs a trace through the scheduler, the synthetic engine and the
// configured connector. If ctx ends it returns a partial report, marked
// Interrupted. With an error the report is partial, or nil if nothing ran.
func Replay(ctx context.Context, o Options, options ReplayOptions) (*Report, error) {
	layout, target, err := o.prepare()
	if err != nil {
		return nil, err
	}
	run := replay.Options{
		Config: o.Config, Layout: layout, Target: target, Live: options.Live,
		Source: options.source(), Concurrency: options.Concurrency, Limit: options.Limit,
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
