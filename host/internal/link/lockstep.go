package link

import (
	"context"
	"time"

	"github.com/kvhost/kvhost/host/internal/ledger"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// Sync carries out all that the ledger has to do, one call at a time and flushing
// after each, so that the same calls always get the same answers. This is how a
// replay drives the link. Only the last stores are left running: nothing depends on
// them, and they are waited for before anything else is sent.
func (l *Link) Sync(ctx context.Context) {
	if len(l.calls) > 0 && !l.ledger.Awaited() {
		return
	}
	for l.Settle(ctx); l.ledger.Awaited() && ctx.Err() == nil; l.Settle(ctx) {
		orders := l.ledger.Flush()
		l.sendInOrder(orders.Hints, orders.Calls)
		for _, order := range orders.Copies {
			l.ledger.Copied(order.ID, order.Copy(l.memory, l.current.window.Bytes()))
		}
		if !l.ledger.Awaited() {
			return
		}
		if len(l.calls) == 0 && !l.ledger.Unsent() {
			l.Wait(ctx) // for a pending lookup's next turn
		}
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

func (l *Link) sendInOrder(hints []sdk.Chain, orders []ledger.Order) {
	p := l.current
	if len(orders) == 0 {
		if len(hints) > 0 {
			p.Send(hints)
		}
		return
	}
	ended := make(chan client.Reply, 1)
	calls, contexts := make([]*client.Call, len(orders)), make([]context.Context, len(orders))
	for i, order := range orders {
		calls[i] = newCall(p, order, func(reply client.Reply) { ended <- reply })
		contexts[i], l.calls[order.ID] = context.WithCancel(context.Background())
	}
	go func() {
		for i, order := range orders {
			ctx := contexts[i]
			reply := client.Reply{Err: ctx.Err()}
			if reply.Err == nil {
				p.Send(hints, calls[i])
				stop := context.AfterFunc(ctx, func() { p.Cancel(calls[i]) })
				reply, hints = <-ended, nil
				stop()
			}
			if reply.Err == nil && order.Op != client.OpLookup {
				_ = p.Flush(ctx) // The call itself succeeded, whatever becomes of this.
			}
			now := time.Now()
			l.postFrom(p, func() { l.ledger.RestartDeadlines(now) })
			l.replied(p, order, reply)
		}
	}()
}
