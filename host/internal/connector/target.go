package connector

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

const (
	// defaultConcurrency is taken for a connector that declares none.
	defaultConcurrency = 4
	leastDefaultWindow = 256 << 20
	// MostDefaultWindow bounds how far a connector's concurrency makes the window grow.
	MostDefaultWindow = 4 << 30
)

// Target is a connector to start.
type Target struct {
	Spec sdk.Spec
	// Admit, if set, sees each start of the connector before it is used, and may refuse it.
	Admit func(*Plugin) error
	// Env lacks the window, which is new for every start.
	Env         sdk.Env
	WindowBytes int
	Sealer      client.Sealer
	// bytesPerJob is the window that each concurrent job needs; 0 if the size is fixed.
	bytesPerJob int
}

// NewTarget sizes the window for chunks of up to so many KV bytes.
func NewTarget(c config.Config, largestChunk int, discovery sdk.Discovery, logger hclog.Logger) (Target, error) {
	sealer := client.NewSealer(c.Cache.Secret)
	largestValue, _ := sealer.SlotFor(largestChunk)
	t := Target{
		Spec:        client.WithDefaults(c.Connector.Spec),
		Env:         sdk.Env{Namespace: c.Cache.Namespace, MaxValueBytes: largestValue, Dir: c.Connector.Dir, Discovery: discovery, Logger: logger},
		WindowBytes: int(c.Connector.Window),
		Sealer:      sealer,
	}
	least := transfer.MinWindowBytes(sealer, largestChunk)
	if t.WindowBytes == 0 {
		t.bytesPerJob = least
		t.WindowBytes = max(leastDefaultWindow, defaultConcurrency*least)
	}
	if t.WindowBytes < least {
		return Target{}, fmt.Errorf("connector.window: %v cannot hold a store and a load of the largest chunk; use %v or more, or leave it out",
			c.Connector.Window, sdk.Size(least))
	}
	return t, nil
}

// TrackerConfig returns the settings of a tracker for this connector.
func (t *Target) TrackerConfig(groups int) transfer.Config {
	return transfer.Config{Role: t.Spec.Role, LookupTimeout: t.Spec.LookupTimeout, JobTimeout: t.Spec.JobTimeout, Groups: groups, Sealer: t.Sealer}
}

// Plugin is one start of a connector, with a window of its own: whatever an
// earlier process may still do, it does to memory that nobody reads.
type Plugin struct {
	*client.Process
	window   *client.Window
	programs programs
}

// Start starts the connector once, without supervision.
func (t *Target) Start(ctx context.Context) (*Plugin, error) {
	window, err := client.NewWindow(t.WindowBytes)
	if err != nil {
		return nil, err
	}
	env := t.Env
	env.Window = window.Bytes()
	env.WindowPath = window.Path()
	process, err := client.Start(ctx, t.Spec, env)
	if err != nil {
		return nil, errors.Join(err, window.Close())
	}
	plugin := &Plugin{Process: process, window: window, programs: programs{}}
	plugin.programs.add(process.Settings(), env.Discovery)
	if t.Admit != nil {
		if err := t.Admit(plugin); err != nil {
			return nil, errors.Join(err, plugin.Close())
		}
	}
	return plugin, nil
}

// StartSized is Start with a window that has a chunk for each of the connector's
// concurrent jobs. A connector declares how many only once it has a window, so if that
// proves too small it is started again, and WindowBytes keeps the larger size.
func (t *Target) StartSized(ctx context.Context) (*Plugin, error) {
	plugin, err := t.Start(ctx)
	if err != nil || t.bytesPerJob == 0 || t.Spec.Attach != "" {
		return plugin, err
	}
	wanted := min(plugin.Concurrency(), MostDefaultWindow/t.bytesPerJob) * t.bytesPerJob
	if wanted <= t.WindowBytes {
		return plugin, nil
	}
	if err := plugin.Close(); err != nil {
		return nil, err
	}
	t.WindowBytes = wanted
	return t.Start(ctx)
}

// Window implements [Link].
func (p *Plugin) Window() []byte { return p.window.Bytes() }

// Concurrency implements [Link].
func (p *Plugin) Concurrency() int { return cmp.Or(p.Traits().Concurrency, defaultConcurrency) }

// Release implements [Link].
func (p *Plugin) Release() { _ = p.window.Close() }

// Close ends a Plugin that no session has.
func (p *Plugin) Close() error { return errors.Join(p.Stop(), p.window.Close()) }
