package api

import (
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/host/internal/core/scheduler"
	"github.com/kvhost/kvhost/host/internal/enginecore"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// metrics holds what is observed as it happens. The rest is read off the core's
// status at each scrape.
type metrics struct {
	registry *prometheus.Registry
	// model adds vLLM's labels.
	model        prometheus.Registerer
	hasConnector bool
	// connectorID gives the label of the connector, which a reload may change.
	connectorID func() string

	firstToken, queueTime, latency            prometheus.Histogram
	prefill, decode, perToken                 prometheus.Histogram
	betweenTokens, promptTokens, outputTokens prometheus.Histogram
	// transferTime is for loads and stores, if there is a connector.
	transferTime              map[client.Op]prometheus.Counter
	successes, errors, chunks *prometheus.CounterVec
	handOffs, reloads         *prometheus.CounterVec
	calls                     *prometheus.HistogramVec
	tiers                     tierNames
}

func newMetrics(c config.Config) *metrics {
	m := &metrics{registry: prometheus.NewRegistry()}
	m.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	m.model = prometheus.WrapRegistererWith(prometheus.Labels{"model_name": label(c.Model.Name), "engine": "0"}, m.registry)
	m.hasConnector = c.Connector.Enabled()
	factory, seconds := promauto.With(m.model), prometheus.ExponentialBuckets(0.000125, 2, 22)
	histogram := func(name, help string) prometheus.Histogram {
		return factory.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: seconds})
	}
	m.firstToken = histogram("vllm:time_to_first_token_seconds", "Time from a request's arrival to its first token.")
	m.queueTime = histogram("vllm:request_queue_time_seconds", "Time from a request's arrival to its first step.")
	m.latency = histogram("vllm:e2e_request_latency_seconds", "Time from a request's arrival to the end of its answer.")
	m.prefill = histogram("vllm:request_prefill_time_seconds", "Time from a request's first step to its first token.")
	m.decode = histogram("vllm:request_decode_time_seconds", "Time from a request's first token to its last.")
	m.perToken = histogram("vllm:request_time_per_output_token_seconds", "A request's mean time between tokens.")
	m.betweenTokens = histogram("vllm:inter_token_latency_seconds", "Time from one token of a request to the next.")
	tokens := prometheus.ExponentialBuckets(1, 2, 21)
	m.promptTokens = factory.NewHistogram(prometheus.HistogramOpts{Name: "vllm:request_prompt_tokens", Help: "A request's prompt tokens.", Buckets: tokens})
	m.outputTokens = factory.NewHistogram(prometheus.HistogramOpts{Name: "vllm:request_generation_tokens", Help: "A request's output tokens.", Buckets: tokens})
	// Routers read the size of the prefix cache from these labels, under vLLM's names.
	factory.NewGauge(prometheus.GaugeOpts{Name: "vllm:cache_config_info", Help: "The prefix cache's settings.", ConstLabels: prometheus.Labels{
		"block_size": fmt.Sprint(c.Cache.BlockTokens), "num_gpu_blocks": fmt.Sprint(c.Cache.Blocks), "enable_prefix_caching": "True",
	}}).Set(1)
	if m.hasConnector {
		m.transferTime = map[client.Op]prometheus.Counter{}
		for _, op := range []client.Op{client.OpLoad, client.OpStore} {
			m.transferTime[op] = factory.NewCounter(prometheus.CounterOpts{
				Name: "vllm:kv_offload_" + op.String() + "_time_total", Help: "Seconds that these jobs spent in the connector.",
			})
		}
	}
	m.successes = factory.NewCounterVec(prometheus.CounterOpts{
		Name: "vllm:request_success_total", Help: "Requests that were answered in full.",
	}, []string{"finished_reason"})
	m.successes.WithLabelValues("stop")
	m.successes.WithLabelValues("length")
	m.handOffs = factory.NewCounterVec(prometheus.CounterOpts{
		Name: "kvhost_handoffs_total", Help: "Prefills for a remote decoder, by whether their KV was stored in time.",
	}, []string{"outcome"})
	m.errors = factory.NewCounterVec(prometheus.CounterOpts{Name: "kvhost_http_errors_total", Help: "Errors sent to clients."}, []string{"code"})
	// An alert sees no rise in a series that is born with its first count.
	m.errors.WithLabelValues("queue_full")
	m.errors.WithLabelValues("bodies_full")
	m.errors.WithLabelValues("answers_full")
	m.reloads = factory.NewCounterVec(prometheus.CounterOpts{Name: "kvhost_reloads_total", Help: "Reloads of the configuration."}, []string{"result"})
	m.reloads.WithLabelValues("success")
	m.reloads.WithLabelValues("failure")
	m.chunks = factory.NewCounterVec(prometheus.CounterOpts{
		Name: "kvhost_connector_chunks_total", Help: "Chunks by what the connector answered for them.",
	}, []string{"connector", "op", "outcome", "tier"})
	m.calls = factory.NewHistogramVec(prometheus.HistogramOpts{
		Name: "kvhost_connector_call_seconds", Help: "Time from sending a call to its end.", Buckets: seconds,
	}, []string{"connector", "op", "tier"})
	return m
}

