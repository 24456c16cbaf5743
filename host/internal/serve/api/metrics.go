package api

import (
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/control"
	"github.com/kvhost/kvhost/host/internal/enginecore"
)

// metrics holds what is observed as it happens. The rest is read off the core's
// status at each scrape.
type metrics struct {
	registry *prometheus.Registry
	// model adds vLLM's labels.
	model prometheus.Registerer

	firstToken, queueTime, latency            prometheus.Histogram
	prefill, decode, perToken                 prometheus.Histogram
	betweenTokens, promptTokens, outputTokens prometheus.Histogram
	successes, errors, handOffs               *prometheus.CounterVec
}

func newMetrics(c config.Config) *metrics {
	m := &metrics{registry: prometheus.NewRegistry()}
	m.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	m.model = prometheus.WrapRegistererWith(prometheus.Labels{"model_name": label(c.Model.Name), "engine": "0"}, m.registry)
	factory := promauto.With(m.model)
	histogram := func(name, help string) prometheus.Histogram {
		return factory.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: control.SecondsBuckets})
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
	return m
}

func (m *metrics) observeRequest(arrived time.Time, r *enginecore.Result) {
	m.successes.WithLabelValues(finishReason(r)).Inc()
	if r.TooFewHits {
		return // It had no step and no token.
	}
	m.queueTime.Observe(r.Started.Sub(arrived).Seconds())
	m.latency.Observe(time.Since(arrived).Seconds())
	m.prefill.Observe(r.FirstToken.Sub(r.Started).Seconds())
	decode := r.LastToken.Sub(r.FirstToken).Seconds()
	if m.decode.Observe(decode); r.OutputTokens > 1 {
		m.perToken.Observe(decode / float64(r.OutputTokens-1))
	}
	m.promptTokens.Observe(float64(r.PromptTokens))
	m.outputTokens.Observe(float64(r.OutputTokens))
}

func (m *metrics) observeHandOff(stored bool) {
	outcome := "lost"
	if stored {
		outcome = "stored"
	}
	m.handOffs.WithLabelValues(outcome).Inc()
}

func (s *Server) metricsHandler() handler {
	s.metrics.model.MustRegister(control.Collector(s.samples))
	s.control.Register(s.metrics.model)
	handler := promhttp.HandlerFor(s.metrics.registry, promhttp.HandlerOpts{
		ErrorHandling: promhttp.ContinueOnError, ErrorLog: s.logger.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Warn}),
	})
	return func(w http.ResponseWriter, r *http.Request) error {
		handler.ServeHTTP(patient{w}, r)
		return nil
	}
}

func (s *Server) samples() control.Samples {
	status := s.core.Status()
	out := schedulerSamples(status)
	uploading, bodyBytes := s.bodies.usage()
	out.Gauge("kvhost_requests_uploading", "Requests whose body is still arriving.", float64(uploading))
	out.Gauge("kvhost_request_body_bytes", "Bytes of the bodies that are being received or parsed.", float64(bodyBytes))
	if c := status.Requests; s.config.Connector.Enabled() {
		out.Counter("vllm:external_prefix_cache_queries", "Prompt tokens that the prefix cache lacked.", c.PromptTokens-c.LocalHitTokens)
		out.Counter("vllm:external_prefix_cache_hits", "Prompt tokens loaded from the connector.", c.ExternalHitTokens)
		out = append(out, s.control.TransferSamples()...)
	}
	return out
}

func schedulerSamples(s enginecore.Status) (out control.Samples) {
	c := s.Requests
	cached := c.LocalHitTokens + c.ExternalHitTokens
	out.Gauge("vllm:num_requests_running", "Requests in the batch.", float64(s.Running))
	out.Gauge("vllm:num_requests_waiting", "Requests that are not in the batch yet.", float64(s.Waiting+s.Holding))
	for reason, n := range map[string]int{"capacity": s.Waiting, "deferred": s.Holding} {
		out.Gauge("vllm:num_requests_waiting_by_reason", "Waiting requests; deferred ones have begun a load.", float64(n), "reason", reason)
	}
	out.Gauge("vllm:kv_cache_usage_perc", "Held fraction of the fullest pool, from 0 to 1.", s.Usage)
	out.Counter("vllm:num_preemptions", "Times that a request gave up its blocks for lack of room.", c.Preemptions)
	out.Counter("vllm:prefix_cache_queries", "Tokens looked for in the prefix cache.", c.PromptTokens)
	out.Counter("vllm:prefix_cache_hits", "Tokens found in the prefix cache.", c.LocalHitTokens)
	out.Counter("vllm:prompt_tokens", "Prompt tokens of requests that have run.", c.PromptTokens)
	out.Counter("vllm:prompt_tokens_cached", "Prompt tokens that were not computed.", cached)
	for source, n := range map[string]int64{
		"local_compute": c.PromptTokens - cached, "local_cache_hit": c.LocalHitTokens, "external_kv_transfer": c.ExternalHitTokens,
	} {
		out.Counter("vllm:prompt_tokens_by_source", "Prompt tokens by where their KV came from.", n, "source", source)
	}
	out.Counter("vllm:generation_tokens", "Tokens generated.", c.OutputTokens)
	out.Counter("kvhost_requests_aborted", "Requests whose client left.", c.Aborted)
	out.Counter("kvhost_requests_failed", "Requests that a failed load or the engine ended.", c.Failed)
	out.Counter("kvhost_wrong_kv_blocks", "Blocks that the engine found wrong. Any is a bug in kvhost.", s.Engine.WrongBlocks)
	out.Counter("kvhost_engine_restarts", "Times that the engine was started again.", s.Engine.Restarts)
	out.Gauge("kvhost_held_blocks", "Blocks held by requests and copies.", float64(s.HeldBlocks))
	out.Gauge("kvhost_stalled_seconds", "How long there has been work that did not advance.", s.Stalled.Seconds())
	return out
}

func label(text string) string { return strings.ToValidUTF8(text, "\ufffd") }
