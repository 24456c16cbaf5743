package connector

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk"
)

// Snapshot is all that can be seen of a session. Nothing changes its maps and slices.
type Snapshot struct {
	Counters
	StoredByGroup, LoadedByGroup []int64
	LoadedBySource               map[string]int64
	Sources                      []transfer.Estimate
	// PID is 0 while the connector is down.
	PID         int
	Up          bool
	BreakerOpen bool
	// Outlives is set if the connector runs, and its store outlives its process.
	Outlives bool
	// Health has the connector as a whole, and then each store that it names.
	Health []sdk.Health
	// Stats are the connector's own. Counters do not fall when it restarts, nor
	// vanish while it is down.
	Stats []sdk.Stat
	// TenantStats are its figures about the largest tenants.
	TenantStats []sdk.Stat
}

// observer is the part of a session that other goroutines read.
type observer struct {
	watcher atomic.Pointer[Watcher]
	// lastReply is when a call last ended, in Unix nanoseconds, if there is a watcher.
	lastReply atomic.Int64
	probing   atomic.Bool

	mu        sync.Mutex
	published Snapshot
	// link is the one that was current at the last Publish.
	link Link
	// breakerOpenUntil is a time, since nothing wakes an idle host when it has come.
	breakerOpenUntil time.Time
	// polled is closed when the one Stats call under way ends; nil if there is none.
	polled   chan struct{}
	polledAt time.Time
	// The keys have no Value. latest is from plugin, and earlier has the counters of
	// the starts before it.
	plugin          *Plugin
	latest, earlier map[sdk.Stat]int64
	tenants         []sdk.Stat
}

// Publish brings Snapshot up to date, and logs each source that has stopped or
// started paying off. It takes only what changes during a Pump or a Send: an idle
// host does not publish, so Snapshot itself reads what other goroutines change.
func (s *Session) Publish() {
	counts := &s.tracker.Counts
	next := Snapshot{
		Counters:      countersOf(counts),
		StoredByGroup: slices.Clone(counts.StoredBytes),
		LoadedByGroup: slices.Clone(counts.LoadedBytes),
		Sources:       s.tracker.Estimates(),
		Up:            s.link != nil,
	}
	next.ContractViolations = s.violations

	// Only this goroutine writes it, so reading needs no lock.
	last := &s.observer.published
	next.LoadedBySource = last.LoadedBySource
	if next.LoadedBytes != last.LoadedBytes || next.LoadedBySource == nil {
		next.LoadedBySource = maps.Clone(counts.LoadedBytesBySource)
	}
	s.logPayoffs(last.Sources, next.Sources)
	s.observer.mu.Lock()
	defer s.observer.mu.Unlock()
	*last = next
	s.observer.link = s.link
	s.observer.breakerOpenUntil = s.tracker.BreakerOpenUntil()
}

func sum(byGroup []int64) int64 {
	var total int64
	for _, n := range byGroup {
		total += n
	}
	return total
}

func (s *Session) logPayoffs(before, now []transfer.Estimate) {
	for _, e := range now {
		paidOff := !slices.ContainsFunc(before, func(old transfer.Estimate) bool { return old.Source == e.Source && !old.PaysOff })
		if e.PaysOff == paidOff {
			continue
		}
		message := "the store has stopped paying off: loading takes longer than computing"
		if e.PaysOff {
			message = "the store pays off again: loading is quicker than computing"
		}
		s.logger().Warn(message, "source", e.Source, "latency", e.Latency.Round(time.Microsecond), "bytes_per_second", int64(e.BytesPerSecond))
	}
}

// Snapshot returns what was last published. It asks the connector for fresh statistics,
// and makes do with the last once that call is older than wait. Any goroutine may call it.
func (s *Session) Snapshot(wait time.Duration) Snapshot {
	o := &s.observer
	restarts := s.Restarts()
	plugin := s.runningPlugin()
	if plugin != nil {
		// The two are apart, since a connector that hangs may answer only one of them.
		probed := make(chan struct{})
		go func() {
			defer close(probed)
			s.probe(plugin)
		}()
		polled, since := o.poll(plugin)
		for _, done := range []<-chan struct{}{polled, probed} {
			select {
			case <-done:
			case <-Alarm(since.Add(wait)):
			}
		}
	}
	health := s.health()
	o.mu.Lock()
	defer o.mu.Unlock()
	snapshot := o.published
	snapshot.PluginRestarts = int64(restarts)
	snapshot.BreakerOpen = s.options.Clock().Before(o.breakerOpenUntil)
	if o.link != nil {
		snapshot.ContractViolations += o.link.Violations()
	}
	if plugin != nil && snapshot.Up {
		snapshot.PID = plugin.PID()
		snapshot.Outlives = plugin.Traits().Persistent || plugin.Traits().Shared
	}
	if plugin == o.plugin {
		snapshot.TenantStats = o.tenants
	}
	snapshot.Health = health
	for stat, value := range o.totals(plugin == o.plugin) {
		stat.Value = value
		snapshot.Stats = append(snapshot.Stats, stat)
	}
	snapshot.addChildren(snapshot.Stats)
	return snapshot
}

func (o *observer) poll(plugin *Plugin) (polled <-chan struct{}, since time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.polled == nil {
		o.polled = make(chan struct{})
		o.polledAt = time.Now()
		go o.update(plugin)
	}
	return o.polled, o.polledAt
}

// Connectors choose the names of their figures, so the host bounds them.
const mostStats = 4096

var statName = regexp.MustCompile(`^[a-z][a-z0-9_]{0,99}$`)

func (o *observer) update(plugin *Plugin) {
	// A call that outlives its deadline gets the plugin killed. Watching must not be
	// the cause of that, so this one has none, and ends with the plugin at the latest.
	stats, err := plugin.Stats(context.Background())
	o.mu.Lock()
	defer o.mu.Unlock()
	close(o.polled)
	o.polled = nil
	if err != nil {
		return
	}
	if plugin != o.plugin {
		o.earlier = o.totals(false)
		o.plugin = plugin
	}
	stats = slices.DeleteFunc(stats, func(stat sdk.Stat) bool { return !statName.MatchString(stat.Name) })
	for i := range stats {
		stats[i].Source = strings.ToValidUTF8(stats[i].Source, "\ufffd")
	}
	o.tenants = largestTenants(stats)
	o.latest = map[sdk.Stat]int64{}
	for _, stat := range stats {
		if stat.Tenant.IsZero() {
			o.latest[sdk.Stat{Source: stat.Source, Name: stat.Name, Gauge: stat.Gauge}] += stat.Value
		}
	}
}

func (o *observer) totals(gauges bool) map[sdk.Stat]int64 {
	totals := map[sdk.Stat]int64{}
	maps.Copy(totals, o.earlier)
	for stat, value := range o.latest {
		if _, known := totals[stat]; (gauges || !stat.Gauge) && (known || len(totals) < mostStats) {
			totals[stat] += value
		}
	}
	return totals
}
