package control

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/kvhost/kvhost/sdk"
)

// mostDifferences is how many settings a screen lists.
const mostDifferences = 8

// screen is text for a person, in columns.
type screen struct {
	text    strings.Builder
	columns *tabwriter.Writer
}

func newScreen() *screen {
	s := &screen{}
	s.columns = tabwriter.NewWriter(&s.text, 0, 0, 2, ' ', 0)
	return s
}

// line takes tabs between its columns. Text among the values is others', and stays on its line.
func (s *screen) line(format string, values ...any) {
	for i, value := range values {
		if text, ok := value.(string); ok {
			values[i] = sdk.Printable(text)
		}
	}
	fmt.Fprintf(s.columns, format+"\n", values...)
}

func (s *screen) String() string {
	_ = s.columns.Flush()
	lines := strings.Split(s.text.String(), "\n")
	for i := range lines {
		lines[i] = strings.TrimRight(lines[i], " ")
	}
	return strings.Join(lines, "\n")
}

func size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

func percent(part, whole int64) string {
	return fmt.Sprintf("%.0f%%", 100*float64(part)/float64(max(whole, 1)))
}

// duration keeps about two digits.
func duration(seconds float64) string {
	switch {
	case seconds >= 2*86400:
		return fmt.Sprintf("%.0f days", seconds/86400)
	case seconds >= 2*3600:
		return fmt.Sprintf("%.0f h", seconds/3600)
	case seconds >= 120:
		return fmt.Sprintf("%.0f min", seconds/60)
	case seconds >= 10:
		return fmt.Sprintf("%.0f s", seconds)
	case seconds >= 1:
		return fmt.Sprintf("%.1f s", seconds)
	case seconds >= 0.01 || seconds == 0:
		return fmt.Sprintf("%.0f ms", 1000*seconds)
	}
	return fmt.Sprintf("%.1f ms", 1000*seconds)
}

func ago(t time.Time) string { return duration(max(time.Since(t).Seconds(), 0)) + " ago" }

// Title names a host in one line.
func (s Status) Title() string {
	title := fmt.Sprintf("Host %d: %s", s.PID, s.Engine)
	if s.Listen != "" {
		title += " at " + s.Listen
	}
	if s.Model != "" {
		title += fmt.Sprintf(", model %q", s.Model)
	}
	return fmt.Sprintf("%s, namespace %q", title, s.Namespace)
}

// Text is the screen of `kvhost status`.
func (s Status) Text() string {
	out := newScreen()
	out.line("%s, up %s", s.Title(), duration(float64(s.Uptime)))
	if s.Off != "" {
		out.line("Loading is OFF:\t%s", s.Off)
	}
	if s.LastReloadError != nil {
		out.line("Reload FAILED:\t%s", *s.LastReloadError)
	}
	if c := s.Connector; c != nil {
		c.describe(out, s.Restarts)
	}
	u := s.Usage
	if u.Requests == 0 {
		out.line("Requests:\tnone yet")
	} else {
		out.line("Requests:\t%s, with %s prompt tokens: %s in the engine's cache, %s loaded, %s computed", humanize.Comma(u.Requests),
			humanize.Comma(u.Prompt), percent(u.Local, u.Prompt), percent(sum(u.Loaded), u.Prompt), percent(sum(u.Missed), u.Prompt))
		out.line("Time:\t%s", u.timing())
	}
	if rate := s.Measured.PrefillTokensPerSecond; rate > 0 {
		out.line("Prefill:\t%s tokens/s", humanize.Comma(int64(rate)))
	}
	if s.Connector != nil {
		s.Connector.listStores(out)
	}
	return out.String()
}

func (c *ConnectorStatus) describe(out *screen, hostRestarts int64) {
	state := "healthy"
	if !c.Up {
		state = "NOT RUNNING"
	} else if !c.Healthy {
		state = "UNHEALTHY"
	}
	out.line("Connector:\t%s, %s; stored %s, loaded %s", c.ID, state, size(c.StoredBytes), size(c.LoadedBytes))
	if c.LastError != "" {
		out.line("Last error:\t%s: %s", ago(c.LastErrorAt), c.LastError)
	}
	var faults []string
	for _, counter := range c.Table() {
		if counter.Fault && counter.Value > 0 {
			faults = append(faults, counter.Name+" "+humanize.Comma(counter.Value))
		}
	}
	if hostRestarts > 0 {
		faults = append(faults, "restarts "+humanize.Comma(hostRestarts))
	}
	if len(faults) > 0 {
		out.line("Faults:\t%s", strings.Join(faults, ", "))
	}
}

