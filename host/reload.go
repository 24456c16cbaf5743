package host

import (
	"context"
	"fmt"
	"strings"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/serve/api"
)

// rereader returns what reads the configuration for a reload. o has the configuration
// as it was read at the start, before a model completed it.
func (o Options) rereader(layout *kv.Layout) api.ReadConfig {
	if o.Reread == nil {
		return nil
	}
	return func() (config.Config, connector.Target, error) {
		next, discovery, err := o.Reread()
		if err != nil {
			return next, connector.Target{}, err
		}
		if keys := o.Config.NeedsRestart(next); len(keys) > 0 {
			return next, connector.Target{}, fmt.Errorf("%s: cannot change while the server runs; restart it, or undo the change", strings.Join(keys, ", "))
		}
		target, err := connector.NewTarget(next, layout.LargestChunkBytes(), discovery, o.logger())
		return next, target, err
	}
}

// reloadOnSignal reloads until ctx ends.
func (o Options) reloadOnSignal(ctx context.Context, server *api.Server) {
	for {
		select {
		case <-o.ReloadSignals:
			_, _ = server.Reload(api.ReloadOptions{}) // It logs what came of it.
		case <-ctx.Done():
			return
		}
	}
}
