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

// timeTable returns a heading, and a line for no cache and for each size and policy.
func (r *Report) timeTable() []line {
	cells := func(size, policy string, t *Times) []string {
		queue := "drains"
		if t.Overloaded {
			queue = "piles up"
		}
		return []string{size, policy, formatSeconds(t.TTFT.Mean), formatSeconds(t.TTFT.P50), formatSeconds(t.TTFT.P99), wholePercent(t.PrefillSaved), queue}
	}
	lines := []line{{Cells: []string{"Size", "Policy", "Mean", "p50", "p99", "Prefill saved", "Queue"}}, {Cells: cells("0", "", r.NoCache.Times)}}
	for _, row := range r.Sizes {
		for _, policy := range r.Policies {
			best := r.Best != nil && r.Best.Capacity == row.Capacity && r.Best.Policy == policy
			lines = append(lines, line{cells(formatBytes(row.Bytes), policy, row.Policies[policy].Times), best})
		}
	}
	return lines
}

const noRate = "No verdict on time: it turns on your engine's speed. Give --prefill-rate, or a trace from kvhost record."

// timeVerdict answers whether a cache is worth having, a sentence at a time.
func (r *Report) timeVerdict() []string {
	breakEven := fmt.Sprintf("Break-even is %s: there, loading a hit takes as long as computing it.", formatBandwidth(r.BreakEven))
	switch {
	case r.Best != nil:
		return []string{r.gain(), r.gainInsideVLLM(), breakEven}
	case r.NoCache.Overloaded && r.Unlimited.Overloaded:
		return []string{
			"No verdict: this engine cannot keep up with the trace's arrivals, with or without a cache, so the times are those of its queue.",
			"Plan one replica's share of the traffic, or use --concurrency.", breakEven,
		}
	case r.NoCache.Overloaded:
		return []string{"No verdict: this engine cannot keep up with the trace's arrivals at these sizes.", r.whyNot(), breakEven}
	}
	return []string{
		fmt.Sprintf("Not worth it: no size here saves enough prefill to take a tenth off the modelled mean time to first token, %s.", formatSeconds(r.NoCache.TTFT.Mean)),
		r.whyNot(), breakEven,
	}
}

func (r *Report) gain() string {
	row := r.Sizes[slices.IndexFunc(r.Sizes, func(row Row) bool { return row.Capacity == r.Best.Capacity })]
	with := row.Policies[r.Best.Policy].Times
	verdict := "Worth it"
	if r.InsideVLLM == nil {
		verdict = "Worth it under kvhost serve, but not inside vLLM"
	}
	effect := fmt.Sprintf("cuts the modelled mean time to first token from %s to %s", formatSeconds(r.NoCache.TTFT.Mean), formatSeconds(with.TTFT.Mean))
	if r.NoCache.Overloaded {
		effect = "lets the engine keep up, which it cannot without a cache, at a modelled mean time to first token of " + formatSeconds(with.TTFT.Mean)
	}
	return fmt.Sprintf("%s: %v under %s %s, and saves %s of prefill.", verdict, r.Best.Capacity, r.Best.Policy, effect, wholePercent(with.PrefillSaved))
}

func (r *Report) gainInsideVLLM() string {
	const cause = "vLLM cannot compute a prompt while it loads, "
	switch {
	case r.InsideVLLM != nil:
		return fmt.Sprintf(cause+"so there the mean is %s.", formatSeconds(r.InsideVLLM.TTFT.Mean))
	case r.belowBreakEven():
		return cause + "so it needs a link above break-even."
	}
	return cause + "and waiting for whole loads takes up the gain."
}

func (r *Report) whyNot() string {
	spared := (r.Unlimited.Ratio - r.NoCache.Ratio) / (1 - r.NoCache.Ratio)
	switch {
	case spared < leastGain:
		return fmt.Sprintf("There is little to reuse: the local pool alone hits %s, and an unlimited cache %s.", percent(r.NoCache.Ratio), percent(r.Unlimited.Ratio))
	case r.pays(r.Unlimited.Times):
		return fmt.Sprintf("These sizes are too small: an unlimited cache gives %s.", formatSeconds(r.Unlimited.TTFT.Mean))
	case r.belowBreakEven():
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
