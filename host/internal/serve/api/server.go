// Package api is the OpenAI-compatible HTTP face of an engine core, with its health,
// status and metrics.
package api

import (
	"context"
	"errors"
	"maps"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/control"
	"github.com/kvhost/kvhost/host/internal/engine"
	"github.com/kvhost/kvhost/host/internal/enginecore"
	"github.com/kvhost/kvhost/host/internal/trace"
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
	places chan struct{}
	bodies *bodyBudget
	// answers are those of /tokenize and /detokenize, and replies those of completions.
	answers, replies answerBudget
	control          *control.Host
	// keys has those that the latest reload has read.
	keys      atomic.Pointer[config.Server]
	accessLog hclog.Logger
	routes    map[string]route
	// serving ends when the server begins to stop.
	serving     context.Context
	stopServing context.CancelFunc
	// cutOff ends when the drain timeout has passed.
	cutOff context.Context
}

// Options is what a server is made of.
type Options struct {
	enginecore.Options
	// ReadConfig and AccessLog may be nil.
	ReadConfig control.ReadConfig
	AccessLog  hclog.Logger
	// Describe is what kvhost status says of the engine.
	Describe control.Engine
}

// New starts the connector, which only Serve stops again.
func New(ctx context.Context, o Options) (*Server, error) {
	s := &Server{
		config: o.Config, tokenizer: o.Tokenizer, logger: o.Target.Env.Logger, metrics: newMetrics(o.Config), started: time.Now(),
		places: make(chan struct{}, o.Config.Scheduler.MaxNumSeqs+o.Config.Server.MaxQueued),
	}
	s.bodies = newBodyBudget(o.Config.Server.MaxBody)
	s.answers.limit = s.bodies.limit
	s.replies.limit = replyLimit(o.Config.Scheduler)
	s.accessLog = o.AccessLog
	s.serving, s.stopServing = context.WithCancel(context.Background())
	s.keys.Store(&o.Config.Server)
	o.Observe = func(r control.Request) { s.control.Observe(r) }
	var err error
	if o.Events != nil {
		s.metrics.watchEvents(o.Events)
	}
	if s.core, err = enginecore.New(ctx, o.Options); err != nil {
		return nil, err
	}
	s.control = s.newControl(o)
	s.routes = s.newRoutes()
	return s, nil
}

// Serve answers until ctx ends. Then it takes no new connection, and gives the requests
// of those that it has the drain timeout to finish.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	open := &connections{idleSince: map[net.Conn]time.Time{}}
	web := &http.Server{
		Handler: s.logged(s), ReadTimeout: clientTimeout, IdleTimeout: 2 * clientTimeout, ConnState: open.track,
		ErrorLog: s.logger.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Warn}),
	}
	var cutOff context.CancelFunc
	s.cutOff, cutOff = context.WithCancel(context.WithoutCancel(ctx))
	defer cutOff()
	ctx, fail := context.WithCancel(ctx)
	defer fail()
	var running sync.WaitGroup
	var webErr error
	running.Go(func() { s.core.Run(s.cutOff) })
	accepting := make(chan struct{})
	go func() {
		defer close(accepting)
		defer fail()
		if err := web.Serve(listener); s.serving.Err() == nil {
			webErr = err
		}
	}()

	<-ctx.Done()
	s.stopServing()
	stopListening(listener)
	<-accepting
	if !waitFor(s.config.Server.DrainTimeout, open.quiet) && len(s.places) > 0 {
		s.logger.Warn("server.drain_timeout has passed; cutting requests off", "requests", len(s.places))
	}
	cutOff()
	waitFor(cutOffGrace, open.quiet)
	_ = web.Close()
	running.Wait()
	s.control.Close()
	return errors.Join(webErr, s.core.Close())
}

type handler = func(http.ResponseWriter, *http.Request) error

type route struct {
	method string
	access access
	handle handler
}

func (s *Server) newRoutes() map[string]route {
	routes := map[string]route{
		"/v1/completions":      {http.MethodPost, clients, s.queued(s.completions(newTextAPI))},
		"/v1/chat/completions": {http.MethodPost, clients, s.queued(s.completions(newChatAPI))},
		"/tokenize":            {http.MethodPost, clients, s.queued(s.tokenize)},
		"/detokenize":          {http.MethodPost, clients, s.queued(s.detokenize)},
		"/v1/models":           {http.MethodGet, clients, s.models},
		modelPrefix:            {http.MethodGet, clients, s.model},
		"/reset_prefix_cache":  {http.MethodPost, admins, s.reset},
		"/status":              {http.MethodGet, clients, s.status},
		"/health":              {http.MethodGet, anyone, s.health},
		"/metrics":             {http.MethodGet, anyone, s.metricsHandler()},
	}
	maps.Copy(routes, s.adminRoutes())
	return routes
}

// ServeHTTP routes by itself, since every refusal must have OpenAI's shape.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if id := r.Header.Get("X-Request-Id"); id != "" {
		w.Header().Set("X-Request-Id", id)
	}
	if s.serving.Err() != nil {
		w.Header().Set("Connection", "close")
	}
	path := r.URL.Path
	if strings.HasPrefix(path, modelPrefix) {
		path = modelPrefix
	}
	route, found := s.routes[path]
	err := route.access.check(w, r, *s.keys.Load())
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
		if refusal.status == http.StatusTooManyRequests {
			w.Header().Set("Retry-After", "1")
		}
		writeJSON(w, refusal.status, errorBody{refusal})
	}
}
