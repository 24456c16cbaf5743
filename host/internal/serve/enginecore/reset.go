package enginecore

import (
	"context"
	"errors"
	"fmt"
)

// Reset empties the prefix cache and, if external is set, the connector. Once it
// has begun, it goes on whatever becomes of ctx.
//
// Requests run without the connector meanwhile. It is reset only once its last job
// has ended, so no store can bring back what came before.
func (c *Core) Reset(ctx context.Context, external bool) error {
	select {
	case c.resetting <- struct{}{}:
		defer func() { <-c.resetting }()
	case <-ctx.Done():
		return ctx.Err()
	}
	external = external && c.options.Config.Connector.Enabled()
	ready := make(chan struct{})
	c.post(command{run: func() {
		c.scheduler.Reset()
		if external {
			c.tracker.AbandonLoads()
			c.tracker.Pause()
			c.quiet = ready
		} else {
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
	defer c.post(command{run: c.tracker.Resume})
	if err := c.resetConnector(context.WithoutCancel(ctx)); err != nil {
		return fmt.Errorf("connector %q was not wholly reset: %w", c.session.Spec().ID, err)
	}
	return nil
}

func (c *Core) resetConnector(ctx context.Context) error {
	spec := c.session.Spec()
	restarting, cancel := context.WithTimeout(ctx, spec.JobTimeout)
	defer cancel()
	plugin, err := c.session.Await(restarting)
	if err != nil {
		return errors.New("it is not running")
	}
	// Like a start, a reset may have to go through a whole store.
	ctx, cancel = context.WithTimeout(ctx, spec.StartTimeout)
	defer cancel()
	return errors.Join(plugin.Flush(ctx), plugin.Reset(ctx))
}
