package plan

import (
	"fmt"
	"math"
	"slices"

	"github.com/dustin/go-humanize"
)

func (t *Timing) facts() []fact {
	link := "no limit on bandwidth (--bandwidth)"
	if t.Bandwidth > 0 {
		link = formatBandwidth(t.Bandwidth)
	}
	return []fact{
		{"Engine", humanize.Commaf(math.Round(t.PrefillRate)) + " prompt tokens a second"},
		{"Link", fmt.Sprintf("%s, %s of latency", link, formatSeconds(t.Latency))},
	}
}

// timeTable returns a heading, and a line for no cache and for each size's quickest policy.
func (r *Report) timeTable() []line {
	cells := func(size, policy string, t *Times) []string {
		return []string{size, policy, formatSeconds(t.TTFT.Mean), formatSeconds(t.TTFT.P50), formatSeconds(t.TTFT.P99), wholePercent(t.PrefillSaved)}
	}
	lines := []line{{Cells: []string{"Size", "Policy", "Mean", "p50", "p99", "Prefill saved"}}, {Cells: cells("0", "", r.NoCache.Times)}}
	for _, row := range r.Sizes {
		policy := r.quickest(row)
		lines = append(lines, line{cells(formatBytes(row.Bytes), policy, row.Policies[policy].Times), r.Best != nil && r.Best.Capacity == row.Capacity})
	}
	return lines
}

// timeVerdict answers whether a cache is worth having, a sentence at a time.
func (r *Report) timeVerdict() []string {
	none := r.NoCache.Times
	with := r.Unlimited.Times
	var sentences []string
	if r.Best == nil {
		sentences = append(sentences,
			fmt.Sprintf("Not worth it: no size here saves enough prefill to take a tenth off the modelled mean time to first token, %s.", formatSeconds(none.TTFT.Mean)),
			r.whyNot())
	} else {
		row := r.Sizes[slices.IndexFunc(r.Sizes, func(row Row) bool { return row.Capacity == r.Best.Capacity })]
		with = row.Policies[r.Best.Policy].Times
		sentences = append(sentences, fmt.Sprintf("Worth it: %v under %s cuts the modelled mean time to first token from %s to %s, and saves %s of prefill.",
			r.Best.Capacity, r.Best.Policy, formatSeconds(none.TTFT.Mean), formatSeconds(with.TTFT.Mean), wholePercent(with.PrefillSaved)))
	}
	sentences = append(sentences, fmt.Sprintf("Break-even is %s: there, loading a hit takes as long as computing it.", formatBandwidth(r.BreakEven)))
	if none.EngineLoad > 1 {
		sentences = append(sentences, fmt.Sprintf("Warning: the trace's arrivals overload the engine, with %.2f times the work that it can do, and %.2f with the cache. "+
			"These times are mostly queueing; give the --prefill-rate of all your replicas, or use --concurrency.", none.EngineLoad, with.EngineLoad))
	}
	return sentences
}

func (r *Report) whyNot() string {
	spared := (r.Unlimited.Ratio - r.NoCache.Ratio) / (1 - r.NoCache.Ratio)
	switch {
	case spared < leastGain:
		return fmt.Sprintf("There is little to reuse: the local pool alone hits %s, and an unlimited cache %s.", percent(r.NoCache.Ratio), percent(r.Unlimited.Ratio))
	case r.Unlimited.TTFT.Mean < (1-leastGain)*r.NoCache.TTFT.Mean:
		return fmt.Sprintf("These sizes are too small: an unlimited cache gives %s.", formatSeconds(r.Unlimited.TTFT.Mean))
	case r.Bandwidth > 0 && r.Bandwidth < r.BreakEven:
		return fmt.Sprintf("The link is too slow for the %s of prefill that a cache could save.", wholePercent(spared))
	}
	return fmt.Sprintf("A cache could save %s of prefill, but the link or the fixed cost of steps takes up the gain.", wholePercent(spared))
}

func wholePercent(ratio float64) string { return fmt.Sprintf("%.0f%%", 100*ratio) }

// threeDigits rounds to three significant digits.
func threeDigits(n float64) string {
	if n == 0 {
		return "0"
	}
	unit := math.Pow(10, max(2-math.Floor(math.Log10(n)), 0))
	return humanize.Commaf(math.Round(n*unit) / unit)
}

func formatSeconds(seconds float64) string {
	if seconds < 1 {
		return threeDigits(seconds*1000) + " ms"
	}
	return threeDigits(seconds) + " s"
}

func formatRate(perSecond float64, unit string) string {
	value, prefix := humanize.ComputeSI(perSecond)
	return threeDigits(value) + " " + prefix + unit + "/s"
}

func formatBandwidth(bytes float64) string {
	return fmt.Sprintf("%s (%s)", formatRate(bytes, "B"), formatRate(8*bytes, "bit"))
}
