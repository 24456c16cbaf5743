package replay

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/kvhost/kvhost/sdk"
)

// WriteText writes the report for people.
func (r *Report) WriteText(w io.Writer) error {
	var text strings.Builder
	row := func(label, format string, values ...any) {
		fmt.Fprintf(&text, "%-20s %s\n", label, fmt.Sprintf(format, values...))
	}
	verb := "Replayed"
	if r.Interrupted {
		verb = "Interrupted after"
	}
	fmt.Fprintf(&text, "%s %s requests in %.1f s (synthetic engine, connector %s)\n\n",
		verb, humanize.Comma(r.Requests), r.WallSeconds, sdk.Printable(r.Connector))
	row("Requests", "%s finished%s", humanize.Comma(r.Finished),
		counted(", ", count{r.Failed, "failed"}, count{r.Aborted, "aborted"}, count{r.Preemptions, "preemptions"}))

	width := len(humanize.Comma(r.PromptTokens))
	row("Prompt tokens", "%s", humanize.Comma(r.PromptTokens))
	for _, source := range []count{{r.LocalHitTokens, "local hits"}, {r.ExternalHitTokens, "external hits"}, {r.ComputedTokens, "computed"}} {
		row("  "+source.what, "%*s  %6.2f%%", width, humanize.Comma(source.n), 100*float64(source.n)/float64(max(r.PromptTokens, 1)))
	}
	if r.OvertakenTokens > 0 {
		row("    though stored", "%*s", width, humanize.Comma(r.OvertakenTokens))
	}

	row("KV moved", "%s stored, %s loaded", size(r.StoredBytes), size(r.LoadedBytes))
	if r.StoredBytes > 0 {
		row("  in namespace", "%s", sdk.Printable(r.Namespace))
	}
	for i, g := range r.Groups {
		if len(r.Groups) > 1 {
			row(fmt.Sprintf("  %d %s", i, g.Kind), "%s stored, %s loaded", size(g.StoredBytes), size(g.LoadedBytes))
		}
	}
	for _, source := range slices.Sorted(maps.Keys(r.LoadedBytesBySource)) {
		row("  from "+sdk.Printable(source), "%s", size(r.LoadedBytesBySource[source]))
	}
	for i, source := range slices.Sorted(maps.Keys(r.ConnectorStats)) {
		if i == 0 {
			text.WriteString("Connector\n")
		}
		row("  "+sdk.Printable(source), "%s", describeStats(r.ConnectorStats[source]))
	}

	row("Faults", "%s", cmp.Or(counted("",
		count{r.LookupFailures, "failed lookups"}, count{r.LoadFailures, "failed loads"}, count{r.StoreFailures, "failed stores"},
		count{r.RejectedChunks, "chunks rejected"}, count{r.DroppedChunks, "chunks not stored"}, count{r.Timeouts, "timeouts"},
		count{r.ContractViolations, "bad replies"}, count{r.ConnectorRests, "rests"}, count{r.PluginRestarts, "restarts"}), "none"))
	clock := "modelled"
	if r.Live {
		clock = "measured, with a paced engine"
	}
	row("Time to first token", "mean %v, p50 %v, p99 %v (%s)",
		duration(r.ModelledTTFT.Mean), duration(r.ModelledTTFT.P50), duration(r.ModelledTTFT.P99), clock)
	row("Checks", "%d wrong blocks, %d leaked; output digest %.16s", r.WrongKVBlocks, r.LeakedBlocks, r.OutputDigest)
	_, err := io.WriteString(w, text.String())
	return err
}

type count struct {
	n    int64
	what string
}

// counted lists the counts that are not zero, after lead if there are any.
func counted(lead string, counts ...count) string {
	var text string
	for _, c := range counts {
		if c.n != 0 {
			text, lead = text+lead+humanize.Comma(c.n)+" "+c.what, ", "
		}
	}
	return text
}

func describeStats(stats map[string]int64) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(stats)) {
		value, label := humanize.Comma(stats[name]), name
		if rest, ok := strings.CutSuffix("_"+name, "_bytes"); ok {
			value, label = size(stats[name]), cmp.Or(strings.TrimPrefix(rest, "_"), "holds")
		}
		if stats[name] != 0 {
			parts = append(parts, sdk.Printable(strings.ReplaceAll(label, "_", " "))+" "+value)
		}
	}
	return cmp.Or(strings.Join(parts, ", "), "nothing to report")
}

func size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

func duration(seconds float64) time.Duration {
	d := time.Duration(seconds * float64(time.Second))
	if d >= 10*time.Second {
		return d.Round(100 * time.Millisecond)
	}
	return d.Round(time.Millisecond)
}
