package connector

import (
	"context"
	"errors"
	"fmt"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// Target is a connector to start.
type Target struct {
	Spec sdk.Spec
	// Env lacks the window, which is new for every start.
	Env         sdk.Env
	WindowBytes int
}

// NewTarget sizes the window for a layout's chunks.
func NewTarget(c config.Config, layout *kv.Layout, discovery sdk.Discovery, logger hclog.Logger) (Target, error) {
	const defaultBytes, defaultChunksEachWay = 256 << 20, 4
	window, least := int(c.Connector.Window), transfer.MinWindowBytes(layout)
	if window == 0 {
		window = max(defaultBytes, defaultChunksEachWay*least)
	}
	if window < least {
		return Target{}, fmt.Errorf("connector.window: %v cannot hold a store and a load of the largest chunk; use %v or more, or leave it out",
			c.Connector.Window, sdk.Size(least))
	}
	largest, _ := client.SlotFor(layout.LargestChunkBytes())
	return Target{
		Spec:        client.WithDefaults(c.Connector.Spec),
		Env:         sdk.Env{Namespace: c.Cache.Namespace, MaxValueBytes: largest, Dir: c.Connector.Dir, Discovery: discovery, Logger: logger},
		WindowBytes: window,
	}, nil
}

// LedgerConfig returns the settings of a ledger for this connector.
func (t Target) LedgerConfig(storeShare float64) transfer.Config {
	return transfer.Config{
		Role: t.Spec.Role, WindowBytes: t.WindowBytes, StoreShare: storeShare,
		LookupTimeout: t.Spec.LookupTimeout, JobTimeout: t.Spec.JobTimeout,
	}
}

// Plugin is one start of a connector, with a window of its own: whatever an
// earlier process may still do, it does to memory that nobody reads.
type Plugin struct {
	*client.Process
	window *client.Window
}

// Start starts the connector once, without supervision.
func (t Target) Start(ctx context.Context) (*Plugin, error) {
	window, err := client.NewWindow(t.WindowBytes)
	if err != nil {
		return nil, err
	}
	t.Env.Window, t.Env.WindowPath = window.Bytes(), window.Path()
	process, err := client.Start(ctx, t.Spec, t.Env)
	if err != nil {
		return nil, errors.Join(err, window.Close())
	}
	return &Plugin{process, window}, nil
}

// Close ends a Plugin from [Target.Start].
func (p *Plugin) Close() error { return errors.Join(p.Stop(), p.window.Close()) }
