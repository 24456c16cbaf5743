package plan

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/kvhost/kvhost/config"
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

	// Best is the smallest cache that gives nearly all the gain in time; nil if that is
	// little, or if no cache lets the engine keep up.
	Best *Choice `json:"worthwhile"`
	// Bandwidths are links, the given one among them, to the cache that is best, or else to an unlimited one.
	Bandwidths []LinkResult `json:"bandwidths"`
	// InsideVLLM is the result of the best cache where a load cannot race the engine; nil if it gains little there.
	InsideVLLM *Times `json:"inside_vllm"`
}

// Times is the result of one replay at the true speeds.
type Times struct {
	TTFT replay.Latency `json:"ttft_seconds"`
	// PrefillSaved is the share of the tokens computed without a cache that no longer are.
	PrefillSaved float64 `json:"prefill_saved"`
	// EngineLoad is the engine's work over the time in which it arrives; 0 under --concurrency.
	EngineLoad float64 `json:"engine_load"`
	// Overloaded is set if the times are those of a queue that does not drain. No verdict rests on them.
	Overloaded bool `json:"overloaded"`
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
	// A mean time past both of these is that of a queue that does not drain: so many times
	// the cold prefill of a mean prompt, and longer than a burst of arrivals takes to clear.
	mostPrefillsWaited = 4
	longestBurst       = 10 * time.Second
)

// prefillRate returns the rate that the user gave, or 0. A verdict turns on it, so it has no default.
func (o *Options) prefillRate() float64 {
	micros := o.Config.Replay.TokenMicros
	if o.Speeds.PrefillRate == 0 && micros > 0 && micros != config.Default().Replay.TokenMicros {
		return 1e6 / micros
	}
	return o.Speeds.PrefillRate
}

// completeSpeeds fills in what the flags leave to a benchmark or the configuration.
func (o *Options) completeSpeeds(layout *kv.Layout) error {
	if !o.Speeds.given() {
		return nil
	}
	if !o.InBytes {
		return errors.New("times depend on the size of the KV; give --model or --bytes-per-token")
	}
	o.Speeds = o.Speeds.measured(layout.LargestChunkBytes())
	o.Speeds.PrefillRate = o.prefillRate()
	return nil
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
	if err := s.timeLinks(ctx, r); err != nil {
		return err
	}
	return s.timeInsideVLLM(ctx, r)
}

// timeInsideVLLM replays the best cache without the race. vLLM waits for a whole
// load if that is quicker than computing, and otherwise computes.
func (s *sweep) timeInsideVLLM(ctx context.Context, r *Report) error {
	if r.Best == nil || r.belowBreakEven() {
		return nil
	}
	p := s.point(r.Best.Bytes, r.Best.Policy).over(r.Bandwidth)
	p.waits = true
	if err := s.runAll(ctx, []point{p}); err != nil {
		return err
	}
	if times := s.times(p); r.pays(times) {
		r.InsideVLLM = times
	}
	return nil
}

func (t *Timing) belowBreakEven() bool { return t.Bandwidth > 0 && t.Bandwidth <= t.BreakEven }

func (s *sweep) timeLinks(ctx context.Context, r *Report) error {
	cache := s.unlimited()
	if r.Best != nil {
		cache = s.point(r.Best.Bytes, r.Best.Policy)
	}
	var points []point
	if r.Bandwidth > 0 {
		points = append(points, cache.over(r.Bandwidth))
	}
	for _, factor := range []float64{1.0 / 16, 1.0 / 4, 1, 4, 16} {
		points = append(points, cache.over(factor*r.BreakEven))
	}
	slices.SortFunc(points, func(a, b point) int { return cmp.Compare(a.bandwidth, b.bandwidth) })
	points = slices.Compact(points)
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
	t := &Times{TTFT: s.results[p].ttft, PrefillSaved: max(1-computed(p)/computed(point{timed: true}), 0), EngineLoad: s.engineLoad(computed(p))}
	// The load is a mean over the whole trace, so a long rush hour shows only in the times.
	coldPrefill := float64(s.workload.promptTokens) / float64(len(s.workload.records)) / s.options.Speeds.PrefillRate
	t.Overloaded = s.options.Concurrency == 0 && (t.EngineLoad > 1 || t.TTFT.Mean > max(mostPrefillsWaited*coldPrefill, longestBurst.Seconds()))
	return t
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

// pays reports whether a result is worth having a cache for. Waiting for lookups moves
// the steps' boundaries, which can gain time by chance, so it must save prefill too.
func (r *Report) pays(t *Times) bool {
	return !t.Overloaded && t.PrefillSaved >= little && t.TTFT.Mean < (1-leastGain)*r.NoCache.TTFT.Mean
}

// worthwhile returns the smallest cache that pays and is nearly the quickest.
func (r *Report) worthwhile() *Choice {
	var paying []Row
	least := math.Inf(1)
	for _, row := range r.Sizes {
		if times := row.Policies[r.quickest(row)].Times; r.pays(times) {
			paying = append(paying, row)
			least = min(least, times.TTFT.Mean)
		}
	}
	for _, row := range paying {
		if policy := r.quickest(row); row.Policies[policy].TTFT.Mean <= nearly*least {
			return &Choice{Capacity: row.Capacity, Policy: policy, Ratio: row.Policies[policy].Ratio}
		}
	}
	return nil
}

// quickest returns a row's policy with the least mean time, or the first of several.
func (r *Report) quickest(row Row) string {
	return slices.MinFunc(r.Policies, func(a, b string) int { return cmp.Compare(row.Policies[a].TTFT.Mean, row.Policies[b].TTFT.Mean) })
}
