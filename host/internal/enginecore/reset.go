package enginecore

import (
	"context"
	"errors"
	"fmt"

	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/host/internal/core/kv"
)

// Reset empties the prefix cache and, if external is set, the connector. Once it
// has begun, it goes on whatever becomes of ctx.
//
// Requests run without the connector meanwhile. It is reset only once its last job
// has ended, so no store can bring back what came before.
func (c *Core) Reset(ctx context.Context, external bool) error {
	if !external {
		return c.reset(ctx, "", nil)
	}
	return c.reset(ctx, "", func() error {
		if err := c.resetConnector(context.WithoutCancel(ctx)); err != nil {
			return fmt.Errorf("connector %q was not wholly reset: %w", c.session.Spec().ID, err)
		}
		return nil
	})
}

// Purge is an external Reset that a salt limits to one tenant's chunks, and that takes as long
// as ctx allows. The prefix cache does not know tenants, so all of it goes.
func (c *Core) Purge(ctx context.Context, salt string) (purged connector.Purged, err error) {
	tenant := kv.TenantOf(c.options.Config.Cache, salt)
	err = c.reset(ctx, salt, func() error {
		purged.ID = c.session.Spec().ID
		plugin, err := c.awaitConnector(ctx)
		if err == nil {
			purged, err = plugin.Purge(ctx, tenant)
		}
		return err
	})
	return purged, err
}

// reset calls inConnector, if there are both that and a connector, once the connector is quiet.
// That is to drop the chunks of a salt, or all chunks if the salt is empty.
func (c *Core) reset(ctx context.Context, salt string, inConnector func() error) error {
	select {
	case c.resetting <- struct{}{}:
		defer func() { <-c.resetting }()
	case <-ctx.Done():
		return ctx.Err()
	}
	external := inConnector != nil && c.options.Config.Connector.Enabled()
	ready := make(chan struct{})
	c.post(command{run: func() {
		c.scheduler.Reset()
		if external {
			c.options.Events.forget(salt)
			c.tracker.AbandonLoads()
			c.tracker.Pause()
			c.quiet = ready
		}
		c.options.Events.announce() // Before the caller hears of it, a replay must have lost the tokens.
		if !external {
			close(ready)
		}
	}})
	select {
	case <-ready: // Every job has a deadline, so this comes.
	case <-c.stopped:
		return ErrStopped
	}
	if !external {
		return nil
	}
	// Put off until after a step, this could come after the Pause of a later reload.
	defer c.post(command{duringStep: true, run: c.tracker.Resume})
	return inConnector()
}

func (c *Core) awaitConnector(ctx context.Context) (*connector.Plugin, error) {
	restarting, cancel := context.WithTimeout(ctx, c.session.Spec().JobTimeout)
	defer cancel()
	plugin, err := c.session.Await(restarting)
	if err != nil {
		return nil, errors.New("it is not running")
	}
	return plugin, nil
}

func (c *Core) resetConnector(ctx context.Context) error {
	plugin, err := c.awaitConnector(ctx)
	if err != nil {
		return err
	}
	// Like a start, a reset may have to go through a whole store.
	ctx, cancel := context.WithTimeout(ctx, c.session.Spec().StartTimeout)
	defer cancel()
	return errors.Join(plugin.Flush(ctx), plugin.Reset(ctx))
}
