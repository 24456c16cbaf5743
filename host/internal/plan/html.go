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
	parts := map[string]any{
		"Trace": r.Trace, "Verdict": r.verdict(), "Facts": r.facts(), "Table": r.table(), "Hits": r.hitsPlot(), "Gains": r.gainsPlot(),
		"Against": r.lacksRate || r.Timing != nil && r.InsideVLLM == nil,
	}
	if r.Timing != nil {
		parts["Verdict"] = r.timeVerdict()
		parts["Times"] = r.timePlot()
		parts["Links"] = r.linkPlot()
		parts["TimeTable"] = r.timeTable()
	}
	return page.Execute(w, parts)
}

// labelWidth is the room that a label on the horizontal axis needs.
const labelWidth = 76

// The edges of a plot's frame, inside the viewBox of page.html.
const frameLeft, frameRight, frameTop, frameBottom = 56, 780, 24, 290

type plot struct {
	XTitle         string
	XTicks, YTicks []mark
	Series         []series
	// Rules are upright lines, such as at the size that is enough.
	Rules []mark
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

// logAxis places values from least to most, with a margin. One that is 0 lies far off.
func logAxis(least, most float64) func(value float64) float64 {
	const margin = 0.4
	first := math.Log2(least) - margin
	last := math.Log2(most) + margin
	return func(value float64) float64 {
		return tenths(frameLeft + (math.Log2(value)-first)/(last-first)*(frameRight-frameLeft))
	}
}

func (r *Report) sizeAxis() func(Row) float64 {
	size := func(row Row) float64 { return float64(max(row.Bytes, row.Tokens)) }
	x := logAxis(size(r.Sizes[0]), size(r.Sizes[len(r.Sizes)-1]))
	return func(row Row) float64 { return x(size(row)) }
}

// overSizes returns the line of a value that each size has.
func (r *Report) overSizes(name, class string, x func(Row) float64, y func(float64) float64, format func(float64) string, value func(Row) float64) series {
	s := series{Name: name, Class: class}
	for _, row := range r.Sizes {
		s.Marks = append(s.Marks, mark{X: x(row), Y: y(value(row)), Label: fmt.Sprintf("%s, %v: %s", name, row.Capacity, format(value(row)))})
	}
	return s
}

// hitsPlot draws the hit ratio over the sizes.
func (r *Report) hitsPlot() plot {
	x := r.sizeAxis()
	p := r.newPlot(x, r.enoughForHits())
	y := p.scaleY(max(r.Sizes[len(r.Sizes)-1].BestPossible, r.Unlimited.Ratio), func(ratio float64) string { return points(ratio) + "%" })
	draw := func(name, class string, ratio func(Row) float64) {
		p.Series = append(p.Series, r.overSizes(name, class, x, y, percent, ratio))
	}
	for _, policy := range r.Policies {
		draw(policy, policy, func(row Row) float64 { return row.Policies[policy].Ratio })
	}
	draw("best possible", "bound", func(row Row) float64 { return row.BestPossible })
	draw("no cache", "none", func(Row) float64 { return r.NoCache.Ratio })
	return p
}

func points(ratio float64) string { return threeDigits(100 * ratio) }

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
	p := r.newPlot(x, nil)
	y, width := p.scaleY(most, points), tenths(min(0.75*slot/float64(len(r.Policies)), 40))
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

// newPlot lays out the axis of sizes.
func (r *Report) newPlot(x func(Row) float64, enough *Choice) plot {
	p := plot{XTitle: "Cache size"}
	if r.Sizes[0].Bytes == 0 {
		p.XTitle = "Cache size in tokens"
	}
	for _, row := range r.Sizes {
		tick := mark{X: x(row), Label: inUnits(row.Tokens, "", "Ki", "Mi")}
		if row.Bytes > 0 {
			tick.Label = formatBytes(row.Bytes)
		}
		p.addXTick(tick)
		if enough != nil && enough.Capacity == row.Capacity {
			p.Rules = append(p.Rules, mark{X: tick.X, Label: "enough"})
		}
	}
	return p
}

// addXTick leaves out a label that has no room.
func (p *plot) addXTick(tick mark) {
	if len(p.XTicks) == 0 || tick.X-p.XTicks[len(p.XTicks)-1].X >= labelWidth {
		p.XTicks = append(p.XTicks, tick)
	}
}

// scaleY lays out round ticks from 0 to past a value, and returns the height of any value.
func (p *plot) scaleY(most float64, format func(float64) string) func(value float64) float64 {
	const mostTicks, leastStep = 6, 0.001
	step := leastStep
	for i := 0; step*mostTicks < most; i++ {
		step *= [...]float64{2, 2.5, 2}[i%3]
	}
	ticks := max(math.Ceil(most/step), 1)
	y := func(value float64) float64 {
		return tenths(frameBottom - value/(ticks*step)*(frameBottom-frameTop))
	}
	for tick := 0.0; tick <= ticks; tick++ {
		p.YTicks = append(p.YTicks, mark{Y: y(tick * step), Label: format(tick * step)})
	}
	return y
}

func tenths(n float64) float64 { return math.Round(n*10) / 10 }
