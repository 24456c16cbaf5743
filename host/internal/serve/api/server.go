// Package api is the OpenAI-compatible HTTP face of an engine core, with its health,
// status and metrics.
package api

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/engine"
	"github.com/kvhost/kvhost/host/internal/replay/trace"
	"github.com/kvhost/kvhost/host/internal/serve/enginecore"
)

const (
	// clientTimeout is how long a client may take to send a request, or to accept
	// the next part of an answer.
	clientTimeout = time.Minute
	// cutOffGrace is how long requests that were cut off get to say so.
	cutOffGrace = 3 * time.Second
)

// Server answers HTTP requests.
type Server struct {
	config    config.Config
	tokenizer engine.Tokenizer
	logger    hclog.Logger
	core      *enginecore.Core
	metrics   *metrics
	started   time.Time
	unknown   unknownFields
	// recorder is nil unless the traffic is recorded.
	recorder *trace.Recorder
	// places holds a token for each request that is queued.
	places    chan struct{}
	reloads   reloads
	accessLog hclog.Logger
	// serving ends when the server begins to stop.
	serving     context.Context
	stopServing context.CancelFunc
}

// Options is what a server is made of.
type Options struct {
	enginecore.Options
	// ReadConfig and AccessLog may be nil.
	ReadConfig ReadConfig
	AccessLog  hclog.Logger
}

// New starts the connector, which only Serve stops again.
func New(ctx context.Context, o Options) (*Server, error) {
	s := &Server{
		config: o.Config, tokenizer: o.Tokenizer, logger: o.Target.Env.Logger, metrics: newMetrics(o.Config), started: time.Now(),
		places: make(chan struct{}, o.Config.Scheduler.MaxNumSeqs+o.Config.Server.MaxQueued),
	}
	s.accessLog = o.AccessLog
	s.serving, s.stopServing = context.WithCancel(context.Background())
	s.reloads.read = o.ReadConfig
	s.reloads.connector = o.Config.Connector
	s.reloads.keys.Store(&o.Config.Server)
	s.metrics.connectorID = func() string { return label(s.core.ConnectorSpec().ID) }
	s.metrics.observeReloads(&s.reloads)
	var err error
	o.ObserveCall = s.metrics.observeCall
	if o.Events != nil {
		s.metrics.watchEvents(o.Events)
	}
	s.core, err = enginecore.New(ctx, o.Options)
	return s, err
}

// Serve answers until ctx ends. Then it takes no new request, and gives those that
// it has the drain timeout to finish.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	web := &http.Server{
		Handler: s.logged(s.handler()), ReadTimeout: clientTimeout, IdleTimeout: 2 * clientTimeout,
		ErrorLog: s.logger.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Warn}),
	}
	stepping, stopStepping := context.WithCancel(context.WithoutCancel(ctx))
	defer stopStepping()
	ctx, fail := context.WithCancel(ctx)
	defer fail()
	var running sync.WaitGroup
	var webErr error
	running.Go(func() { s.core.Run(stepping) })
	running.Go(func() {
		defer fail()
		if err := web.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			webErr = err
		}
	})

	<-ctx.Done()
	s.stopServing()
	if !shutDown(web, s.config.Server.DrainTimeout) && len(s.places) > 0 {
		s.logger.Warn("server.drain_timeout has passed; cutting requests off", "requests", len(s.places))
	}
	stopStepping()
	shutDown(web, cutOffGrace)
	_ = web.Close()
	running.Wait()
	s.awaitReload()
	return errors.Join(webErr, s.core.Close())
}

func shutDown(web *http.Server, timeout time.Duration) (drained bool) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return web.Shutdown(ctx) == nil
}

type handler = func(http.ResponseWriter, *http.Request) error

type route struct {
	method string
	access access
	handle handler
}

// handler routes by itself, since every refusal must have OpenAI's shape.
func (s *Server) handler() http.Handler {
	routes := map[string]route{
		"/v1/completions":      {http.MethodPost, clients, s.queued(s.completions(newTextAPI))},
		"/v1/chat/completions": {http.MethodPost, clients, s.queued(s.completions(newChatAPI))},
		"/tokenize":            {http.MethodPost, clients, s.queued(s.tokenize)},
		"/detokenize":          {http.MethodPost, clients, s.queued(s.detokenize)},
		"/v1/models":           {http.MethodGet, clients, s.models},
		modelPrefix:            {http.MethodGet, clients, s.model},
		"/reset_prefix_cache":  {http.MethodPost, admins, s.reset},
		"/admin/reload":        {http.MethodPost, admins, s.reload},
		PurgePath:              {http.MethodPost, admins, s.purge},
		"/status":              {http.MethodGet, clients, s.status},
		"/health":              {http.MethodGet, anyone, s.health},
		"/metrics":             {http.MethodGet, anyone, s.metrics.handler(s.core, s.logger)},
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if id := r.Header.Get("X-Request-Id"); id != "" {
			w.Header().Set("X-Request-Id", id)
		}
		path := r.URL.Path
		if strings.HasPrefix(path, modelPrefix) {
			path = modelPrefix
		}
		route, found := routes[path]
		err := route.access.check(w, r, *s.reloads.keys.Load())
		switch {
		case err != nil:
		case !found:
			err = refuse(http.StatusNotFound, "unknown_url", "there is no route %q", r.URL.Path)
		case r.Method != route.method && (r.Method != http.MethodHead || route.method != http.MethodGet):
			w.Header().Set("Allow", route.method)
			err = refuse(http.StatusMethodNotAllowed, "method_not_allowed", "use %s for %s", route.method, r.URL.Path)
		default:
			err = route.handle(w, r)
		}
		if err != nil {
			refusal := asAPIError(err)
			s.metrics.errors.WithLabelValues(refusal.Code).Inc()
			writeJSON(w, refusal.status, errorBody{refusal})
		}
	})
}

// queued bounds the requests that have a body in memory, from before it is read.
func (s *Server) queued(handle handler) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		select {
		case s.places <- struct{}{}:
			defer func() { <-s.places }()
			return handle(w, r)
		default:
			w.Header().Set("Retry-After", "1")
			return refuse(http.StatusTooManyRequests, "queue_full",
				"the server has its limit of %d requests (scheduler.max_num_seqs and server.max_queued); try again later", cap(s.places))
		}
	}
}
