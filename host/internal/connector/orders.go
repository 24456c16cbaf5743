package connector

import (
	"math/bits"
	"time"

	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// Pump delivers events and then sends, without waiting. A server pumps before it
// schedules.
func (l *Link) Pump() {
	l.deliver()
	l.Send()
}

// Send sends at most one batch and starts the copies. It fires no deadline, so a
// server that has scheduled can send and then sleep without missing one.
func (l *Link) Send() {
	orders, p := l.ledger.Flush(), l.current
	l.cancel(orders.Cancels)
	for _, order := range orders.Copies {
		l.copies.Go(func() {
			verified := order.Copy(l.memory, p.window.Bytes())
			l.doFrom(p, func() { l.ledger.Copied(order.ID, verified) })
		})
	}
	if len(orders.Hints)+len(orders.Calls) == 0 {
		return
	}
	calls, sent := make([]*client.Call, len(orders.Calls)), time.Now()
	for i, order := range orders.Calls {
		calls[i] = newCall(p, order, func(reply client.Reply) {
			if l.Observe != nil {
				l.Observe(order.Op, time.Since(sent), reply)
			}
			l.replied(p, order, reply)
		})
		l.calls[order.ID] = func() { p.Cancel(calls[i]) }
	}
	p.Send(orders.Hints, calls...)
}

func (l *Link) cancel(ids []transfer.ID) {
	for _, id := range ids {
		if cancel := l.calls[id]; cancel != nil {
			cancel()
		}
	}
}

func newCall(p *Plugin, order transfer.Order, done func(client.Reply)) *client.Call {
	call := &client.Call{Op: order.Op, Chunks: make([]sdk.Chunk, len(order.Chunks)), Done: done}
	for i, chunk := range order.Chunks {
		call.Chunks[i] = sdk.Chunk{
			Key: chunk.Key, Group: chunk.Group, Position: chunk.Position, Chain: order.Chain, Value: chunk.Slot.Of(p.window.Bytes()),
		}
		if order.Op == client.OpLoad {
			client.Spoil(call.Chunks[i].Value)
		}
	}
	return call
}

// replied may be called from any goroutine.
func (l *Link) replied(p *Plugin, order transfer.Order, reply client.Reply) {
	l.doFrom(p, func() {
		// Ever fewer are logged: a connector that is down fails every call.
		if reply.Err != nil && p.Err() == nil {
			if l.errorsLogged++; bits.OnesCount64(uint64(l.errorsLogged)) == 1 {
				l.target.Env.Logger.Named(l.target.Spec.ID).Warn("a call failed", "call", order.Op, "error", reply.Err, "failures", l.errorsLogged)
			}
		}
		l.forget(order.ID)
		l.ledger.Replied(order.ID, reply.Results, reply.Err)
	})
}
