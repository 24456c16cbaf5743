package control

import (
	"errors"
	"slices"
	"strings"

	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/sdk"
)

// Sample is the present value of one series.
type Sample struct {
	// Name lacks a counter's _total.
	Name    string  `json:"name"`
	Help    string  `json:"help"`
	Counter bool    `json:"counter"`
	Value   float64 `json:"value"`
	// Labels are name, value, name, value and so on.
	Labels []string `json:"labels,omitempty"`
}

// Samples collects them.
type Samples []Sample

// Gauge adds a level.
func (s *Samples) Gauge(name, help string, value float64, labels ...string) {
	*s = append(*s, Sample{Name: name, Help: help, Value: value, Labels: labels})
}

// Counter adds a count since the start.
func (s *Samples) Counter(name, help string, value int64, labels ...string) {
	s.seconds(name, help, float64(value), labels...)
}

func (s *Samples) seconds(name, help string, value float64, labels ...string) {
	*s = append(*s, Sample{Name: name, Help: help, Counter: true, Value: value, Labels: labels})
}

func label(text string) string { return strings.ToValidUTF8(text, "\ufffd") }

func oneIf(set bool) float64 {
	if set {
		return 1
	}
	return 0
}

const (
	helpUp          = "Whether kvhost and its connector run."
	helpHealthy     = "Whether the tier works; without a tier, whether all of the connector does."
	helpPrefill     = "Measured speed of prefill, for a prompt of 4,096 tokens."
	helpLatency     = "Measured time of a small load."
	helpBandwidth   = "Measured speed of loads."
	helpPaysOff     = "Whether loading has lately been quicker than computing."
	helpFromPlugins = "As the connector reports it."
)

// hostSamples are the same under both sets of names, but for the prefix.
func (h *Host) hostSamples(prefix string) (out Samples) {
	usage := h.receipts.sinceStart()
	for reason := range Reason(len(reasons)) {
		out.Counter(prefix+"missed_tokens", "Prompt tokens that were computed, by the reason.", usage.Missed[reason], "reason", reason.String())
	}
	out.seconds(prefix+"saved_seconds", "Prefill that loads replaced, less the wait for them, over the requests that gained.", usage.Saved)
	out.seconds(prefix+"waited_seconds", "Time that lookups and loads held up first tokens.", usage.Waited)
	out.Counter(prefix+"restarts", "Times that an engine started kvhost itself again.", h.options.Engine.Restarts)
	out.Gauge(prefix+"cache_off", "Whether the cache has turned itself off.", oneIf(*h.off.Load() != ""))
	out.Gauge(prefix+"last_reload_successful", "Whether the latest reload, if there was one, worked.", oneIf(h.reloadFailure.Load() == nil))
	return out
}

// samples returns the series that start with kvhost_, which the dashboard and the alerts use.
func (h *Host) samples() Samples {
	snapshot, speed := h.snapshot()
	out := h.hostSamples("kvhost_")
	out.Gauge("kvhost_engine_step_seconds", "Measured fixed cost of a step.", speed.Step.Seconds())
	out.Gauge("kvhost_engine_prefill_tokens_per_second", helpPrefill, speed.PrefillRate)
	if h.options.Samples != nil {
		out = append(out, h.options.Samples()...)
	}
	if h.options.Config.Connector.Enabled() {
		for _, sample := range slices.Concat(h.connectorSamples(snapshot), healthSamples(snapshot.Health), tierSamples(snapshot)) {
			sample.Labels = append(sample.Labels, "connector", h.connectorID())
			out = append(out, sample)
		}
	}
	return out
}

func (h *Host) connectorID() string { return label(h.session.Spec().ID) }

