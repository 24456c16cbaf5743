package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/host/internal/enginecore"
)

// ReadConfig reads the configuration again. It fails if that is bad, or changes what
// needs a restart.
type ReadConfig func() (config.Config, connector.Target, error)

// reloads is the part of a server that changes while it runs.
type reloads struct {
	keys atomic.Pointer[config.Server]
	// lastFailure is nil unless the latest reload failed.
	lastFailure atomic.Pointer[string]

	// mu is held during a reload.
	mu        sync.Mutex
	read      ReadConfig
	connector config.Connector
}

// ReloadOptions says how a reload treats the connector.
type ReloadOptions struct {
	// Force replaces it although nothing that the host can see has changed.
	Force bool
	// StopFirst stops the old one before the new one starts.
	StopFirst bool
}

// Reload applies the configuration as it is now, all or nothing, and logs what came of it.
// The connector is replaced only if its settings or programs have changed.
func (s *Server) Reload(o ReloadOptions) (replaced bool, err error) {
	s.reloads.mu.Lock()
	defer s.reloads.mu.Unlock()
	replaced, err = s.applyConfig(o)
	if err != nil {
		s.logger.Error("reload failed; the old configuration stays", "error", err)
		s.metrics.reloads.WithLabelValues("failure").Inc()
		s.reloads.lastFailure.Store(new(err.Error()))
		return false, err
	}
	s.logger.Warn("reloaded the configuration", "connector_replaced", replaced)
	s.metrics.reloads.WithLabelValues("success").Inc()
	s.reloads.lastFailure.Store(nil)
	return replaced, nil
}

func (s *Server) applyConfig(o ReloadOptions) (replaced bool, err error) {
	if s.serving.Err() != nil {
		return false, enginecore.ErrStopped
	}
	if s.reloads.read == nil {
		return false, errors.New("this server has no configuration to read again")
	}
	next, target, err := s.reloads.read()
	if err != nil {
		return false, err
	}
	if err := checkKeysStay(*s.reloads.keys.Load(), next.Server); err != nil {
		return false, err
	}
	changed := !sameConnector(s.reloads.connector, next.Connector) || s.core.ConnectorOutdated()
	replaced = next.Connector.Enabled() && (changed || o.Force)
	if replaced {
		if err := s.core.ReplaceConnector(s.serving, target, o.StopFirst); err != nil {
			return false, err
		}
	}
	s.reloads.connector = next.Connector
	s.reloads.keys.Store(&next.Server)
	return replaced, nil
}

// checkKeysStay keeps a file that is read while it is being written from opening the server to all.
func checkKeysStay(now, next config.Server) error {
	const problem = "%s is now empty; give it a value, or restart the server to run without one"
	switch {
	case now.APIKey != "" && next.APIKey == "":
		return fmt.Errorf(problem, "server.api_key")
	case now.AdminKey != "" && next.AdminKey == "":
		return fmt.Errorf(problem, "server.admin_key")
	}
	return nil
}

func sameConnector(a, b config.Connector) bool {
	a.Required = b.Required // It matters only at a start.
	return reflect.DeepEqual(a, b)
}

// awaitReload returns once no reload is under way. After s.serving has ended, none begins.
func (s *Server) awaitReload() {
	s.reloads.mu.Lock()
	defer s.reloads.mu.Unlock()
}

func (s *Server) reload(w http.ResponseWriter, r *http.Request) error {
	var o ReloadOptions
	flags := map[string]*bool{"force": &o.Force, "stop_first": &o.StopFirst}
	for key, values := range r.URL.Query() {
		var err error
		if flags[key] == nil {
			return unsupported(key, "use force or stop_first")
		}
		if *flags[key], err = strconv.ParseBool(values[0]); err != nil {
			return badParam(key, "must be true or false")
		}
	}
	replaced, err := s.Reload(o)
	switch {
	case errors.Is(err, enginecore.ErrStopped), errors.Is(err, context.Canceled):
		return enginecore.ErrStopped
	case err != nil:
		return refuse(http.StatusBadRequest, "reload_failed", "the old configuration stays: %v", err)
	}
	writeJSON(w, http.StatusOK, object{"success": true, "connector_replaced": replaced})
	return nil
}
