package enginecore

import (
	"context"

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
func (c *Core) ReplaceConnector(ctx context.Context, target connector.Target) error {
	select {
	case c.resetting <- struct{}{}:
		defer func() { <-c.resetting }()
	case <-ctx.Done():
		return ErrStopped
	}
	started, err := c.session.Launch(ctx, &target)
	if err != nil {
		return err
	}
	idle := make(chan struct{})
	c.post(command{duringStep: true, run: func() {
		c.tracker.Pause()
		c.quiet = idle
	}})
	select {
	case <-idle: // Every load and job has a deadline, so this comes.
	case <-c.stopped:
		_ = started.Close() // It has had no call.
		return ErrStopped
	}
	if err := c.session.Replace(target, started); err != nil {
		target.Env.Logger.Warn("the old connector did not stop cleanly", "error", err)
	}
	resumed := make(chan struct{})
	c.session.Do(func() {
		c.tracker.Replaced(target.Spec.LookupTimeout, target.Spec.JobTimeout)
		c.tracker.Resume()
		c.session.Publish()
		close(resumed)
	})
	select {
	case <-resumed:
	case <-c.stopped:
	}
	return nil
}
