package enginecore

import (
	"context"
	"slices"
	"time"

	"github.com/kvhost/kvhost/host/internal/core/scheduler"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
)

// handOff is a prefiller's wait for its stores. See [scheduler.HandOff].
type handOff struct {
	receipt  *transfer.Receipt // It belongs to the core.
	deadline time.Time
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
	h := &handOff{receipt: &r.Receipt, deadline: time.Now().Add(c.scheduler.HandOffTimeout(r)), stored: make(chan bool, 1)}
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

// awaitHandOff reports whether, by the deadline, another host could load the prompt.
func (c *Core) awaitHandOff(ctx context.Context, h *handOff) bool {
	ctx, cancel := context.WithDeadline(ctx, h.deadline)
	defer cancel()
	await := func(worked <-chan bool) bool {
		select {
		case ok := <-worked:
			return ok
		case <-ctx.Done():
		case <-c.stopped:
		}
		return false
	}
	if !await(h.stored) {
		return false
	}
	flushed := make(chan bool, 1)
	go func() { flushed <- c.share(context.WithoutCancel(ctx)) }()
	return await(flushed)
}

// share flushes the connector, since other hosts are promised only what is flushed (C28).
// It has the time of any job, though its request may not wait so long.
func (c *Core) share(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, c.session.Spec().JobTimeout)
	defer cancel()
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
