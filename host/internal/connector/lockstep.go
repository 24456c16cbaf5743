package connector

import (
	"context"
	"maps"
	"runtime"

	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk/client"
)

// InLockstep returns the target for a link that is driven by Sync. With one call
// at a time, a Go connector's second thread would only have to be woken for each.
func (t Target) InLockstep() Target {
	env := map[string]string{"GOMAXPROCS": "1"}
	maps.Copy(env, t.Spec.Env)
	t.Spec.Env = env
	return t
}

// Sync carries out all that the ledger has to do, one call at a time and flushing
// after each, so that the same calls always get the same answers. This is how a
// replay drives the link. Only the last store is left running: nothing depends on
// it, and it is waited for before anything else is sent.
func (l *Link) Sync(ctx context.Context) {
	unfinished := func() bool { return l.ledger.Unsent() || l.ledger.Awaited() }
	if len(l.calls) > 0 && !unfinished() {
		return
	}
	for l.Settle(ctx); unfinished() && ctx.Err() == nil; l.Settle(ctx) {
		orders := l.ledger.FlushOne()
		l.sendAlone(orders)
		if l.copyNow(orders.Copies); !unfinished() {
			return
		}
		if len(l.calls) == 0 && !l.ledger.Unsent() {
			l.Wait(ctx) // for a pending lookup's next turn
		}
	}
}

// Stage is Sync for a step whose stores the next one will add to. If there is
// nothing else to do it leaves them in the window, to go out as one call.
func (l *Link) Stage(ctx context.Context) {
	if l.copyNow(l.ledger.TakeCopies()); l.ledger.Awaited() {
		l.Sync(ctx)
	}
}

func (l *Link) copyNow(orders []transfer.Order) {
	for _, order := range orders {
		l.ledger.Copied(order.ID, order.Copy(l.memory, l.current.window.Bytes()))
	}
}

// Settle waits until every call that Sync sent has ended and, if that is likely to
// help, for a connector that is down to come back.
func (l *Link) Settle(ctx context.Context) {
	for l.deliver(); len(l.calls) > 0 && ctx.Err() == nil; l.deliver() {
		l.cancel(l.ledger.TakeCancels())
		l.Wait(ctx)
	}
	if l.current != nil && l.current.Err() == nil || l.awaitedRestart || l.ledger.Resting() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, l.target.Spec.StartTimeout)
	defer cancel()
	for ; (l.current == nil || l.current.Err() != nil) && ctx.Err() == nil; l.deliver() {
		l.Wait(ctx)
	}
	l.awaitedRestart = ctx.Err() != nil
}

// sendAlone sends the hints and the one call, which ends only with its flush.
func (l *Link) sendAlone(orders transfer.Orders) {
	p := l.current
	if len(orders.Calls) == 0 {
		if len(orders.Hints) > 0 {
			p.Send(orders.Hints)
		}
		return
	}
	order := orders.Calls[0]
	flushing, cancelFlush := context.WithCancel(context.Background())
	call := newCall(p, order, func(reply client.Reply) {
		if reply.Err != nil || order.Op == client.OpLookup || !p.Supports(client.OpFlush) {
			l.replied(p, order, reply)
			return
		}
		go func() {
			_ = p.Flush(flushing) // The call itself succeeded, whatever becomes of this.
			l.replied(p, order, reply)
		}()
	})
	l.calls[order.ID] = func() {
		p.Cancel(call)
		cancelFlush()
	}
	p.Send(orders.Hints, call)
	if order.Op == client.OpStore {
		runtime.Gosched() // The caller will not wait, so the sender would have to.
	}
}
