package plan

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"math"
	"slices"
	"strings"
)

//go:embed page.html
var pageSource string

var page = template.Must(template.New("page").Parse(pageSource))

// WriteHTML writes one page that needs no other file and runs no script.
func (r *Report) WriteHTML(w io.Writer) error {
	table := r.table()
	return page.Execute(w, map[string]any{
		"Trace": r.Trace, "Verdict": r.verdict(), "Facts": r.facts(), "Heading": table[0].Cells, "Lines": table[1:],
		"Hits": r.hitsPlot(), "Gains": r.gainsPlot(),
	})
}

// The edges of a plot's frame, inside the viewBox of page.html.
const frameLeft, frameRight, frameTop, frameBottom = 56, 780, 24, 290

type plot struct {
	XTitle         string
	XTicks, YTicks []mark
	Series         []series
	// Enough, if not nil, is where the size that is enough lies.
	Enough *mark
}

// series is a line through its marks, or bars if they have a Width.
type series struct {
	Name, Class string
	Marks       []mark
}

type mark struct {
	X, Y, Width, Height float64
	Label               string
}

// Points returns the marks as a polyline has them.
func (s series) Points() string {
	var points strings.Builder
	for _, m := range s.Marks {
		fmt.Fprintf(&points, "%v,%v ", m.X, m.Y)
	}
	return points.String()
}

// hitsPlot draws the hit ratio over a logarithmic axis of sizes.
func (r *Report) hitsPlot() plot {
	position := func(row Row) float64 { return math.Log2(float64(max(row.Bytes, row.Tokens))) }
	const margin = 0.4
	first, last := position(r.Sizes[0])-margin, position(r.Sizes[len(r.Sizes)-1])+margin
	x := func(row Row) float64 {
		return tenths(frameLeft + (position(row)-first)/(last-first)*(frameRight-frameLeft))
	}
	p := r.newPlot(x)
	y := p.scaleY(max(r.Sizes[len(r.Sizes)-1].BestPossible, r.Unlimited.Ratio), "%")

	draw := func(name, class string, ratio func(Row) float64) {
		s := series{Name: name, Class: class}
		for _, row := range r.Sizes {
			s.Marks = append(s.Marks, mark{X: x(row), Y: y(ratio(row)), Label: fmt.Sprintf("%s, %v: %s", name, row.Capacity, percent(ratio(row)))})
		}
		p.Series = append(p.Series, s)
	}
	for _, policy := range r.Policies {
		draw(policy, policy, func(row Row) float64 { return row.Policies[policy].Ratio })
	}
	draw("best possible", "bound", func(row Row) float64 { return row.BestPossible })
	draw("no cache", "none", func(Row) float64 { return r.NoCache.Ratio })
	return p
}

// gainsPlot draws what each size adds to the one before it.
func (r *Report) gainsPlot() plot {
	index := func(row Row) int {
		return slices.IndexFunc(r.Sizes, func(s Row) bool { return s.Capacity == row.Capacity })
	}
	gain := func(i int, policy string) float64 {
		if i == 0 {
			return r.Sizes[i].Policies[policy].Ratio - r.NoCache.Ratio
		}
		return r.Sizes[i].Policies[policy].Ratio - r.Sizes[i-1].Policies[policy].Ratio
	}
	var most float64
	for i := range r.Sizes {
		for _, policy := range r.Policies {
			most = max(most, gain(i, policy))
		}
	}
	slot := float64(frameRight-frameLeft) / float64(len(r.Sizes))
	x := func(row Row) float64 { return tenths(frameLeft + (float64(index(row))+0.5)*slot) }
	p := r.newPlot(x)
	p.Enough = nil
	y, width := p.scaleY(most, ""), tenths(min(0.75*slot/float64(len(r.Policies)), 40))
	for n, policy := range r.Policies {
		s := series{Name: policy, Class: policy}
		for i, row := range r.Sizes {
			top := y(max(gain(i, policy), 0))
			s.Marks = append(s.Marks, mark{
				X: tenths(x(row) + (float64(n)-float64(len(r.Policies))/2)*width), Y: top, Width: width, Height: tenths(frameBottom - top),
				Label: fmt.Sprintf("%s, %v: %+.2f points", policy, row.Capacity, 100*gain(i, policy)),
			})
		}
		p.Series = append(p.Series, s)
	}
	return p
}

// newPlot lays out the axis of sizes, labelling those that have room.
func (r *Report) newPlot(x func(Row) float64) plot {
	const labelWidth = 76
	p := plot{XTitle: "Cache size"}
	if r.Sizes[0].Bytes == 0 {
		p.XTitle = "Cache size in tokens"
	}
	for _, row := range r.Sizes {
		tick := mark{X: x(row), Label: inUnits(row.Tokens, "", "Ki", "Mi")}
		if row.Bytes > 0 {
			tick.Label = formatBytes(row.Bytes)
		}
		if len(p.XTicks) == 0 || tick.X-p.XTicks[len(p.XTicks)-1].X >= labelWidth {
			p.XTicks = append(p.XTicks, tick)
		}
		if r.Enough != nil && r.Enough.Capacity == row.Capacity {
			p.Enough = &tick
		}
	}
	return p
}

// scaleY lays out round ticks from 0 to past a ratio, and returns the height of any ratio.
func (p *plot) scaleY(most float64, unit string) func(ratio float64) float64 {
	const mostTicks = 6
	steps := []float64{0.1, 0.2, 0.5, 1, 2, 5, 10, 20}
	step := steps[slices.IndexFunc(steps, func(step float64) bool { return step*mostTicks >= 100*min(most, 1) })]
	ticks := max(math.Ceil(100*most/step), 1)
	y := func(ratio float64) float64 {
		return tenths(frameBottom - 100*ratio/(ticks*step)*(frameBottom-frameTop))
	}
	for tick := 0.0; tick <= ticks; tick++ {
		p.YTicks = append(p.YTicks, mark{Y: y(tick * step / 100), Label: fmt.Sprintf("%v%s", tenths(tick*step), unit)})
	}
	return y
}

func tenths(n float64) float64 { return math.Round(n*10) / 10 }
