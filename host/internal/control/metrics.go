package control

import (
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// SecondsBuckets run from 125 µs to 4 minutes.
var SecondsBuckets = prometheus.ExponentialBuckets(0.000125, 2, 22)

// metrics holds what is observed as it happens. The rest is read at each scrape: see series.go.
type metrics struct {
	host            *Host
	reloads, chunks *prometheus.CounterVec
	calls           *prometheus.HistogramVec
	// loading and storing sum the time of those calls.
	loading, storing atomic.Int64

	mu    sync.Mutex
	tiers map[string]bool
}

func newMetrics(h *Host) *metrics {
	m := &metrics{host: h, tiers: map[string]bool{}}
	m.reloads = prometheus.NewCounterVec(prometheus.CounterOpts{Name: "kvhost_reloads_total", Help: "Reloads of the configuration."}, []string{"result"})
	// An alert sees no rise in a series that is born with its first count.
	m.reloads.WithLabelValues("success")
	m.reloads.WithLabelValues("failure")
	m.chunks = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "kvhost_connector_chunks_total", Help: "Chunks by what the connector answered for them.",
	}, []string{"connector", "op", "outcome", "tier"})
	m.calls = prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "kvhost_connector_call_seconds", Help: "Time from sending a call to its end.", Buckets: SecondsBuckets,
	}, []string{"connector", "op", "tier"})
	return m
}

// tier turns a source into a label. A connector names its sources, so their number is bounded here.
func (m *metrics) tier(source string) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.tiers[source] && len(m.tiers) >= mostSources {
		return "other"
	}
	m.tiers[source] = true
	return label(source)
}

// observeCall gives a call's time to a tier only if that served all of it.
func (m *metrics) observeCall(op client.Op, took time.Duration, reply client.Reply) {
	counts := map[sdk.Result]float64{}
	for _, result := range reply.Results {
		counts[result]++
	}
	id := m.host.connectorID()
	sole := ""
	for result, n := range counts {
		tier := m.tier(result.Source)
		m.chunks.WithLabelValues(id, op.String(), result.Outcome.String(), tier).Add(n)
		if len(counts) == 1 {
			sole = tier
		}
	}
	m.calls.WithLabelValues(id, op.String(), sole).Observe(took.Seconds())
	switch op {
	case client.OpLoad:
		m.loading.Add(int64(took))
	case client.OpStore:
		m.storing.Add(int64(took))
	}
}

// TransferSamples returns what vLLM counts of its own offloading, for a host that stands in for it.
func (h *Host) TransferSamples() (out Samples) {
	const help = "Seconds that these jobs spent in the connector."
	s := h.session.Snapshot(0)
	out.Counter("vllm:kv_offload_load_bytes", "KV bytes loaded and verified.", s.LoadedBytes)
	out.Counter("vllm:kv_offload_store_bytes", "KV bytes stored.", s.StoredBytes)
	out.seconds("vllm:kv_offload_load_time", help, time.Duration(h.metrics.loading.Load()).Seconds())
	out.seconds("vllm:kv_offload_store_time", help, time.Duration(h.metrics.storing.Load()).Seconds())
	return out
}

// Register adds the host's series to a registry.
func (h *Host) Register(registry prometheus.Registerer) {
	registry.MustRegister(h.metrics.reloads, h.metrics.chunks, h.metrics.calls, Collector(h.samples))
}

// serveMetrics also gives the engine's own names for the series, if the query has their prefix.
func (h *Host) serveMetrics(w http.ResponseWriter, r *http.Request) {
	registry := prometheus.NewRegistry()
	h.Register(registry)
	if prefix := r.URL.Query().Get("prefix"); prefix != "" {
		registry.MustRegister(Collector(func() Samples { return h.EngineSamples(prefix) }))
	}
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}).ServeHTTP(w, r)
}

// Collector reads samples at each scrape.
type Collector func() Samples

// Describe leaves it unchecked, since connectors name figures of their own.
func (Collector) Describe(chan<- *prometheus.Desc) {}

// Collect implements [prometheus.Collector].
func (c Collector) Collect(out chan<- prometheus.Metric) {
	for _, sample := range c() {
		var names, values []string
		for pair := range slices.Chunk(sample.Labels, 2) {
			names = append(names, pair[0])
			values = append(values, pair[1])
		}
		kind := prometheus.GaugeValue
		if sample.Counter {
			kind = prometheus.CounterValue
			sample.Name += "_total"
		}
		description := prometheus.NewDesc(sample.Name, sample.Help, names, nil)
		metric, err := prometheus.NewConstMetric(description, kind, sample.Value, values...)
		if err != nil {
			metric = prometheus.NewInvalidMetric(description, err)
		}
		out <- metric
	}
}
