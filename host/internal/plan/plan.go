// Package plan sweeps cache sizes and eviction policies over a trace. Each point is
// a replay of the trace in miniature, through the real scheduler and the real
// offloading connector.
package plan

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/errgroup"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/kv"
	"github.com/kvhost/kvhost/host/internal/link"
	"github.com/kvhost/kvhost/host/internal/replay"
	"github.com/kvhost/kvhost/host/internal/trace"
	"github.com/kvhost/kvhost/sdk"
)

// Options says what to sweep.
type Options struct {
	// Config has the model's true sizes. No pool of those sizes is allocated.
	Config config.Config
	// InBytes is set if those sizes are a real model's. If not, the plan counts tokens.
	InBytes bool

	Source             trace.Source
	TraceName          string
	Concurrency, Limit int

	// Sizes, if there are none, follow from the trace.
	Sizes    []Size
	Policies []string

	Discovery sdk.Discovery
	Logger    hclog.Logger
	// Progress may be nil, and is called from several goroutines.
	Progress func(done, total int)
}

// ErrFault marks a replay in which something went wrong. Any other error of [Run]
// lies in the options or the trace.
var ErrFault = errors.New("a replay went wrong")

// Run reads the whole trace, and then sweeps.
func Run(ctx context.Context, o Options) (*Report, error) {
	started := time.Now()
	layout := kv.NewLayout(o.Config)
	sizes, err := o.chosenSizes(layout)
	if err != nil {
		return nil, err
	}
	w, err := readWorkload(ctx, o, layout)
	if err != nil {
		return nil, err
	}
	s := sweep{options: o, workload: w, miniature: newMiniature(o.Config, layout, w)}
	if sizes == nil {
		sizes = o.defaultSizes(layout, s.miniature.everything)
	}
	report := newReport(o, layout, w, sizes)
	if err := s.fill(ctx, report, sizes); err != nil {
		return nil, err
	}
	report.conclude()
	report.WallSeconds = time.Since(started).Seconds()
	return report, nil
}

type sweep struct {
	options   Options
	workload  *workload
	miniature miniature
}

// point is one replay. A size of 0 is one without a connector.
type point struct {
	bytes  int64
	policy string
}

// point returns the replay that stands for a size and policy. Where nothing is ever
// evicted, one stands for all.
func (s *sweep) point(bytes int64, policy string) point {
	switch {
	case bytes == 0:
		return point{}
	case bytes >= s.miniature.everything:
		return point{s.miniature.everything, "lru"}
	}
	return point{bytes, policy}
}

// fill runs the replays and works out the bounds, several at a time.
func (s *sweep) fill(ctx context.Context, report *Report, sizes []int64) error {
	results := map[point]*Hits{}
	var jobs []func(context.Context) error
	need := func(p point) *Hits {
		if results[p] == nil {
			hits := new(Hits)
			results[p], jobs = hits, append(jobs, func(ctx context.Context) error { return s.replay(ctx, p, hits) })
		}
		return results[p]
	}
	for i, bytes := range sizes {
		for _, policy := range s.options.Policies {
			report.Sizes[i].Policies[policy] = need(s.point(bytes, policy))
		}
		jobs = append(jobs, func(context.Context) error {
			report.Sizes[i].BestPossible = s.workload.ratio(s.workload.bestHits(s.miniature.blocksHeld(bytes)))
			return nil
		})
	}
	report.NoCache, report.Unlimited = need(point{}), need(s.point(s.miniature.everything, ""))

	// A replay and its connector take turns, so together they keep about one core busy.
	const mostAtOnce = 16
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(min(runtime.GOMAXPROCS(0)+1, mostAtOnce))
	var done atomic.Int64
	for _, job := range jobs {
		group.Go(func() error {
			if ctx.Err() != nil {
				return ctx.Err()
			}
			err := job(ctx)
			if s.options.Progress != nil {
				s.options.Progress(int(done.Add(1)), len(jobs))
			}
			return err
		})
	}
	return group.Wait()
}

func (s *sweep) replay(ctx context.Context, p point, hits *Hits) error {
	c := s.miniature.at(p)
	layout := kv.NewLayout(c)
	target, err := link.NewTarget(c, layout, s.options.Discovery, s.options.Logger)
	if err != nil {
		return err
	}
	run, err := replay.New(ctx, c, layout, target, replay.Options{Source: s.workload.source(), Concurrency: s.options.Concurrency, Logger: s.options.Logger})
	if err != nil {
		return err
	}
	r, err := run.Run(ctx)
	switch faults := r.Failed + r.Timeouts + r.PluginRestarts + r.LookupFailures + r.StoreFailures + r.LoadFailures; {
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil:
		return fmt.Errorf("%w: %w", ErrFault, err)
	case !r.Sound() || faults > 0:
		return fmt.Errorf("%w: it had %d wrong or leaked blocks and %d faults, so its hits would mislead", ErrFault, r.WrongKVBlocks+r.LeakedBlocks, faults)
	}
	w := s.workload
	*hits = Hits{LocalTokens: w.trueTokens(r.LocalHitTokens), ExternalTokens: w.trueTokens(r.ExternalHitTokens)}
	hits.Ratio = w.ratio(hits.LocalTokens + hits.ExternalTokens)
	return nil
}
