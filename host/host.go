// Package host runs the scheduler against a connector. It is what the kvhost
// command needs, and no more.
package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sort"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/scheduler"
	"github.com/kvhost/kvhost/sdk"
)

// Options is what every job of the host needs.
type Options struct {
	Config    config.Config
	Discovery sdk.Discovery
	// Logger may be nil.
	Logger hclog.Logger
	// Record, if set, gets the traffic of [Serve] as a trace, without any text or token.
	Record io.Writer
	// Reread, if set, lets [Serve] reload: it returns the configuration as it is now.
	Reread func() (config.Config, sdk.Discovery, error)
	// ReloadSignals makes [Serve] reload each time that it receives.
	ReloadSignals <-chan os.Signal
	// AccessLog, if set, gets an entry for each request to [Serve].
	AccessLog hclog.Logger
}

// MostDefaultWindow is how far the transfer window grows for a connector's concurrency,
// unless connector.window is set.
const MostDefaultWindow sdk.Size = connector.MostDefaultWindow

// ErrInput marks an error that the user fixes in a trace or the configuration. A
// connector that cannot be found, started or opened counts as one.
var ErrInput = errors.New("bad input")

type inputError struct{ error }

func (e inputError) Unwrap() []error { return []error{e.error, ErrInput} }

func (o Options) logger() hclog.Logger { return cmp.Or(o.Logger, hclog.NewNullLogger()) }

// prepare checks the settings that depend on the model's layout or on this machine.
func (o Options) prepare() (*kv.Layout, connector.Target, error) {
	layout := kv.NewLayout(o.Config)
	target, err := connector.NewTarget(o.Config, layout.LargestChunkBytes(), o.Discovery, o.logger())
	if total := machineMemory(); layout.PoolBytes() > total {
		err = errors.Join(err, fmt.Errorf("cache.blocks: the pools would take %v and this machine or container has %v; lower it, or the sizes in model.groups",
			sdk.Size(layout.PoolBytes()), sdk.Size(total)))
	} else if o.Config.Model.Path == "" {
		err = errors.Join(err, checkDataLimit(layout))
	}
	if err != nil {
		return nil, connector.Target{}, inputError{err}
	}
	return layout, target, nil
}

// warnOfShortPools says so if a request of the longest length could never run.
func (o Options) warnOfShortPools(layout *kv.Layout) {
	limits := o.Config.Scheduler
	longest := sort.Search(int(limits.MaxModelLen), func(n int) bool { return scheduler.Fits(limits, layout, sdk.Tokens(n), 1) != nil })
	if longest < int(limits.MaxModelLen) {
		o.logger().Warn("scheduler.max_model_len is more than the pools hold, so the longest requests will be refused; lower it, or raise cache.blocks",
			"max_model_len", limits.MaxModelLen, "pools_hold", longest)
	}
}

// startError blames the configuration, unless the start was interrupted.
func startError(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return err
	}
	return inputError{err}
}

// withPlugin starts the configured connector, if there is one, for as long as use takes.
func (o Options) withPlugin(ctx context.Context, use func(*connector.Plugin) error) error {
	_, target, err := o.prepare()
	if err != nil || !o.Config.Connector.Enabled() {
		return err
	}
	plugin, err := target.StartSized(ctx)
	if err != nil {
		return startError(ctx, err)
	}
	return errors.Join(use(plugin), plugin.Close())
}

// Check loads the model, if there is one, and returns the configuration as that
// completes it. It opens the connector and returns its settings too, with defaults
// filled in and secrets hidden. Without a connector they are nil. The configuration's
// window is the size that a run would use.
func Check(ctx context.Context, o Options) (_ config.Config, connectorSettings map[string]any, err error) {
	if o.Config.Model.Path != "" {
		model, err := o.loadModel(ctx)
		if err != nil {
			return config.Config{}, nil, err
		}
		defer model.Close()
	}
	o.warnOfShortPools(kv.NewLayout(o.Config))
	// A store that is down fails a check, whatever a server would do about it.
	strict := o
	strict.Config.Connector.Required = true
	err = strict.withPlugin(ctx, func(plugin *connector.Plugin) error {
		connectorSettings = plugin.Settings()
		connectorSettings["required"] = o.Config.Connector.Required
		o.Config.Connector.Window = sdk.Size(len(plugin.Window()))
		return nil
	})
	return o.Config, connectorSettings, err
}