func (m *metrics) observeRequest(arrived time.Time, r *enginecore.Result) {
	m.queueTime.Observe(r.Started.Sub(arrived).Seconds())
	m.firstToken.Observe(r.FirstToken.Sub(arrived).Seconds())
	m.latency.Observe(time.Since(arrived).Seconds())
	m.prefill.Observe(r.FirstToken.Sub(r.Started).Seconds())
	decode := r.LastToken.Sub(r.FirstToken).Seconds()
	if m.decode.Observe(decode); r.OutputTokens > 1 {
		m.perToken.Observe(decode / float64(r.OutputTokens-1))
	}
	m.promptTokens.Observe(float64(r.PromptTokens))
	m.outputTokens.Observe(float64(r.OutputTokens))
	m.successes.WithLabelValues(finishReason(r)).Inc()
}

func (m *metrics) observeHandOff(stored bool) {
	outcome := "lost"
	if stored {
		outcome = "stored"
	}
	m.handOffs.WithLabelValues(outcome).Inc()
}

// observeCall gives a call's time to a tier only if that served all of it.
func (m *metrics) observeCall(op client.Op, took time.Duration, reply client.Reply) {
	counts := map[sdk.Result]float64{}
	for _, result := range reply.Results {
		counts[result]++
	}
	id := m.connectorID()
	sole := ""
	for result, n := range counts {
		tier := m.tiers.label(result.Source)
		if m.chunks.WithLabelValues(id, op.String(), result.Outcome.String(), tier).Add(n); len(counts) == 1 {
			sole = tier
		}
	}
	m.calls.WithLabelValues(id, op.String(), sole).Observe(took.Seconds())
	if total := m.transferTime[op]; total != nil {
		total.Add(took.Seconds())
	}
}

func (s *Server) metricsHandler() handler {
	s.metrics.model.MustRegister(scraper{s.metrics, s})
	handler := promhttp.HandlerFor(s.metrics.registry, promhttp.HandlerOpts{
		ErrorHandling: promhttp.ContinueOnError, ErrorLog: s.logger.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Warn}),
	})
	return func(w http.ResponseWriter, r *http.Request) error {
		handler.ServeHTTP(patient{w}, r)
		return nil
	}
}

// statsWait is how long a scrape or /status waits for the connector's own figures.
const statsWait = time.Second

// scraper is an unchecked collector, since connectors name figures of their own.
type scraper struct {
	*metrics
	server *Server
}

func (scraper) Describe(chan<- *prometheus.Desc) {}

func (s scraper) Collect(out chan<- prometheus.Metric) {
	status := s.server.core.Status()
	collectScheduler(samples{out: out}, status)
	s.server.collect(samples{out: out})
	if s.hasConnector {
		snapshot := s.server.core.Connector(statsWait)
		labelled := samples{out, prometheus.Labels{"connector": s.connectorID()}}
		s.collectConnector(labelled, status.Requests, snapshot)
		collectSources(labelled, snapshot)
		collectHealth(labelled, snapshot.Health)
	}
}

