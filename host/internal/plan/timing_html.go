package plan

import (
	"fmt"
	"math"
)

// timePlot draws the mean time to first token over the sizes.
func (r *Report) timePlot() plot {
	x := r.sizeAxis()
	p := r.newPlot(x, r.Best)
	longest := r.NoCache.TTFT.Mean
	for _, row := range r.Sizes {
		for _, hits := range row.Policies {
			longest = max(longest, hits.TTFT.Mean)
		}
	}
	y := p.scaleY(longest, formatSeconds)
	for _, policy := range r.Policies {
		p.Series = append(p.Series, r.overSizes(policy, policy, x, y, formatSeconds, func(row Row) float64 { return row.Policies[policy].TTFT.Mean }))
	}
	p.Series = append(p.Series, r.overSizes("no cache", "none", x, y, formatSeconds, func(Row) float64 { return r.NoCache.TTFT.Mean }))
	return p
}

// linkPlot draws the mean time to first token over a logarithmic axis of bandwidths.
func (r *Report) linkPlot() plot {
	x := logAxis(r.Bandwidths[0].Bandwidth, r.Bandwidths[len(r.Bandwidths)-1].Bandwidth)
	p := plot{XTitle: "Bandwidth", Rules: []mark{{X: x(r.BreakEven), Label: "break-even"}}}
	cache := series{Name: "an unlimited cache", Class: "lru"}
	if r.Best != nil {
		cache = series{Name: fmt.Sprintf("%v under %s", r.Best.Capacity, r.Best.Policy), Class: r.Best.Policy}
	}
	none := series{Name: "no cache", Class: "none"}
	longest := r.NoCache.TTFT.Mean
	for _, link := range r.Bandwidths {
		longest = max(longest, link.TTFT.Mean)
	}
	y := p.scaleY(longest, formatSeconds)
	for _, link := range r.Bandwidths {
		at := x(link.Bandwidth)
		p.addXTick(mark{X: at, Label: formatRate(link.Bandwidth, "B")})
		cache.Marks = append(cache.Marks, mark{X: at, Y: y(link.TTFT.Mean), Label: formatBandwidth(link.Bandwidth) + ": " + formatSeconds(link.TTFT.Mean)})
		none.Marks = append(none.Marks, mark{X: at, Y: y(r.NoCache.TTFT.Mean), Label: "no cache: " + formatSeconds(r.NoCache.TTFT.Mean)})
	}
	p.Series = []series{cache, none}
	if r.Bandwidth > 0 {
		given := x(r.Bandwidth)
		rule := mark{X: given, Label: "your link"}
		if math.Abs(given-p.Rules[0].X) < labelWidth {
			rule.Y = frameTop // Below the other label.
		}
		p.Rules = append(p.Rules, rule)
	}
	return p
}
