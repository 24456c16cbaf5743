package host

import (
	"context"
	"fmt"
	"strings"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/host/internal/control"
)

// rereader returns what reads the configuration for a reload. o has the configuration
// as it was read at the start, before a model or an engine completed it. complete, if
// set, gives the connector its defaults.
func (o Options) rereader(largestChunk int, complete func(config.Connector) (config.Connector, error)) control.ReadConfig {
	if o.Reread == nil {
		return nil
	}
	return func() (config.Config, connector.Target, error) {
		next, discovery, err := o.Reread()
		if err != nil {
			return next, connector.Target{}, err
		}
		if keys := o.Config.NeedsRestart(next); len(keys) > 0 {
			return next, connector.Target{}, fmt.Errorf("%s: cannot change while the host runs; restart it, or undo the change", strings.Join(keys, ", "))
		}
		if complete != nil {
			if next.Connector, err = complete(next.Connector); err != nil {
				return next, connector.Target{}, err
			}
		}
		target, err := connector.NewTarget(next, largestChunk, discovery, o.logger())
		return next, target, err
	}
}

// reloadOnSignal reloads until ctx ends.
func (o Options) reloadOnSignal(ctx context.Context, host *control.Host) {
	for {
		select {
		case <-o.ReloadSignals:
			_, _ = host.Reload(control.ReloadOptions{}) // It logs what came of it.
		case <-ctx.Done():
			return
		}
	}
}
