package multi

import (
	"context"
	"errors"
	"time"

	"github.com/kvhost/kvhost/sdk"
)

// A job ends only when every child is done with its slots, so whoever waits for the job
// waits for its slowest child. Two writes are not worth that: a refill, which a request
// waits for, and a store to a private child once a shared one has kept the chunks, which a
// hand-off waits for. Each is cancelled if it takes much longer than the other child did.

var errOutrun = errors.New("another child was much quicker")

// isShared reports whether other hosts can load what the child keeps.
func (c *child) isShared() bool {
	p, running := c.keeper.Current()
	return running && (p.Traits().Shared || p.Traits().PeerAddress != "")
}

// isPrivate reports whether what the child keeps is of use to its own process alone.
func (c *child) isPrivate() bool {
	p, running := c.keeper.Current()
	return running && !c.isShared() && !p.Traits().Persistent
}

// unlessOutrun runs a write to a child. Once rival has ended, which began at began, the
// write has a limited time. If it is cancelled for that, the error is errBehind.
func (m *multi) unlessOutrun(ctx, rival context.Context, began time.Time, c *child, write func(context.Context) error) error {
	if sdk.InOrder(ctx) {
		return write(ctx)
	}
	limited, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(rival, func() {
		tolerance := m.tolerance
		if c.outrun.Load() {
			tolerance /= outrunAgainShare
		}
		select {
		case <-time.After(slowerFactor*time.Since(began) + tolerance):
			cancel(errOutrun)
		case <-limited.Done():
		}
	})()
	err := write(limited)
	outrun := errors.Is(context.Cause(limited), errOutrun)
	c.outrun.Store(outrun)
	if outrun && errors.Is(err, context.Canceled) {
		return c.named(errBehind)
	}
	return err
}

// A child that was outrun the last time gets this part of the usual tolerance.
const outrunAgainShare = 8
