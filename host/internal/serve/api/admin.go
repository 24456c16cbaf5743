package api

import (
	"context"
	"fmt"
	"net/http"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/control"
)

func (s *Server) newControl(o Options) *control.Host {
	return control.New(s.serving, control.Options{
		Engine: o.Describe, Config: o.Config, Session: s.core.Session(), Logger: s.logger, ReadConfig: o.ReadConfig, Forget: s.core.Forget,
		Reloaded: func(c config.Config) { s.keys.Store(&c.Server) },
		Speed: func() control.Speed {
			status := s.core.Status()
			return control.Speed{Step: status.StepTime, PrefillRate: status.PrefillRate, OvertakenTokens: status.Requests.OvertakenTokens}
		},
	})
}

// Control returns the operator's side of the server, which Serve closes.
func (s *Server) Control() *control.Host { return s.control }

func (s *Server) adminRoutes() map[string]route {
	routes := map[string]route{}
	for path, r := range s.control.Routes() {
		access := owners
		if path == control.ReloadPath {
			access = admins
		}
		routes[path] = route{r.Method, access, func(w http.ResponseWriter, request *http.Request) error { return r.Handle(patient{w}, request) }}
	}
	return routes
}

// resetCaches empties the prefix cache and, if external is set, the connector. Once it
// has begun, it goes on whatever becomes of ctx.
func (s *Server) resetCaches(ctx context.Context, external bool) error {
	if !external {
		return s.core.Reset()
	}
	reply, err := s.control.Purge(context.WithoutCancel(ctx), control.PurgeRequest{})
	if reply.Error != nil {
		return fmt.Errorf("connector %q was not wholly reset: %w", reply.Connector.ID, reply.Error)
	}
	return err
}