func (h *Host) connectorSamples(s connector.Snapshot) (out Samples) {
	out.Gauge("kvhost_connector_up", helpUp, oneIf(s.Up))
	out.Gauge("kvhost_connector_resting", "Whether a circuit breaker keeps calls from the connector.", oneIf(s.BreakerOpen))
	for _, c := range s.Table() {
		switch {
		case c.Op != "":
			out.Counter("kvhost_connector_"+c.Metric, "Lookups, loads and stores that failed.", c.Value, "op", c.Op)
		case c.Name == "loaded_bytes":
			byTier := map[string]int64{"": c.Value}
			for source, n := range s.LoadedBySource {
				byTier[h.metrics.tier(source)] += n
				byTier[""] -= n
			}
			for tier, n := range byTier {
				out.Counter("kvhost_connector_"+c.Metric, c.Help, n, "tier", tier)
			}
		default:
			out.Counter("kvhost_connector_"+c.Metric, c.Help, c.Value)
		}
	}
	return out
}

// tierSamples gives what the host has measured of each tier, and what each says itself.
func tierSamples(s connector.Snapshot) (out Samples) {
	for _, e := range s.Sources {
		tier := label(e.Source)
		out.Gauge("kvhost_connector_latency_seconds", helpLatency, e.Latency.Seconds(), "tier", tier)
		out.Gauge("kvhost_connector_bandwidth_bytes_per_second", helpBandwidth, e.BytesPerSecond, "tier", tier)
		out.Gauge("kvhost_connector_backlog_bytes", "Bytes of loads that are under way.", float64(e.BacklogBytes), "tier", tier)
		out.Gauge("kvhost_connector_pays_off", helpPaysOff, oneIf(e.PaysOff), "tier", tier)
	}
	for _, stat := range s.Stats {
		out = append(out, Sample{
			Name: "kvhost_tier_" + stat.Name, Help: helpFromPlugins, Counter: !stat.Gauge, Value: float64(stat.Value), Labels: []string{"tier", stat.Source},
		})
	}
	return out
}

// healthSamples gives an error's class and not its text, since /metrics needs no key.
func healthSamples(all []sdk.Health) (out Samples) {
	for i, h := range all {
		tier := label(h.Source)
		if i == 0 {
			h = worst(all)
		}
		out.Gauge("kvhost_connector_healthy", helpHealthy, oneIf(!h.Down), "tier", tier)
		if !h.LastErrorAt.IsZero() {
			out.Gauge("kvhost_connector_last_error_timestamp_seconds", "When the tier last failed, and how.",
				float64(h.LastErrorAt.UnixMilli())/1000, "tier", tier, "class", classOf(h.LastError))
		}
	}
	return out
}

func classOf(err error) string {
	switch {
	case errors.Is(err, sdk.ErrDenied):
		return "denied"
	case errors.Is(err, sdk.ErrFull):
		return "full"
	case errors.Is(err, sdk.ErrTooLarge):
		return "too_large"
	case errors.Is(err, connector.ErrTimedOut):
		return "timeout"
	case errors.Is(err, connector.ErrDamaged):
		return "damaged"
	}
	return "unavailable"
}

// EngineSamples returns the series that another engine publishes among its own, after a prefix.
func (h *Host) EngineSamples(prefix string) Samples {
	s, speed := h.snapshot()
	out := h.hostSamples(prefix)
	out.Gauge(prefix+"up", helpUp, oneIf(s.Up))
	out.Gauge(prefix+"healthy", "Whether every store works too.", oneIf(s.Up && len(s.Health) > 0 && !worst(s.Health).Down))
	out.Gauge(prefix+"prefill_tokens_per_second", helpPrefill, speed.PrefillRate)
	for _, c := range s.Table() {
		out.Counter(prefix+c.InEngines, c.Help, c.Value)
	}
	for _, e := range s.Sources {
		source := label(e.Source)
		out.Gauge(prefix+"source_latency_seconds", helpLatency, e.Latency.Seconds(), "source", source)
		out.Gauge(prefix+"source_bytes_per_second", helpBandwidth, e.BytesPerSecond, "source", source)
		out.Gauge(prefix+"source_pays_off", helpPaysOff, oneIf(e.PaysOff), "source", source)
	}
	for _, stat := range s.Stats {
		out.Gauge(prefix+"connector_stat", helpFromPlugins, float64(stat.Value), "source", stat.Source, "name", stat.Name)
	}
	return out
}