// listStores has a row for each store that has a health, a size or a speed.
func (c *ConnectorStatus) listStores(out *screen) {
	type row struct{ holds, oldest, speed string }
	rows := map[string]row{}
	for _, store := range c.Stores {
		rows[store.Source] = row{}
	}
	for _, tier := range c.Tiers {
		r := row{holds: size(tier.Bytes)}
		if tier.Capacity > 0 {
			r.holds += " of " + size(tier.Capacity)
		}
		if tier.Oldest > 0 {
			r.oldest = duration(float64(tier.Oldest))
		}
		rows[tier.Source] = r
	}
	for _, source := range c.Sources {
		if r := rows[source.Source]; source.BytesPerSecond > 0 {
			r.speed = fmt.Sprintf("%s/s after %s", size(source.BytesPerSecond), duration(source.Latency))
			if !source.PaysOff {
				r.speed += ", slower than computing"
			}
			rows[source.Source] = r
		}
	}
	// A child of multi that has rows for its tiers needs none of its own.
	for source := range rows {
		if parent, _, nested := strings.Cut(source, "/"); nested && rows[parent] == (row{}) {
			delete(rows, parent)
		}
	}
	if len(rows) > 0 {
		out.line("\nSTORE\tHEALTH\tHOLDS\tOLDEST\tLOADS AT")
	}
	for _, source := range slices.Sorted(maps.Keys(rows)) {
		r := rows[source]
		out.line("%s\t%s\t%s\t%s\t%s", cmp.Or(source, c.ID), c.stateOf(source), cmp.Or(r.holds, "-"), cmp.Or(r.oldest, "-"), cmp.Or(r.speed, "-"))
	}
}

func (c *ConnectorStatus) stateOf(source string) string {
	someDown := false
	for _, store := range c.Stores {
		if !store.Healthy && strings.HasPrefix(source+"/", store.Source+"/") {
			return "DOWN"
		}
		someDown = someDown || !store.Healthy
	}
	if !c.Healthy && !someDown {
		return "DOWN" // Nothing says which part fails.
	}
	return "ok"
}

func (u Usage) timing() string {
	waited := "waited " + duration(u.Waited) + " for the store"
	switch {
	case u.Avoided == 0:
		return waited
	case u.Avoided < u.Waited:
		return fmt.Sprintf("%s, and lost about %s", waited, duration(u.Waited-u.Avoided))
	}
	return fmt.Sprintf("%s, and saved about %s", waited, duration(u.Avoided-u.Waited))
}

func (u Usage) list(out *screen) {
	row := func(tokens int64, what, detail string) {
		out.line("  %11s %4s\t%s\t%s", humanize.Comma(tokens), percent(tokens, u.Prompt), what, detail)
	}
	if u.Local > 0 {
		row(u.Local, "local", "were in the engine's own cache")
	}
	for _, source := range byTokens(u.Loaded) {
		row(u.Loaded[source], "loaded", "came from "+source)
	}
	for _, reason := range byTokens(u.Missed) {
		row(u.Missed[reason], reason.String(), reasons[reason].what)
	}
}

// Text is the screen of `kvhost explain`.
func (e Explanation) Text() string {
	out := newScreen()
	anyNew := false
	for _, r := range e.Receipts {
		out.line("%s arrived %s, with %s prompt tokens:", r.ID, ago(r.Arrived), humanize.Comma(r.Prompt))
		r.list(out)
		out.line("It %s.", r.timing())
		switch {
		case r.Prompt == sum(r.Missed):
			out.line("Nothing hit, and the reason is %s. %s", r.Ended, reasons[r.Ended].remedy)
		case r.Ended == TooShort:
			out.line("The hit ended with %s: every whole chunk hit.", r.Ended)
		default:
			out.line("The hit ended with %s. %s", r.Ended, reasons[r.Ended].remedy)
		}
		anyNew = anyNew || r.Ended == NewPrefix && len(r.Loaded) == 0
	}
	if len(e.Receipts) == 0 {
		e.summarize(out)
		anyNew = true
	}
	if e.Off != "" {
		out.line("Loading is off: %s", e.Off)
	}
	if anyNew && len(e.OtherSettings) > 0 {
		out.line("When this host started, its store had chunks only of other settings. The nearest differ in:")
		for _, d := range e.OtherSettings[:min(len(e.OtherSettings), mostDifferences)] {
			out.line("  %s:\t%s here, %s in the store", d.Setting, cmp.Or(d.Here, "unset"), cmp.Or(d.Stored, "unset"))
		}
		if more := len(e.OtherSettings) - mostDifferences; more > 0 {
			out.line("  and %d more, which --json lists", more)
		}
	}
	return out.String()
}

func (e Explanation) summarize(out *screen) {
	u := e.Latest
	if u.Requests == 0 {
		out.line("No request has ended yet.")
		return
	}
	out.line("The latest %s requests, since %s, had %s prompt tokens:", humanize.Comma(u.Requests), ago(e.Since), humanize.Comma(u.Prompt))
	u.list(out)
	out.line("They %s.", u.timing())
	// Some text is always new and some is left over, so those two count only when nothing hits.
	anyHit := sum(u.Missed) < u.Prompt
	for _, reason := range byTokens(u.Missed) {
		inevitable := anyHit && (reason == NewPrefix || reason == TooShort)
		if text := reasons[reason]; text.remedy != "" && !inevitable && 100*u.Missed[reason] >= u.Prompt {
			out.line("What would help most: %s of prompt tokens %s.\n%s", percent(u.Missed[reason], u.Prompt), text.what, text.remedy)
			return
		}
	}
	out.line("No change to the store would gain as much as 1%% of prompt tokens.")
}
