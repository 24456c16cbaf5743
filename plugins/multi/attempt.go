package multi

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// A call that ends in one of these never reached the child.
var (
	errBreakerOpen = errors.New("its circuit breaker is open after failures")
	errBehind      = errors.New("it is behind with earlier jobs")
	errDown        = errors.New("it is not running")
)

var (
	errLate    = errors.New("timed out")
	errDamaged = errors.New("the value does not match its seal")
)

// isFailure reports whether a child got a call, and failed it.
func isFailure(err error) bool {
	unsent := errors.Is(err, errBreakerOpen) || errors.Is(err, errBehind) || errors.Is(err, errDown)
	return !unsent && client.Reply{Err: err}.Verdict() == client.Failed
}

// attempt is one call to one process of a child.
type attempt struct {
	child   *child
	process *client.Process
	op      client.Op
	began   time.Time
	// tenant is the one to drop.
	tenant sdk.Tenant
}

func (c *child) admit(op client.Op) (attempt, error) {
	p, running := c.keeper.Current()
	switch {
	case !running:
		return attempt{}, c.named(errDown)
	case !c.breakers.allow(op):
		return attempt{}, c.named(errBreakerOpen)
	default:
		return attempt{child: c, process: p, op: op, began: time.Now()}, nil
	}
}

func (a attempt) send(chunks []sdk.Chunk, inOrder bool) (*client.Call, <-chan client.Reply) {
	ended := make(chan client.Reply, 1)
	call := &client.Call{Op: a.op, Chunks: chunks, Tenant: a.tenant, Done: func(reply client.Reply) { ended <- reply }}
	if inOrder {
		a.process.SendInOrder(nil, call)
	} else {
		a.process.Send(nil, call)
	}
	return call, ended
}

// call makes a call that holds no slots, so it can walk away from a slow one.
// Cancelling starts the clock that kills the child, and is therefore put off
// until the child looks frozen rather than slow.
func (a attempt) call(ctx context.Context, chunks []sdk.Chunk, timeout time.Duration) (reply client.Reply) {
	call, ended := a.send(chunks, false)
	select {
	case reply = <-ended:
		return reply
	case <-ctx.Done():
		reply.Err = ctx.Err()
	case <-time.After(timeout):
		reply.Err = a.late(timeout)
	}
	leeway := a.child.spec.JobTimeout
	if a.op == client.OpFlush {
		leeway = a.child.spec.StopTimeout
	}
	time.AfterFunc(leeway, func() { a.process.Cancel(call) })
	return reply
}

// transfer makes a call that holds slots, and waits for its end whatever happens.
// A hung child is killed well within our own grace period, which spares its siblings.
func (a attempt) transfer(ctx context.Context, chunks []sdk.Chunk) (reply client.Reply, late bool) {
	// A child that is itself a multi must not pick the source of a load by speed either.
	call, ended := a.send(chunks, a.op == client.OpLoad && sdk.InOrder(ctx))
	select {
	case reply = <-ended:
		return reply, false
	case <-time.After(a.child.spec.JobTimeout):
		late = true
	case <-ctx.Done():
	}
	a.process.Cancel(call)
	return <-ended, late
}

func (a attempt) late(limit time.Duration) error {
	return fmt.Errorf("its %v %w after %v", a.op, errLate, limit.Round(time.Millisecond))
}

// record notes how the call ended, and returns its error with the child's name.
func (a attempt) record(reply client.Reply) error {
	c := a.child
	failure := reply.Failure()
	c.monitor.Record(a.op.String(), failure)
	verdict := reply.Verdict()
	if failure != nil && verdict != client.Refused {
		c.counts.failures[a.op].Add(1)
	}
	costly := errors.Is(failure, errLate) && a.op != client.OpLookup
	if verdict != client.Failed {
		c.breakers.succeed(a.op, a.began)
	} else if openFor := c.breakers.fail(a.op, a.began, costly); openFor > 0 {
		c.logger.Debug("the child's circuit breaker is open", "call", a.op.String(), "for", openFor.Round(time.Millisecond).String(), "cause", failure)
	}
	if reply.Err != nil {
		return c.named(reply.Err)
	}
	return nil
}
