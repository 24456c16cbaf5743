package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/sdk"
)

// ReadConfig reads the configuration again. It fails if that is bad, or changes what
// needs a restart.
type ReadConfig func() (config.Config, connector.Target, error)

// ReloadOptions says how a reload treats the connector.
type ReloadOptions struct {
	// Force replaces it although nothing that the host can see has changed, or a store would stop working.
	Force bool
	// StopFirst stops the old one before the new one starts. It is for two that cannot run
	// side by side, such as on one port.
	StopFirst bool
}

type reloadReply struct {
	Replaced bool `json:"connector_replaced"`
	Success  bool `json:"success"`
}

// Reload applies the configuration as it is now, all or nothing, and logs what came of it.
// The connector is replaced only if its settings or programs have changed.
func (h *Host) Reload(o ReloadOptions) (replaced bool, err error) {
	h.changing.Lock()
	defer h.changing.Unlock()
	if replaced, err = h.applyConfig(o); err != nil {
		h.options.Logger.Error("reload failed; the old configuration stays", "error", err)
		h.metrics.reloads.WithLabelValues("failure").Inc()
		h.reloadFailure.Store(new(err.Error()))
		return false, err
	}
	h.options.Logger.Warn("reloaded the configuration", "connector_replaced", replaced)
	h.metrics.reloads.WithLabelValues("success").Inc()
	h.reloadFailure.Store(nil)
	return replaced, nil
}

func (h *Host) applyConfig(o ReloadOptions) (replaced bool, err error) {
	if h.running.Err() != nil {
		return false, ErrStopping
	}
	if h.options.ReadConfig == nil {
		return false, errors.New("this host has no configuration to read again")
	}
	next, target, err := h.options.ReadConfig()
	if err != nil {
		return false, err
	}
	if err := checkKeysStay(h.config.Server, next.Server); err != nil {
		return false, err
	}
	changed := !sameConnector(h.config.Connector, next.Connector) || h.session.Outdated()
	replaced = next.Connector.Enabled() && (changed || o.Force)
	if replaced {
		if err := h.replaceConnector(target, o); err != nil {
			return false, err
		}
	}
	h.config.Connector = next.Connector
	h.config.Server = next.Server
	if h.options.Reloaded != nil {
		h.options.Reloaded(next)
	}
	return replaced, nil
}

// replaceConnector starts another connector and, only if that opens, stops the old one.
// Requests run without either from the old one's last job until it has flushed, so the new
// one finds all that it wrote.
func (h *Host) replaceConnector(target connector.Target, o ReloadOptions) (err error) {
	before := h.session.Snapshot(0).Health
	launch := func() (*connector.Plugin, error) {
		plugin, err := h.session.Launch(h.running, &target)
		switch {
		case err != nil && !o.StopFirst:
			return nil, fmt.Errorf("the new connector did not start beside the old one: %w", err)
		case err != nil:
			return nil, err
		}
		if err := h.checkStoresStay(before, plugin); err != nil && !o.Force {
			return nil, errors.Join(err, plugin.Close())
		}
		return plugin, nil
	}
	var launched *connector.Plugin
	if !o.StopFirst {
		if launched, err = launch(); err != nil {
			return err
		}
	}
	next := func() (*connector.Plugin, error) {
		if o.StopFirst {
			return launch()
		}
		return launched, nil
	}
	err = h.paused(connector.FinishLoads, func() error { return h.session.Replace(h.running, &target, next) })
	if errors.Is(err, ErrStopping) && launched != nil {
		_ = launched.Close() // It has had no call.
	}
	return err
}

// checkStoresStay keeps a mistyped key or address from replacing one that works. A connector
// such as multi opens although a store is down.
func (h *Host) checkStoresStay(before []sdk.Health, launched *connector.Plugin) error {
	ctx, cancel := context.WithTimeout(h.running, launched.Spec().StartTimeout)
	defer cancel()
	_, _ = launched.Stats(ctx) // Its health comes with them.
	for _, next := range launched.Health() {
		if next.Down && slices.ContainsFunc(before, func(store sdk.Health) bool { return store.Source == next.Source && !store.Down }) {
			return fmt.Errorf("%q works now, and not with the new settings: %w; mend them, or use --force", cmp.Or(next.Source, launched.Spec().ID), next.LastError)
		}
	}
	return nil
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

func (h *Host) serveReload(w http.ResponseWriter, r *http.Request) error {
	set, err := readFlags(r.URL.Query(), "force", "stop_first")
	if err != nil {
		return err
	}
	replaced, err := h.Reload(ReloadOptions{Force: set["force"], StopFirst: set["stop_first"]})
	switch {
	case err != nil && h.running.Err() != nil:
		return ErrStopping
	case err != nil:
		return refuse(http.StatusBadRequest, "reload_failed", "the old configuration stays: %v", err)
	}
	writeJSON(w, http.StatusOK, reloadReply{Replaced: replaced, Success: true})
	return nil
}
