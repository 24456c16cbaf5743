package multi

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
	"github.com/kvhost/kvhost/sdk/supervise"
)

// child is one configured connector, across the restarts of its process.
type child struct {
	spec sdk.Spec
	env  sdk.Env
	// role is the child's own; loads and stores also obey multi's.
	role          sdk.Role
	loads, stores bool
	logger        hclog.Logger
	keeper        *supervise.Keeper[*client.Process]

	breakers *breakers
	monitor  *supervise.Monitor
	turns    atomic.Pointer[turns] // of the latest process
	backlog  *backlog              // nil if no other child stores
	speed    speed

	pending    pendingWatch
	lastLookup atomic.Pointer[childLookup]
	lookupTook atomic.Int64 // by its latest lookup
	// outrun is set if its latest write that could be was cancelled for being slow.
	outrun atomic.Bool

	awaitedRestartOf atomic.Pointer[client.Process] // the last dead process that flush waited out
	counts           counts
	reported         reported
}

func newChild(spec sdk.Spec, env sdk.Env) *child {
	c := &child{
		spec: client.WithDefaults(spec), env: env, role: spec.Role, logger: env.Logger.Named(spec.ID),
		loads: spec.Role.Loads() && env.Role.Loads(), stores: spec.Role.Stores() && env.Role.Stores(),
		breakers: newBreakers(),
	}
	c.monitor = supervise.NewMonitor(c.logger)
	c.turns.Store(newTurns(0))
	c.env.Notify = nil
	if c.loads && env.Notify != nil { // What only a producer holds, this host will never hit.
		c.env.Notify = func(notice sdk.Notice) {
			notice.Source = c.source(notice.Source)
			env.Notify(notice)
		}
	}
	if spec.Role == sdk.Both {
		c.spec.Role = env.Role
	}
	if !c.loads && !c.stores {
		c.logger.Warn("this child will neither load nor store", "role", spec.Role.String(), "multi_role", env.Role.String())
	}
	return c
}

// start fails only at multi's first start, when a child that does not open is a mistake to fix.
func (c *child) start(ctx context.Context) error {
	started, err := client.StartChild(ctx, c.spec, c.env, client.ChildOptions{
		Optional: true,
		OnStart:  func(p *client.Process) { c.turns.Store(newTurns(p.Traits().Concurrency)) },
	})
	if err == nil {
		c.keeper = started.Keeper
	}
	return err
}

func (c *child) load(ctx context.Context, chunks []sdk.Chunk, startBy time.Time) ([]sdk.Result, error) {
	if c.breakers.isOpen(client.OpLookup) {
		return nil, c.named(errBreakerOpen) // It promised none of these chunks.
	}
	return c.transfer(ctx, client.OpLoad, chunks, startBy)
}

func (c *child) store(ctx context.Context, chunks []sdk.Chunk, startBy time.Time) ([]sdk.Result, error) {
	results, err := c.transfer(ctx, client.OpStore, chunks, startBy)
	for i, result := range results {
		if result.Outcome == sdk.Stored {
			c.counts.storedBytes.Add(int64(len(chunks[i].Value)))
		}
	}
	return results, err
}

// skipped counts the chunks of a store that ended with errBehind, and returns err.
func (c *child) skipped(err error, chunks []sdk.Chunk) error {
	if errors.Is(err, errBehind) {
		c.counts.skippedChunks.Add(int64(len(chunks)))
	}
	return err
}

func (c *child) refill(ctx context.Context, chunks []sdk.Chunk, startBy time.Time) error {
	results, err := c.store(ctx, chunks, startBy)
	for _, result := range results {
		if result.Outcome == sdk.Stored {
			c.counts.refilledChunks.Add(1)
		}
	}
	return err
}

// transfer runs a load or a store, and returns only when the child cannot touch
// the slots any more: it has answered, or it and all that it started are reaped.
// It fails with errBehind if the child has no room for it by startBy.
func (c *child) transfer(ctx context.Context, op client.Op, chunks []sdk.Chunk, startBy time.Time) ([]sdk.Result, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if c.breakers.isOpen(op) {
		return nil, c.named(errBreakerOpen) // Not worth waiting for a turn.
	}
	release, err := c.turns.Load().take(ctx, op, startBy)
	if err != nil {
		return nil, c.named(err)
	}
	defer release()
	a, err := c.admit(op)
	if err != nil {
		return nil, err
	}
	due := c.speed.begin(a.began, valueBytes(chunks))
	reply, late := a.transfer(ctx, chunks)
	c.speed.end(time.Now(), due, reply.Err == nil)
	switch {
	case late:
		// What it did manage is still good.
		err = a.record(client.Reply{Err: a.late(c.spec.JobTimeout)})
		if reply.Err == nil {
			return reply.Results, nil
		}
		return nil, err
	case reply.Failure() != nil && ctx.Err() != nil && a.process.Err() == nil:
		// It was cancelled, which says nothing about the child.
		if reply.Err == nil {
			return reply.Results, nil
		}
		return nil, ctx.Err()
	}
	reply.PassReasons(ctx, chunks)
	return reply.Results, a.record(reply)
}

// call makes a call that holds no slots, unless the child is down or its circuit
// breaker is open.
func (c *child) call(ctx context.Context, op client.Op, chunks []sdk.Chunk, timeout time.Duration) (client.Reply, error) {
	a, err := c.admit(op)
	if err != nil {
		return client.Reply{}, err
	}
	reply := a.call(ctx, chunks, timeout)
	if ctx.Err() != nil {
		return reply, reply.Err
	}
	return reply, a.record(reply)
}

func (c *child) delete(ctx context.Context, chunks []sdk.Chunk, timeout time.Duration) error {
	_, err := c.call(ctx, client.OpDelete, chunks, timeout)
	return err
}

// flush waits for the child's background work. A lookup that nobody waited for is
// such work, and so is a restart, though each death is waited out only once.
func (c *child) flush(ctx context.Context, timeout time.Duration) error {
	deadline := time.Now().Add(timeout)
	if l := c.lastLookup.Load(); l != nil {
		<-l.ended.Done()
	}
	p, running := c.keeper.Current()
	if !running && c.awaitedRestartOf.Swap(p) != p {
		restart, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		_, _ = c.keeper.Await(restart) // A new process has nothing to flush.
	}
	if !running || !p.Supports(client.OpFlush) {
		return nil
	}
	if _, err := c.call(ctx, client.OpFlush, nil, time.Until(deadline)); isFailure(err) && p.Err() == nil {
		return err
	}
	return nil
}

// source puts the child's id in front of one of its own sources.
func (c *child) source(own string) string {
	if own == "" {
		return c.spec.ID
	}
	return c.spec.ID + "/" + own
}

func (c *child) named(err error) error { return fmt.Errorf("child %q: %w", c.spec.ID, err) }
