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
	errResting = errors.New("it is resting after failures")
	errDown    = errors.New("it is not running")
)

var errLate = errors.New("timed out")

// isFailure reports whether a child was asked, and let us down.
func isFailure(err error) bool {
	return err != nil && !errors.Is(err, errResting) && !errors.Is(err, errDown)
}

// attempt is one call to one process of a child.
type attempt struct {
	child   *child
	process *client.Process
	op      client.Op
	began   time.Time
}

func (c *child) admit(op client.Op) (attempt, error) {
	p, running := c.keeper.Current()
	switch now := time.Now(); {
	case !running:
		return attempt{}, c.named(errDown)
	case !c.breakers[op].admit(now):
		return attempt{}, c.named(errResting)
	default:
		return attempt{c, p, op, now}, nil
	}
}

func (a attempt) send(chunks []sdk.Chunk) (*client.Call, <-chan client.Reply) {
	ended := make(chan client.Reply, 1)
	call := &client.Call{Op: a.op, Chunks: chunks, Done: func(reply client.Reply) { ended <- reply }}
	a.process.Send(nil, call)
	return call, ended
}

// ask makes a call that holds no slots, so it can walk away from a slow one.
// Cancelling starts the clock that kills the child, and is therefore put off
// until the child looks frozen rather than slow.
func (a attempt) ask(ctx context.Context, chunks []sdk.Chunk, patience time.Duration) (reply client.Reply) {
	call, ended := a.send(chunks)
	select {
	case reply = <-ended:
		return reply
	case <-ctx.Done():
		reply.Err = ctx.Err()
	case <-time.After(patience):
		reply.Err = a.late(patience)
	}
	leeway := a.child.spec.JobTimeout
	if a.op == client.OpFlush {
		leeway = a.child.spec.StopTimeout
	}
	time.AfterFunc(leeway, func() { a.process.Cancel(call) })
	return reply
}

// hold makes a call that holds slots, and waits for its end whatever happens.
// A hung child is killed well within our own grace period, which spares its siblings.
func (a attempt) hold(ctx context.Context, chunks []sdk.Chunk) (reply client.Reply, late bool) {
	call, ended := a.send(chunks)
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

// judge records how the call ended, and returns err with the child's name.
func (a attempt) judge(err error) error {
	c, strikes := a.child, 1
	if err == nil {
		if c.breakers[a.op].succeed(a.began) {
			c.logger.Info("the child works again", "call", a.op.String())
		}
		return nil
	}
	c.counts.failures.Add(1)
	switch {
	case errors.Is(err, sdk.ErrFull), errors.Is(err, sdk.ErrTooLarge):
		return c.named(err) // The next value may fit.
	case errors.Is(err, errLate) && a.op != client.OpLookup:
		strikes = maxStrikes // Too dear to try again at once.
	}
	if rest := c.breakers[a.op].fail(a.began, time.Now(), strikes); rest > 0 {
		c.logger.Warn("resting the child", "call", a.op.String(), "for", rest.Round(time.Millisecond).String(), "cause", err)
	}
	return c.named(err)
}
