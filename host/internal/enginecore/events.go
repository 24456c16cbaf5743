package enginecore

import (
	"fmt"

	"github.com/kvhost/kvhost/host/internal/core/kvcache"
	"github.com/kvhost/kvhost/host/internal/core/kvevents"
	"github.com/kvhost/kvhost/host/internal/serve/publisher"
	"github.com/kvhost/kvhost/sdk"
)

// Events tells routers what a core holds. It is nil if they are not told.
type Events struct {
	*publisher.Publisher
	index *kvevents.Index
}

// OpenEvents starts the publisher that the configuration asks for. The caller closes it after the core.
func OpenEvents(o Options) (*Events, error) {
	settings := o.Config.KVEvents
	index, err := kvevents.New(o.Layout, settings.TierBlocks)
	if err != nil {
		return nil, fmt.Errorf("kv_events.enable_kv_cache_events: %w; turn it off", err)
	}
	opened, err := publisher.Open(settings, o.Config.Server.Listen, index.BlockTokens(), o.Target.Env.Logger)
	if err != nil {
		return nil, err
	}
	return &Events{opened, index}, nil
}

// follow has the index observe the pools, and returns what takes the connector's notices.
func (e *Events) follow(cache *kvcache.Manager, role sdk.Role) func(sdk.Notice) {
	if e == nil {
		return nil
	}
	cache.Observe(e.index.Group(), e.index)
	if !role.Loads() {
		return nil // What it stores, this host will never hit.
	}
	return e.index.Notice
}

// offerSnapshots lets a router that comes late learn of all that is held.
func (c *Core) offerSnapshots() {
	e := c.options.Events
	if e == nil {
		return
	}
	e.OnSnapshotNeeded(func() error {
		return c.betweenSteps(func() {
			e.announce()
			e.KeepSnapshot(e.index.Snapshot())
		})
	})
}

// forget is [kvevents.Index.Forget].
func (e *Events) forget(salt string) {
	if e != nil {
		e.index.Forget(salt)
	}
}

// announce publishes what has changed since the last call.
func (e *Events) announce() {
	if e != nil {
		e.Publish(e.index.Take())
	}
}