func (s *Server) collect(out samples) {
	uploading, bodyBytes := s.bodies.usage()
	out.gauge("kvhost_requests_uploading", "Requests whose body is still arriving.", float64(uploading))
	out.gauge("kvhost_request_body_bytes", "Bytes of the bodies that are being received or parsed.", float64(bodyBytes))
	out.gauge("kvhost_last_reload_successful", "Whether the latest reload, if there was one, worked.", oneIf(s.reloads.lastFailure.Load() == nil))
}

func collectScheduler(out samples, s enginecore.Status) {
	c := s.Requests
	cached := c.LocalHitTokens + c.ExternalHitTokens
	out.gauge("vllm:num_requests_running", "Requests in the batch.", float64(s.Running))
	out.gauge("vllm:num_requests_waiting", "Requests that are not in the batch yet.", float64(s.Waiting+s.Holding))
	for reason, n := range map[string]int{"capacity": s.Waiting, "deferred": s.Holding} {
		out.gauge("vllm:num_requests_waiting_by_reason", "Waiting requests; deferred ones have begun a load.", float64(n), "reason", reason)
	}
	out.gauge("vllm:kv_cache_usage_perc", "Held fraction of the fullest pool, from 0 to 1.", s.Usage)
	out.counter("vllm:num_preemptions", "Times that a request gave up its blocks for lack of room.", c.Preemptions)
	out.counter("vllm:prefix_cache_queries", "Tokens looked for in the prefix cache.", c.PromptTokens)
	out.counter("vllm:prefix_cache_hits", "Tokens found in the prefix cache.", c.LocalHitTokens)
	out.counter("vllm:prompt_tokens", "Prompt tokens of requests that have run.", c.PromptTokens)
	out.counter("vllm:prompt_tokens_cached", "Prompt tokens that were not computed.", cached)
	for source, n := range map[string]int64{
		"local_compute": c.PromptTokens - cached, "local_cache_hit": c.LocalHitTokens, "external_kv_transfer": c.ExternalHitTokens,
	} {
		out.counter("vllm:prompt_tokens_by_source", "Prompt tokens by where their KV came from.", n, "source", source)
	}
	out.counter("vllm:generation_tokens", "Tokens generated.", c.OutputTokens)
	out.counter("kvhost_requests_aborted", "Requests whose client left.", c.Aborted)
	out.counter("kvhost_requests_failed", "Requests that a failed load or the engine ended.", c.Failed)
	out.counter("kvhost_wrong_kv_blocks", "Blocks that the engine found wrong. Any is a bug in kvhost.", s.Engine.WrongBlocks)
	out.counter("kvhost_engine_restarts", "Times that the engine was started again.", s.Engine.Restarts)
	out.gauge("kvhost_held_blocks", "Blocks held by requests and copies.", float64(s.HeldBlocks))
	out.gauge("kvhost_engine_step_seconds", "Measured fixed cost of a step.", s.StepTime.Seconds())
	out.gauge("kvhost_engine_prefill_tokens_per_second", "Measured speed of prefill, for a prompt of 4,096 tokens.", s.PrefillRate)
	out.gauge("kvhost_stalled_seconds", "How long there has been work that did not advance.", s.Stalled.Seconds())
}

