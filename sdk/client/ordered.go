package client

import (
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/internal/pb"
	"github.com/kvhost/kvhost/sdk/internal/wire"
)

// SendInOrder is [Process.Send] for a caller that needs the same sequence to get
// the same answers every time. All that is sent this way takes effect in the order
// sent, one call at a time: a batch's hints, its calls, and then the next batch.
// A load, store or delete that succeeded ends only once the connector has flushed.
//
// It never blocks and never drops a hint. [Process.Cancel] ends a call that is
// still queued without running it. What Send sends does not wait for this queue.
func (p *Process) SendInOrder(hints []sdk.Chain, calls ...*Call) {
	if !p.opened.OrderedBatches {
		p.send(hints, calls, p.queueTurns)
		return
	}
	p.send(hints, calls, func(batch *pb.Batch) {
		batch.Ordered = true
		p.outbox.Put(batch)
	})
}

// lockstep keeps the order for a connector that takes no ordered batches, at the
// price of round trips: it sends one call, then a flush, and only then the next
// call. It and the methods below are guarded by Process.mu.
type lockstep struct {
	queue []*turn
	// busy is set while a call or its flush is open at the connector.
	busy bool
}

// turn is one entry in the lockstep's queue: some hints, or one call.
type turn struct {
	hints []*pb.Chain
	call  *pb.Call
	sent  bool
	// reply is the call's, held back while its flush is open.
	reply *pb.Reply
}

func (p *Process) queueTurns(batch *pb.Batch) {
	if len(batch.Hints) > 0 {
		p.lockstep.queue = append(p.lockstep.queue, &turn{hints: batch.Hints})
	}
	for _, call := range batch.Calls {
		next := &turn{call: call}
		p.open[call.Id].lockstep = next
		p.lockstep.queue = append(p.lockstep.queue, next)
	}
	p.nextTurn()
}

// nextTurn sends the queue up to and including its first call, unless one is open.
func (p *Process) nextTurn() {
	l := &p.lockstep
	batch := &pb.Batch{}
	for !l.busy && len(l.queue) > 0 {
		next := l.queue[0]
		l.queue = l.queue[1:]
		batch.Hints = append(batch.Hints, next.hints...)
		// A call that is no longer open was cancelled in the queue.
		if next.call != nil && p.open[next.call.Id] != nil {
			batch.Calls = []*pb.Call{next.call}
			next.sent = true
			l.busy = true
		}
	}
	if len(batch.Hints)+len(batch.Calls) > 0 {
		p.outbox.Put(batch)
	}
	if p.stopping && !l.busy {
		p.outbox.Close()
	}
}

// endTurn takes the reply to a part's call or to its flush. It returns the reply
// that ends the part, or nil if it has sent a flush that must end first.
func (p *Process) endTurn(part *part, reply *pb.Reply) *pb.Reply {
	current := part.lockstep
	cancelled := part.call.overdue != nil
	switch {
	case current.reply != nil:
		reply = current.reply // The call has succeeded even if its flush failed.
	case reply.Error == nil && !cancelled && p.Supports(OpFlush) && wire.FlushedInOrder(current.call.Op):
		current.reply = reply
		p.lastID++
		p.open[p.lastID] = part
		part.call.ids = append(part.call.ids, p.lastID)
		p.outbox.Put(&pb.Batch{Calls: []*pb.Call{{Id: p.lastID, Op: pb.Op_OP_FLUSH}}})
		return nil
	}
	p.lockstep.busy = false
	p.nextTurn()
	return reply
}
