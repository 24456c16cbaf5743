package control

import (
	"cmp"
	"net/http"
	"os"
	"slices"
	"time"

	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/host/internal/trace"
	"github.com/kvhost/kvhost/sdk"
)

// Status is the state of a host.
type Status struct {
	PID       int    `json:"pid"`
	Engine    string `json:"engine"`
	Model     string `json:"model"`
	Namespace string `json:"namespace"`
	Listen    string `json:"listen,omitempty"`
	Uptime    int64  `json:"uptime_seconds"`
	// Restarts counts the hosts that the engine had before this one.
	Restarts int64 `json:"restarts"`
	// Off is why requests do not load.
	Off             string  `json:"off,omitempty"`
	LastReloadError *string `json:"last_reload_error"`
	// Connector is nil if there is none.
	Connector *ConnectorStatus `json:"connector"`
	// Usage is since the start.
	Usage    Usage          `json:"usage"`
	Measured trace.Measured `json:"measured"`
	// Tenants are the largest of each tier. A label can confirm a guessed salt, so only admins see them.
	Tenants []TenantStatus `json:"tenants,omitempty"`
}

// ConnectorStatus is the state of a connector, which is healthy only if all of its stores are.
type ConnectorStatus struct {
	ID          string `json:"id"`
	Up          bool   `json:"up"`
	PID         int    `json:"pid,omitempty"`
	BreakerOpen bool   `json:"resting"`
	Health
	Stores []Health `json:"stores"`
	connector.Counters
	// ErasedChunks grows while a purge runs.
	ErasedChunks int64          `json:"erased_chunks"`
	Tiers        []TierStatus   `json:"tiers"`
	Sources      []SourceStatus `json:"sources"`
}

// Health is that of a connector, or of a store behind it.
type Health struct {
	Source      string    `json:"source,omitempty"`
	Healthy     bool      `json:"healthy"`
	LastError   string    `json:"last_error,omitempty"`
	LastErrorAt time.Time `json:"last_error_at,omitzero"`
}

// TierStatus is what a store that counts its bytes holds.
type TierStatus struct {
	Source   string `json:"source"`
	Bytes    int64  `json:"bytes"`
	Capacity int64  `json:"capacity_bytes,omitempty"`
	// Oldest is how long ago its least recently used chunk was used.
	Oldest int64 `json:"oldest_seconds,omitempty"`
}

// SourceStatus is what has been measured of loads from one source.
type SourceStatus struct {
	Source         string  `json:"source"`
	Latency        float64 `json:"latency_seconds"`
	BytesPerSecond int64   `json:"bytes_per_second"`
	BacklogBytes   int64   `json:"backlog_bytes"`
	PaysOff        bool    `json:"pays_off"`
}

// TenantStatus is what one tenant holds in a tier.
type TenantStatus struct {
	Source string `json:"source"`
	Tenant string `json:"tenant"`
	Bytes  int64  `json:"bytes"`
}

// Status returns the state as of the last refresh.
func (h *Host) Status() Status {
	engine := h.options.Engine
	snapshot, speed := h.snapshot()
	s := Status{
		PID: os.Getpid(), Engine: engine.Name, Model: engine.Model, Namespace: h.options.Config.Cache.Namespace, Listen: engine.Listen,
		Uptime: int64(time.Since(h.started).Seconds()), Restarts: engine.Restarts, Off: h.whyOff(), LastReloadError: h.reloadFailure.Load(),
		Usage: h.receipts.sinceStart(),
		Measured: trace.Measured{
			Engine: engine.Name, Model: engine.Model, PrefillTokensPerSecond: speed.PrefillRate, StepSeconds: speed.Step.Seconds(),
			KVBytesPerToken: engine.KVBytesPerToken, ChunkTokens: int(engine.ChunkTokens), LocalTokens: int(engine.LocalTokens),
		},
	}
	if !h.options.Config.Connector.Enabled() {
		return s
	}
	s.Connector = connectorStatus(h.session.Spec().ID, snapshot)
	// The link is the source that has served the most.
	if sources := s.Connector.Sources; len(sources) > 0 {
		link := slices.MaxFunc(sources, func(a, b SourceStatus) int {
			return cmp.Compare(snapshot.LoadedBySource[a.Source], snapshot.LoadedBySource[b.Source])
		})
		s.Measured.LinkBytesPerSecond = link.BytesPerSecond
		s.Measured.LinkLatencySeconds = link.Latency
	}
	for _, stat := range snapshot.TenantStats {
		if stat.Name == "tenant_bytes" {
			s.Tenants = append(s.Tenants, TenantStatus{Source: stat.Source, Tenant: stat.Tenant.String(), Bytes: stat.Value})
		}
	}
	return s
}

// snapshot never waits.
func (h *Host) snapshot() (connector.Snapshot, Speed) {
	snapshot, speed := h.session.Snapshot(0), h.options.Speed()
	snapshot.OvertakenTokens = speed.OvertakenTokens
	return snapshot, speed
}

func connectorStatus(id string, s connector.Snapshot) *ConnectorStatus {
	c := &ConnectorStatus{
		ID: id, Up: s.Up, PID: s.PID, BreakerOpen: s.BreakerOpen, Counters: s.Counters, ErasedChunks: connector.ErasedChunks(s.Stats),
		Stores: []Health{}, Tiers: tiersOf(s.Stats), Sources: []SourceStatus{},
	}
	if len(s.Health) > 0 {
		c.Health = healthOf(worst(s.Health))
		c.Source = ""
		for _, store := range s.Health[1:] {
			c.Stores = append(c.Stores, healthOf(store))
		}
	}
	for _, e := range s.Sources {
		c.Sources = append(c.Sources, SourceStatus{e.Source, e.Latency.Seconds(), int64(e.BytesPerSecond), int64(e.BacklogBytes), e.PaysOff})
	}
	return c
}

func tiersOf(stats []sdk.Stat) []TierStatus {
	gauges := map[[2]string]int64{}
	for _, stat := range stats {
		gauges[[2]string{stat.Source, stat.Name}] = stat.Value
	}
	tiers := []TierStatus{}
	for _, stat := range stats {
		if source := stat.Source; stat.Name == "bytes" && stat.Gauge {
			tiers = append(tiers, TierStatus{source, stat.Value, gauges[[2]string{source, "capacity_bytes"}], gauges[[2]string{source, "oldest_seconds"}]})
		}
	}
	slices.SortFunc(tiers, func(a, b TierStatus) int { return cmp.Compare(a.Source, b.Source) })
	return tiers
}

// worst returns the entry with the latest error, among those that are down if any is.
func worst(all []sdk.Health) sdk.Health {
	return slices.MaxFunc(all, func(a, b sdk.Health) int {
		return cmp.Or(cmp.Compare(oneIf(a.Down), oneIf(b.Down)), a.LastErrorAt.Compare(b.LastErrorAt))
	})
}

func healthOf(h sdk.Health) Health {
	health := Health{Source: h.Source, Healthy: !h.Down, LastErrorAt: h.LastErrorAt.UTC()}
	if h.LastError != nil {
		health.LastError = h.LastError.Error()
	}
	return health
}

func (h *Host) serveStatus(w http.ResponseWriter, _ *http.Request) error {
	h.refresh(freshWait / 4)
	writeJSON(w, http.StatusOK, h.Status())
	return nil
}
