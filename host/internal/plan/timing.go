package plan

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/replay"
)

// Timing is what a plan adds when it is given speeds. Its times are modelled.
type Timing struct {
	PrefillRate float64 `json:"prefill_tokens_per_second"`
	// Bandwidth is 0 for a link without a limit.
	Bandwidth float64 `json:"bandwidth_bytes_per_second"`
	Latency   float64 `json:"latency_seconds"`
	// BreakEven is the bandwidth at which loading a hit takes as long as computing it.
	BreakEven float64 `json:"break_even_bytes_per_second"`

	// Best is the smallest cache that gives nearly all the gain in time; nil if that is little.
	Best *Choice `json:"worthwhile"`
	// Bandwidths are other links to the cache that is best, or else to an unlimited one.
	Bandwidths []LinkResult `json:"bandwidths"`
}

// Times is the result of one replay at the true speeds.
type Times struct {
	TTFT replay.Latency `json:"ttft_seconds"`
	// PrefillSaved is the share of the tokens computed without a cache that no longer are.
	PrefillSaved float64 `json:"prefill_saved"`
	// EngineLoad is the engine's work over the time in which it arrives; 0 under --concurrency.
	EngineLoad float64 `json:"engine_load"`
}

// LinkResult is the result at one bandwidth.
type LinkResult struct {
	Bandwidth float64 `json:"bytes_per_second"`
	Times
}

const (
	// leastGain is the share of the time to first token that is worth having a cache for.
	leastGain = 0.1
	// nearly is how much longer than the best a time may be, for the sake of a smaller cache.
	nearly = 1.05
)

// completeSpeeds fills in what the options leave out, and says what that assumes.
func (o *Options) completeSpeeds(layout *kv.Layout) (assumptions []string, err error) {
	if !o.Speeds.given() {
		return nil, nil
	}
	if !o.InBytes {
		return nil, errors.New("times depend on the size of the KV; give --model or --bytes-per-token")
	}
	o.Speeds = o.Speeds.measured(layout.LargestChunkBytes())
	if o.Speeds.PrefillRate > 0 {
		return nil, nil
	}
	if o.Config.Replay.TokenMicros == 0 {
		return nil, errors.New("--prefill-rate: is missing, and replay.token_micros is 0; give one")
	}
	o.Speeds.PrefillRate = 1e6 / o.Config.Replay.TokenMicros
	return []string{"the prefill rate is that of replay.token_micros; give your engine's as --prefill-rate, since the verdict turns on it"}, nil
}

// time replays every result of a report again, at the true speeds and with the
// scheduler deciding between loading and computing. Then it tries other links.
func (s *sweep) time(ctx context.Context, r *Report) error {
	speeds := s.options.Speeds
	r.Timing = &Timing{
		PrefillRate: speeds.PrefillRate, Bandwidth: speeds.Bandwidth, Latency: speeds.Latency.Seconds(),
		BreakEven: math.Round(s.loadedBytesPerToken() * speeds.PrefillRate),
	}
	points := []point{{timed: true}, s.unlimited().over(speeds.Bandwidth)}
	for _, row := range r.Sizes {
		for _, policy := range r.Policies {
			points = append(points, s.point(row.Bytes, policy).over(speeds.Bandwidth))
		}
	}
	if err := s.runAll(ctx, points); err != nil {
		return err
	}
	r.NoCache.Times = s.times(point{timed: true})
	r.Unlimited.Times = s.times(s.unlimited().over(speeds.Bandwidth))
	for _, row := range r.Sizes {
		for policy, hits := range row.Policies {
			hits.Times = s.times(s.point(row.Bytes, policy).over(speeds.Bandwidth))
			row.Policies[policy] = hits
		}
	}
	r.Best = r.worthwhile()
	return s.timeLinks(ctx, r)
}

func (s *sweep) timeLinks(ctx context.Context, r *Report) error {
	cache := s.unlimited()
	if r.Best != nil {
		cache = s.point(r.Best.Bytes, r.Best.Policy)
	}
	var points []point
	for _, factor := range []float64{1.0 / 16, 1.0 / 4, 1, 4, 16} {
		points = append(points, cache.over(factor*r.BreakEven))
	}
	if err := s.runAll(ctx, points); err != nil {
		return err
	}
	for _, p := range points {
		r.Bandwidths = append(r.Bandwidths, LinkResult{p.bandwidth, *s.times(p)})
	}
	return nil
}

// loadedBytesPerToken returns what it takes to load one token of a hit. For a hybrid
// model that depends on how long hits are, so it is taken from the unlimited cache's.
func (s *sweep) loadedBytesPerToken() float64 {
	if s.scaled.bytesPerToken > 0 {
		return float64(s.scaled.bytesPerToken)
	}
	if r := s.results[s.unlimited()]; r.ExternalTokens > 0 {
		return float64(r.loadedBytes) * s.scaled.scale / float64(r.ExternalTokens)
	}
	meanPrompt := float64(s.workload.promptTokens) / float64(len(s.workload.records))
	return float64(s.scaled.fullBlockBytes)/float64(s.workload.grain) + float64(s.scaled.resumeBytes)/meanPrompt
}

func (s *sweep) times(p point) *Times {
	computed := func(p point) float64 {
		return float64(max(s.workload.promptTokens-s.results[p].LocalTokens-s.results[p].ExternalTokens, 1))
	}
	return &Times{TTFT: s.results[p].ttft, PrefillSaved: max(1-computed(p)/computed(point{timed: true}), 0), EngineLoad: s.engineLoad(computed(p))}
}

// engineLoad counts the least time that the work takes: that of its tokens, and of
// the fewest steps that hold them.
func (s *sweep) engineLoad(prefillTokens float64) float64 {
	const leastRequests = 2
	o := s.options
	if o.Concurrency > 0 || len(s.workload.records) < leastRequests {
		return 0
	}
	outputTokens := float64(s.workload.outputTokens)
	tokens := prefillTokens + outputTokens
	steps := max(tokens/float64(o.Config.Scheduler.MaxNumBatchedTokens), outputTokens/float64(o.Config.Scheduler.MaxNumSeqs))
	work := tokens/o.Speeds.PrefillRate + steps*o.Config.Replay.StepMicros/1e6
	return work / max(s.workload.span(), time.Second).Seconds()
}

func (r *Report) worthwhile() *Choice {
	var means []float64
	for _, row := range r.Sizes {
		times := row.Policies[r.quickest(row)].Times
		if times.PrefillSaved < little {
			// Waiting for lookups moves the steps' boundaries, which can gain time by chance.
			times = r.NoCache.Times
		}
		means = append(means, times.TTFT.Mean)
	}
	least := slices.Min(means)
	most := (1 - leastGain) * r.NoCache.TTFT.Mean
	if least >= most {
		return nil
	}
	row := r.Sizes[slices.IndexFunc(means, func(mean float64) bool { return mean <= min(nearly*least, most) })]
	policy := r.quickest(row)
	return &Choice{Capacity: row.Capacity, Policy: policy, Ratio: row.Policies[policy].Ratio}
}

// quickest returns a row's policy with the least mean time, or the first of several.
func (r *Report) quickest(row Row) string {
	best := r.Policies[0]
	for _, policy := range r.Policies {
		if row.Policies[policy].TTFT.Mean < row.Policies[best].TTFT.Mean {
			best = policy
		}
	}
	return best
}
