package api

import (
	"context"
	"maps"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/sdk"
)

// Connectors choose the names of their tiers and figures, so the host bounds them.
const (
	maxTiers  = 256
	maxStats  = 4096
	statsWait = time.Second
)

var statName = regexp.MustCompile(`^[a-z][a-z0-9_]{0,99}$`)

func label(text string) string { return strings.ToValidUTF8(text, "\ufffd") }

// tierNames turns sources into labels.
type tierNames struct {
	mu   sync.Mutex
	seen map[string]bool
}

func (t *tierNames) label(source string) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.seen == nil {
		t.seen = map[string]bool{}
	}
	if !t.seen[source] && len(t.seen) >= maxTiers {
		return "other"
	}
	t.seen[source] = true
	return label(source)
}

// reportedStats keeps the figures that a connector gives about its children and
// tiers. Counters do not fall when it restarts, nor vanish while it is down.
type reportedStats struct {
	mu sync.Mutex
	// fetched is closed when the one call under way ends; nil if there is none.
	fetched chan struct{}
	plugin  *connector.Plugin
	// The keys have no Value. latest is from plugin, and earlier has the counters of
	// the starts before it.
	latest, earlier map[sdk.Stat]int64
}

// collect asks for fresh figures, but makes do with the last if they are slow.
func (r *reportedStats) collect(out samples, plugin *connector.Plugin) {
	if plugin != nil {
		select {
		case <-r.fetch(plugin):
		case <-time.After(statsWait):
		}
	}
	r.mu.Lock()
	totals := r.totals(plugin == r.plugin)
	r.mu.Unlock()
	const help = "As the connector reports it."
	for stat, value := range totals {
		if stat.Gauge {
			out.gauge("kvhost_tier_"+stat.Name, help, float64(value), "tier", stat.Source)
		} else {
			out.counter("kvhost_tier_"+stat.Name, help, value, "tier", stat.Source)
		}
	}
}

func (r *reportedStats) totals(gauges bool) map[sdk.Stat]int64 {
	totals := map[sdk.Stat]int64{}
	maps.Copy(totals, r.earlier)
	for stat, value := range r.latest {
		if _, known := totals[stat]; (gauges || !stat.Gauge) && (known || len(totals) < maxStats) {
			totals[stat] += value
		}
	}
	return totals
}

func (r *reportedStats) fetch(plugin *connector.Plugin) <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.fetched == nil {
		r.fetched = make(chan struct{})
		go r.update(plugin)
	}
	return r.fetched
}

func (r *reportedStats) update(plugin *connector.Plugin) {
	// A call that outlives its deadline gets the plugin killed. A scrape must not
	// be the cause of that, so this one has none, and ends with the plugin at the latest.
	stats, err := plugin.Stats(context.Background())
	r.mu.Lock()
	defer r.mu.Unlock()
	close(r.fetched)
	if r.fetched = nil; err != nil {
		return
	}
	if plugin != r.plugin {
		r.plugin, r.earlier = plugin, r.totals(false)
	}
	r.latest = map[sdk.Stat]int64{}
	for _, stat := range stats {
		if statName.MatchString(stat.Name) {
			r.latest[sdk.Stat{Source: label(stat.Source), Name: stat.Name, Gauge: stat.Gauge}] += stat.Value
		}
	}
}
