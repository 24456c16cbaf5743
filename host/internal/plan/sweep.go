package plan

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/errgroup"

	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/replay"
)

// little is the hit ratio that is not worth more cache: one point.
const little = 0.01

// sweep runs the replays of a plan.
type sweep struct {
	options  Options
	workload *workload
	scaled   scaledConfig
	// sizes are true bytes, ascending.
	sizes []int64

	mu      sync.Mutex
	results map[point]result
}

// result is what one replay gave.
type result struct {
	Hits
	ttft replay.Latency
	// loadedBytes are scaled ones.
	loadedBytes int64
}

// point is one replay. A size of 0 is one without a connector.
type point struct {
	bytes  int64
	policy string
	// timed is set for a replay at the true speeds, over a link of that bandwidth.
	timed     bool
	bandwidth float64
	// waits is set if a request waits for its whole load, as inside vLLM.
	waits bool
}

func (p point) over(bandwidth float64) point {
	p.timed = true
	p.bandwidth = bandwidth
	return p
}

// unlimited stands for every size that never evicts, whatever the policy.
func (s *sweep) unlimited() point { return point{bytes: s.scaled.everything, policy: "lru"} }

func (s *sweep) point(bytes int64, policy string) point {
	if bytes >= s.scaled.everything {
		return s.unlimited()
	}
	return point{bytes: bytes, policy: policy}
}

func (s *sweep) run(ctx context.Context) error {
	points := []point{s.unlimited(), {}}
	for _, bytes := range s.sizes {
		for _, policy := range s.options.Policies {
			points = append(points, s.point(bytes, policy))
		}
	}
	s.results = map[point]result{}
	return s.runAll(ctx, points)
}

// runAll replays each point that has no result yet, once.
func (s *sweep) runAll(ctx context.Context, all []point) error {
	var points []point
	for _, p := range all {
		if _, done := s.results[p]; !done && !slices.Contains(points, p) {
			points = append(points, p)
		}
	}
	most := len(s.results) + len(points)
	const mostAtOnce = 16
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(min(runtime.GOMAXPROCS(0), mostAtOnce))
	for _, p := range points {
		group.Go(func() error {
			if ctx.Err() != nil || !p.timed && s.needless(p.bytes) {
				return ctx.Err()
			}
			result, err := s.replay(ctx, p)
			if err != nil {
				return err
			}
			s.mu.Lock()
			defer s.mu.Unlock()
			s.results[p] = result
			if s.options.Progress != nil {
				s.options.Progress(len(s.results), most)
			}
			return nil
		})
	}
	return group.Wait()
}

// needless reports whether a size that nobody asked for lies between one that is
// known to be enough and the largest.
func (s *sweep) needless(bytes int64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	unlimited, known := s.results[s.unlimited()]
	if !known || len(s.options.Sizes) > 0 || bytes >= s.scaled.everything {
		return false
	}
	for p, hits := range s.results {
		if p.bytes > 0 && p.bytes < bytes && unlimited.Ratio-hits.Ratio < little {
			return true
		}
	}
	return false
}

func (s *sweep) replay(ctx context.Context, p point) (result, error) {
	c := s.scaled.at(p)
	layout := kv.NewLayout(c)
	if p.timed {
		c.Replay.LinkLatencyMicros = s.options.Speeds.Latency.Seconds() * 1e6
	}
	if p.timed && !p.waits {
		c.Scheduler.LoadPolicy = s.options.Config.Scheduler.LoadPolicy
	}
	if p.bandwidth > 0 {
		c.Replay.LoadTokenMicros = 1e6 * replay.TokenBytes(layout) * s.scaled.scale / p.bandwidth
	}
	target, err := connector.NewTarget(c, layout.LargestChunkBytes(), s.options.Discovery, s.options.Logger)
	if err != nil {
		return result{}, err
	}
	run, err := replay.New(ctx, replay.Options{
		Config: c, Layout: layout, Target: target, Embedded: s.options.Offloading,
		Source: s.workload.source(), Concurrency: s.options.Concurrency,
		// What a server would log about its link is in the verdict, at the true scale.
		Logger: hclog.NewNullLogger(),
	})
	if err != nil {
		return result{}, err
	}
	r, err := run.Run(ctx)
	faults := r.Failed + r.PluginRestarts
	// A link may be slow enough to miss deadlines, and that is part of its times.
	if !p.timed {
		faults += r.Timeouts + r.LookupFailures + r.StoreFailures + r.LoadFailures
	}
	switch {
	case ctx.Err() != nil:
		return result{}, ctx.Err()
	case err != nil:
		return result{}, fmt.Errorf("%w: %w", ErrFault, err)
	case !r.Sound() || faults > 0:
		return result{}, fmt.Errorf("%w: it had %d wrong or leaked blocks and %d faults, so its hits would mislead", ErrFault, r.WrongKVBlocks+r.LeakedBlocks, faults)
	}
	w := s.workload
	hits := Hits{LocalTokens: w.trueTokens(r.LocalHitTokens), ExternalTokens: w.trueTokens(r.ExternalHitTokens)}
	hits.Ratio = w.ratio(hits.LocalTokens + hits.ExternalTokens)
	return result{hits, r.ModelledTTFT, r.LoadedBytes}, nil
}
