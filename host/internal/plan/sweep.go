package plan

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"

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
	results map[point]Hits
}

// point is one replay. A size of 0 is one without a connector.
type point struct {
	bytes  int64
	policy string
}

// unlimited stands for every size that never evicts, whatever the policy.
func (s *sweep) unlimited() point { return point{s.scaled.everything, "lru"} }

func (s *sweep) point(bytes int64, policy string) point {
	if bytes >= s.scaled.everything {
		return s.unlimited()
	}
	return point{bytes, policy}
}

func (s *sweep) run(ctx context.Context) error {
	points := []point{s.unlimited(), {}}
	for _, bytes := range s.sizes {
		for _, policy := range s.options.Policies {
			if p := s.point(bytes, policy); !slices.Contains(points, p) {
				points = append(points, p)
			}
		}
	}
	const mostAtOnce = 16
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(min(runtime.GOMAXPROCS(0), mostAtOnce))
	s.results = map[point]Hits{}
	for _, p := range points {
		group.Go(func() error {
			if ctx.Err() != nil || s.needless(p.bytes) {
				return ctx.Err()
			}
			hits, err := s.replay(ctx, p)
			if err != nil {
				return err
			}
			s.mu.Lock()
			defer s.mu.Unlock()
			if s.results[p] = hits; s.options.Progress != nil {
				s.options.Progress(len(s.results), len(points))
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

func (s *sweep) replay(ctx context.Context, p point) (Hits, error) {
	c := s.scaled.at(p)
	layout := kv.NewLayout(c)
	target, err := connector.NewTarget(c, layout.LargestChunkBytes(), s.options.Discovery, s.options.Logger)
	if err != nil {
		return Hits{}, err
	}
	run, err := replay.New(ctx, replay.Options{
		Config: c, Layout: layout, Target: target, Embedded: s.options.Offloading,
		Source: s.workload.source(), Concurrency: s.options.Concurrency, Logger: s.options.Logger,
	})
	if err != nil {
		return Hits{}, err
	}
	r, err := run.Run(ctx)
	switch faults := r.Failed + r.Timeouts + r.PluginRestarts + r.LookupFailures + r.StoreFailures + r.LoadFailures; {
	case ctx.Err() != nil:
		return Hits{}, ctx.Err()
	case err != nil:
		return Hits{}, fmt.Errorf("%w: %w", ErrFault, err)
	case !r.Sound() || faults > 0:
		return Hits{}, fmt.Errorf("%w: it had %d wrong or leaked blocks and %d faults, so its hits would mislead", ErrFault, r.WrongKVBlocks+r.LeakedBlocks, faults)
	}
	w := s.workload
	hits := Hits{LocalTokens: w.trueTokens(r.LocalHitTokens), ExternalTokens: w.trueTokens(r.ExternalHitTokens)}
	hits.Ratio = w.ratio(hits.LocalTokens + hits.ExternalTokens)
	return hits, nil
}
