package replay

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"time"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// link puts a real connector on the virtual clock, beside the engine.
//
// Calls take effect in the order sent, so the same calls always get the same
// answers. But a reply reaches the session only when the model says that it is due:
// a lookup after the latency, and a load after the latency and its turn on a link that
// all loads share. However long the connector really takes, the clock waits for it, up to
// the call's timeout on the wall clock.
//
// Stores take no modelled time. Nothing waits for them, so they travel with the next
// lookup or load, and a request usually costs one round trip between the processes.
type link struct {
	ordered
	now     func() time.Duration
	latency time.Duration
	// perByte is the time of one byte on the link, in nanoseconds.
	perByte float64
	// freeAt is when the link has carried all the loads so far.
	freeAt time.Duration
	calls  []*heldCall // in the order sent
	// unsent go to the connector with the next batch.
	unsent []*client.Call
}

// ordered is one start of a connector that takes calls in the order sent: a
// [connector.Plugin], or an [embedded] one.
type ordered interface {
	SendInOrder(hints []sdk.Chain, calls ...*client.Call)
	Cancel(call *client.Call)
	Spec() sdk.Spec
	Err() error
	Window() []byte
	Concurrency() int
	Violations() int64
	Release()
}

// heldCall is a call whose reply the session has not had.
type heldCall struct {
	call *client.Call
	// real is the call that the connector has.
	real  *client.Call
	reply chan client.Reply
	due   time.Duration
	// takes is a load's time on the link.
	takes time.Duration
}

// TokenBytes returns the bytes that take replay.load_token_micros on the link.
func TokenBytes(layout *kv.Layout) float64 {
	tokenBytes := 0.0
	for _, g := range layout.Groups {
		tokenBytes += float64(g.BytesPerToken)
	}
	// A model with recurrent state alone loads one state for a chunk of tokens.
	return cmp.Or(tokenBytes, float64(layout.LargestChunkBytes())/float64(layout.ChunkTokens))
}

func newLink(plugin ordered, cost config.Replay, layout *kv.Layout, now func() time.Duration) *link {
	return &link{
		ordered: plugin, now: now,
		latency: time.Duration(cost.LinkLatencyMicros * float64(time.Microsecond)),
		perByte: cost.LoadTokenMicros * float64(time.Microsecond) / TokenBytes(layout),
	}
}

// Send implements [connector.Link].
func (l *link) Send(hints []sdk.Chain, calls ...*client.Call) {
	if len(hints) > 0 {
		l.flush(nil) // A batch's hints would pass its stores.
	}
	onlyStores := len(hints) == 0
	for _, call := range calls {
		held := &heldCall{call: call, reply: make(chan client.Reply, 1), due: l.now()}
		switch call.Op {
		case client.OpLookup:
			held.due += l.latency
		case client.OpLoad:
			bytes := 0
			for _, chunk := range call.Chunks {
				bytes += len(chunk.Value)
			}
			held.takes = time.Duration(float64(bytes) * l.perByte)
			l.freeAt = max(l.freeAt, l.now()+l.latency) + held.takes
			held.due = l.freeAt
		case client.OpStore:
			held.due += l.Spec().JobTimeout / 2
		}
		onlyStores = onlyStores && call.Op == client.OpStore
		l.unsent = append(l.unsent, held.newReal())
		l.calls = append(l.calls, held)
	}
	if !onlyStores {
		l.flush(hints)
		runtime.Gosched() // The sender runs on this thread, sooner than another could be woken.
	}
}

func (l *link) flush(hints []sdk.Chain) {
	if len(hints)+len(l.unsent) > 0 {
		l.SendInOrder(hints, l.unsent...)
		l.unsent = nil
	}
}

func (h *heldCall) newReal() *client.Call {
	h.real = &client.Call{Op: h.call.Op, Chunks: h.call.Chunks, Done: func(reply client.Reply) { h.reply <- reply }}
	return h.real
}

// Cancel implements [connector.Link]. The real call goes on, or what the connector
// holds would depend on how far it had got. Later loads get the link's unused time.
func (l *link) Cancel(call *client.Call) {
	i := slices.IndexFunc(l.calls, func(held *heldCall) bool { return held.call == call })
	if i < 0 {
		return
	}
	unused := min(l.calls[i].takes, max(l.calls[i].due-l.now(), 0))
	l.calls[i].due = l.now()
	l.freeAt -= unused
	for _, later := range l.calls[i+1:] {
		if later.call.Op == client.OpLoad {
			later.due = max(later.due-unused, l.now())
		}
	}
}

// nextDue returns when the next reply is due, if there is one.
func (l *link) nextDue() (due time.Duration, ok bool) {
	for _, held := range l.calls {
		if !ok || held.due < due {
			due = held.due
			ok = true
		}
	}
	return due, ok
}

// deliver hands over the replies that are due, and those of the stores before them,
// which have ended by then. If oldestStore is set, that counts as due.
func (l *link) deliver(ctx context.Context, oldestStore bool) (delivered bool) {
	last := -1
	for i, held := range l.calls {
		if held.due <= l.now() || oldestStore && last < 0 && held.call.Op == client.OpStore {
			last = i
		}
	}
	kept := l.calls[:0]
	for i, held := range l.calls {
		if i <= last && (held.due <= l.now() || held.call.Op == client.OpStore) {
			l.await(ctx, held)
		} else {
			kept = append(kept, held)
		}
	}
	l.calls = kept
	return last >= 0
}

// await waits on the wall clock for a call's real end, and passes it on. A lookup is asked
// again here while it is pending, since virtual time would not give the connector any.
func (l *link) await(ctx context.Context, held *heldCall) {
	const askAgain = 2 * time.Millisecond
	l.flush(nil)
	timeout := l.Spec().JobTimeout
	if held.call.Op == client.OpLookup && !l.hasEarlierJob(held) {
		timeout = l.Spec().LookupTimeout
	}
	deadline := time.NewTimer(timeout)
	defer deadline.Stop()
	for {
		var err error
		select {
		case reply := <-held.reply:
			if !slices.ContainsFunc(reply.Results, func(r sdk.Result) bool { return r.Outcome == sdk.Pending }) {
				held.call.Done(reply)
				return
			}
			time.Sleep(askAgain)
			l.SendInOrder(nil, held.newReal())
			continue
		case <-deadline.C:
			err = connector.ErrTimedOut
		case <-ctx.Done():
			err = ctx.Err()
		}
		// The session must get the timeout before the kill that it may lead to. It acts on neither
		// until this returns, so the slots are the connector's until the call has ended.
		held.call.Done(client.Reply{Err: err})
		l.ordered.Cancel(held.real)
		<-held.reply
		return
	}
}

// hasEarlierJob reports whether a call may be queued behind a load that has not ended.
func (l *link) hasEarlierJob(held *heldCall) bool {
	for _, earlier := range l.calls {
		if earlier == held {
			break
		}
		if earlier.call.Op == client.OpLoad && earlier.due > l.now() && len(earlier.reply) == 0 {
			return true
		}
	}
	return false
}
