package plan

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/dustin/go-humanize"

	"github.com/kvhost/kvhost/sdk"
)

// WriteText writes the plan for people.
func (r *Report) WriteText(w io.Writer) error {
	var text strings.Builder
	for _, f := range r.facts() {
		fmt.Fprintf(&text, "%-11s %s\n", f.Label, sdk.Printable(f.Text))
	}
	text.WriteString("\nPrompt tokens hit, in the local pool or the cache:\n\n")
	writeTable(&text, r.table())
	fmt.Fprintf(&text, "\n%s\n", strings.Join(r.verdict(), "\n"))
	if r.Timing != nil {
		text.WriteString("\nModelled time to first token under kvhost serve:\n\n")
		writeTable(&text, r.timeTable())
		fmt.Fprintf(&text, "\n%s\n", strings.Join(r.timeVerdict(), "\n"))
	}
	_, err := io.WriteString(w, text.String())
	return err
}

func writeTable(text *strings.Builder, lines []line) {
	table := tabwriter.NewWriter(text, 0, 0, 3, ' ', tabwriter.AlignRight)
	for _, line := range lines {
		mark := ""
		if line.Enough {
			mark = "  <- enough"
		}
		fmt.Fprintf(table, "%s\t%s\n", strings.Join(line.Cells, "\t"), mark)
	}
	_ = table.Flush() // A Builder takes everything.
}

type fact struct{ Label, Text string }

func (r *Report) facts() []fact {
	trace := fmt.Sprintf("%s: %s requests", r.Trace, humanize.Comma(int64(r.Requests)))
	if r.SkippedRequests > 0 {
		trace += fmt.Sprintf(", and %s left out as too long", humanize.Comma(int64(r.SkippedRequests)))
	}
	model := "none, so sizes are in tokens; for GiB, give --model or --bytes-per-token"
	if r.Model != nil {
		model = r.Model.describe()
	}
	pool := humanize.Comma(r.LocalPool.Tokens) + " tokens"
	if r.LocalPool.Bytes > 0 {
		pool += ", " + formatBytes(r.LocalPool.Bytes)
	}
	facts := []fact{
		{"Trace", trace},
		{"Prompts", fmt.Sprintf("%s tokens, about %s of them distinct; %d tokens an id", humanize.Comma(r.PromptTokens), humanize.Comma(r.DistinctTokens), r.TokensPerID)},
		{"Model", model},
	}
	if r.Model != nil && r.Model.KVDtype != "" {
		facts = append(facts, fact{"KV type", r.Model.KVDtype})
	}
	facts = append(facts,
		fact{"Local pool", pool + " (cache.blocks)"},
		fact{"Cache", fmt.Sprintf("the memory tier of offloading, in chunks of %d tokens", r.ChunkTokens)})
	if r.Timing != nil {
		facts = append(facts, r.Timing.facts()...)
	}
	for _, assumption := range r.Assumptions {
		facts = append(facts, fact{"Assumed", assumption})
	}
	return facts
}

func (m *Model) describe() string {
	var parts []string
	for _, g := range m.Groups {
		switch g.Kind {
		case sdk.Recurrent:
			parts = append(parts, formatBytes(int64(g.StateBytes))+" a recurrent state")
		case sdk.SlidingWindow:
			parts = append(parts, fmt.Sprintf("%s a token in a window of %d", formatBytes(int64(g.BytesPerToken)), g.Window))
		default:
			parts = append(parts, formatBytes(int64(g.BytesPerToken))+" a token")
		}
	}
	return strings.TrimPrefix(m.Name+": ", ": ") + strings.Join(parts, ", ")
}

type line struct {
	Cells  []string
	Enough bool
}

// table returns a heading, and a line for no cache and for each size.
func (r *Report) table() []line {
	sizeCells := func(bytes, tokens string) (cells []string) {
		if r.Sizes[0].Bytes > 0 {
			cells = append(cells, bytes)
		}
		if r.Sizes[0].Tokens > 0 {
			cells = append(cells, tokens)
		}
		return cells
	}
	enough := r.enoughForHits()
	isEnough := func(c Capacity) bool { return enough != nil && enough.Capacity == c }
	lines := []line{
		{Cells: slices.Concat(sizeCells("Size", "Tokens"), r.Policies, []string{"Best possible"})},
		{slices.Concat(sizeCells("0", "0"), slices.Repeat([]string{percent(r.NoCache.Ratio)}, len(r.Policies)), []string{""}), isEnough(Capacity{})},
	}
	for _, row := range r.Sizes {
		cells := sizeCells(formatBytes(row.Bytes), humanize.Comma(row.Tokens))
		for _, policy := range r.Policies {
			cells = append(cells, percent(row.Policies[policy].Ratio))
		}
		lines = append(lines, line{append(cells, percent(row.BestPossible)), isEnough(row.Capacity)})
	}
	return lines
}

// enoughForHits is nil where times choose the size, so that a plan names only one.
func (r *Report) enoughForHits() *Choice {
	if r.Timing != nil {
		return nil
	}
	return r.Enough
}

// verdict returns the plan's conclusion, a sentence at a time.
func (r *Report) verdict() []string {
	unlimited := fmt.Sprintf("An unlimited cache hits %s.", percent(r.Unlimited.Ratio))
	switch e := r.Enough; {
	case r.Timing != nil:
		return []string{unlimited}
	case r.lacksRate:
		return []string{noRate, unlimited}
	case e == nil:
		return []string{"More would still help: no size here is within a point of an unlimited cache.", unlimited}
	case e.Capacity == Capacity{}:
		return []string{fmt.Sprintf("A cache buys little for this trace: the local pool alone hits %s.", percent(e.Ratio)), unlimited}
	default:
		return []string{fmt.Sprintf("More than %v buys little: there, %s hits %s.", e.Capacity, e.Policy, percent(e.Ratio)), unlimited}
	}
}

// String prefers bytes to tokens.
func (c Capacity) String() string {
	if c.Bytes > 0 {
		return formatBytes(c.Bytes)
	}
	return humanize.Comma(c.Tokens) + " tokens"
}

func percent(ratio float64) string { return fmt.Sprintf("%.2f%%", 100*ratio) }

// formatBytes stops at GiB, so that a column of sizes has one unit.
func formatBytes(bytes int64) string { return inUnits(bytes, " B", " KiB", " MiB", " GiB") }

// inUnits writes n in the largest of the units, which are 1,024 apart, that it reaches.
func inUnits(n int64, units ...string) string {
	value := float64(n)
	for ; value >= 1024 && len(units) > 1; value /= 1024 {
		units = units[1:]
	}
	return humanize.Commaf(math.Round(value*100)/100) + units[0]
}
