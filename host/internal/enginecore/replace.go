package enginecore

import (
	"context"
	"fmt"

	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/sdk"
)

// ConnectorSpec is [connector.Session.Spec].
func (c *Core) ConnectorSpec() sdk.Spec { return c.session.Spec() }

// ConnectorOutdated is [connector.Session.Outdated].
func (c *Core) ConnectorOutdated() bool { return c.session.Outdated() }

// ReplaceConnector starts another connector of the same role and, only if that opens,
// stops the old one. Requests run without either from the old one's last job until it has
// flushed, so the new one finds all that it wrote. Close must wait for it.
//
// stopFirst is for two that cannot run side by side, such as on one port.
func (c *Core) ReplaceConnector(ctx context.Context, target connector.Target, stopFirst bool) (err error) {
	select {
	case c.resetting <- struct{}{}:
		defer func() { <-c.resetting }()
	case <-ctx.Done():
		return ErrStopped
	}
	var launched *connector.Plugin
	if !stopFirst {
		if launched, err = c.session.Launch(ctx, &target); err != nil {
			return fmt.Errorf("the new connector did not start beside the old one: %w", err)
		}
	}
	idle := make(chan struct{})
	c.post(command{duringStep: true, run: func() {
		c.tracker.Pause()
		c.quiet = idle
	}})
	select {
	case <-idle: // Every load and job has a deadline, so this comes.
	case <-c.stopped:
		if launched != nil {
			_ = launched.Close() // It has had no call.
		}
		return ErrStopped
	}
	err = c.session.Replace(ctx, target, launched)
	resumed := make(chan struct{})
	c.session.Do(func() {
		spec := c.session.Spec()
		c.tracker.Replaced(spec.LookupTimeout, spec.JobTimeout)
		c.tracker.Resume()
		c.session.Publish()
		close(resumed)
	})
	select {
	case <-resumed:
	case <-c.stopped:
	}
	return err
}
