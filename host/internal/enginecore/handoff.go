package enginecore

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/kvhost/kvhost/host/internal/core/scheduler"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk"
)

// handOff is a prefiller's wait for its stores. See [scheduler.HandOff].
type handOff struct {
	receipt *transfer.Receipt // It belongs to the core.
	timeout time.Duration
	// stored gets whether the connector has every chunk.
	stored chan bool
}

// startHandOff returns nil unless an ended request has a prompt to hand off.
func (c *Core) startHandOff(r *scheduler.Request) *handOff {
	if r.HandOff != scheduler.Prefiller || r.State != scheduler.Finished {
		return nil
	}
	if connector := c.options.Config.Connector; !connector.Enabled() || !connector.Role.Stores() {
		c.warnUnshared()
		return nil
	}
	h := &handOff{receipt: &r.Receipt, timeout: c.scheduler.HandOffTimeout(r), stored: make(chan bool, 1)}
	c.handOffs = append(c.handOffs, h)
	return h
}

// settleHandOffs wakes the prefillers whose stores have all ended, or have lost a chunk.
func (c *Core) settleHandOffs() {
	c.handOffs = slices.DeleteFunc(c.handOffs, func(h *handOff) bool {
		if !h.receipt.Done() && !h.receipt.Lost() {
			return false
		}
		h.stored <- !h.receipt.Lost()
		return true
	})
}

// awaitHandOff reports whether another host could load the prompt by the end of the wait.
func (c *Core) awaitHandOff(ctx context.Context, h *handOff) bool {
	return c.handOffDelay.await(ctx, h.timeout, c.session.Spec(), func(ctx context.Context) bool {
		select {
		case stored := <-h.stored:
			return stored && c.share(ctx)
		case <-ctx.Done():
		case <-c.stopped:
		}
		return false
	})
}

// handOffDelay keeps prefillers from waiting again and again for a store that stays slow.
// If the last hand-off was late, and took longer than the next may, the next gets only the
// time of a lookup. Each goes on after its request has left, and so shows a recovery.
type handOffDelay struct {
	// late is the time.Duration that the last hand-off took, or 0 if it was on time.
	late atomic.Int64
}

// await runs a hand-off for up to the job timeout, and reports whether it worked within the wait.
func (d *handOffDelay) await(ctx context.Context, timeout time.Duration, spec sdk.Spec, run func(context.Context) bool) bool {
	wait := timeout
	if time.Duration(d.late.Load()) >= timeout {
		wait = min(wait, spec.LookupTimeout)
	}
	worked := make(chan bool, 1)
	go func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), spec.JobTimeout)
		defer cancel()
		started := time.Now()
		// Until a late one ends, it may as well have hung.
		overdue := time.AfterFunc(timeout, func() { d.late.Store(int64(spec.JobTimeout)) })
		ok := run(ctx)
		switch onTime := overdue.Stop(); {
		case ok && onTime:
			d.late.Store(0)
		case ok:
			d.late.Store(int64(time.Since(started)))
		}
		worked <- ok
	}()
	select {
	case ok := <-worked:
		return ok
	case <-time.After(wait):
	case <-ctx.Done():
	}
	return false
}

// share flushes the connector, since other hosts are promised only what is flushed (C28).
func (c *Core) share(ctx context.Context) bool {
	plugin, err := c.session.Await(ctx)
	if err != nil {
		return false
	}
	if traits := plugin.Traits(); !traits.Shared && traits.PeerAddress == "" {
		c.warnUnshared()
		return false
	}
	return plugin.Flush(ctx) == nil
}

func (c *Core) warnUnshared() {
	c.warnedUnshared.Do(func() {
		c.options.Target.Env.Logger.Warn("requests ask for a hand-off, but this host stores nothing that another can load, " +
			"so decoders compute each prompt again; give both a shared connector or nixl, and this one a role that stores")
	})
}