func (m *metrics) collectConnector(out samples, c scheduler.Counts, s connector.Snapshot) {
	plain := samples{out: out.out}
	plain.counter("vllm:external_prefix_cache_queries", "Prompt tokens that the prefix cache lacked.", c.PromptTokens-c.LocalHitTokens)
	plain.counter("vllm:external_prefix_cache_hits", "Prompt tokens loaded from the connector.", c.ExternalHitTokens)
	plain.counter("vllm:kv_offload_load_bytes", "KV bytes loaded and verified.", s.LoadedBytes)
	plain.counter("vllm:kv_offload_store_bytes", "KV bytes stored.", s.StoredBytes)

	out.gauge("kvhost_connector_up", "Whether the connector is running.", oneIf(s.Up))
	out.gauge("kvhost_connector_resting", "Whether a circuit breaker keeps calls from the connector.", oneIf(s.BreakerOpen))
	out.counter("kvhost_connector_restarts", "Times that the connector or a child of it was started again.", s.PluginRestarts)
	out.counter("kvhost_connector_rejected_chunks", "Loaded chunks that failed their seal.", s.RejectedChunks)
	out.counter("kvhost_connector_dropped_chunks", "Chunks that the host gave up storing.", s.DroppedChunks)
	out.counter("kvhost_connector_timeouts", "Deadlines that the connector missed.", s.Timeouts)
	out.counter("kvhost_connector_overtaken_tokens", "Prompt tokens that were computed although the connector had them.", c.OvertakenTokens)
	out.counter("kvhost_connector_violations", "Replies that broke the contract.", s.ContractViolations)
	for op, n := range map[string]int64{"lookup": s.LookupFailures, "load": s.LoadFailures, "store": s.StoreFailures} {
		out.counter("kvhost_connector_failures", "Lookups, loads and stores that failed.", n, "op", op)
	}
	byTier := map[string]int64{"": s.LoadedBytes}
	for source, n := range s.LoadedBySource {
		byTier[m.tiers.label(source)] += n
		byTier[""] -= n
	}
	for tier, n := range byTier {
		out.counter("kvhost_connector_loaded_bytes", "KV bytes loaded and verified, by the tier that served them.", n, "tier", tier)
	}
}

// collectSources gives what the host has measured of each tier, and what each says itself.
func collectSources(out samples, s connector.Snapshot) {
	for _, e := range s.Sources {
		tier := []string{"tier", label(e.Source)}
		out.gauge("kvhost_connector_latency_seconds", "Measured time of a small load.", e.Latency.Seconds(), tier...)
		out.gauge("kvhost_connector_bandwidth_bytes_per_second", "Measured speed of loads.", e.BytesPerSecond, tier...)
		out.gauge("kvhost_connector_backlog_bytes", "Bytes of loads that are under way.", float64(e.BacklogBytes), tier...)
		out.gauge("kvhost_connector_pays_off", "Whether loading has lately been quicker than computing.", oneIf(e.PaysOff), tier...)
	}
	const help = "As the connector reports it."
	for _, stat := range s.TenantStats {
		out.gauge("kvhost_tier_"+stat.Name, help, float64(stat.Value), "tier", stat.Source, "tenant", stat.Tenant.String())
	}
	for _, stat := range s.Stats {
		if stat.Gauge {
			out.gauge("kvhost_tier_"+stat.Name, help, float64(stat.Value), "tier", stat.Source)
		} else {
			out.counter("kvhost_tier_"+stat.Name, help, stat.Value, "tier", stat.Source)
		}
	}
}

func oneIf(set bool) float64 {
	if set {
		return 1
	}
	return 0
}

// samples sends figures that have some labels in common. More come as name, value.
type samples struct {
	out    chan<- prometheus.Metric
	labels prometheus.Labels
}

func (s samples) gauge(name, help string, value float64, labels ...string) {
	s.send(prometheus.GaugeValue, name, help, value, labels)
}

func (s samples) counter(name, help string, value int64, labels ...string) {
	s.send(prometheus.CounterValue, name+"_total", help, float64(value), labels)
}

func (s samples) send(kind prometheus.ValueType, name, help string, value float64, labels []string) {
	var names, values []string
	for pair := range slices.Chunk(labels, 2) {
		names, values = append(names, pair[0]), append(values, pair[1])
	}
	description := prometheus.NewDesc(name, help, names, s.labels)
	metric, err := prometheus.NewConstMetric(description, kind, value, values...)
	if err != nil {
		metric = prometheus.NewInvalidMetric(description, err)
	}
	s.out <- metric
}
