package conformance

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/internal/pb"
	"github.com/kvhost/kvhost/sdk/internal/wire"
)

// This file sends calls, matches replies to them, and watches their slots.

const (
	opLookup     = pb.Op_OP_LOOKUP
	opLoad       = pb.Op_OP_LOAD
	opStore      = pb.Op_OP_STORE
	opDelete     = pb.Op_OP_DELETE
	opReset      = pb.Op_OP_RESET
	opFlush      = pb.Op_OP_FLUSH
	opStats      = pb.Op_OP_STATS
	opDropTenant = pb.Op_OP_DROP_TENANT

	hit      = pb.Outcome_OUTCOME_HIT
	miss     = pb.Outcome_OUTCOME_MISS
	pending  = pb.Outcome_OUTCOME_PENDING
	loaded   = pb.Outcome_OUTCOME_LOADED
	missing  = pb.Outcome_OUTCOME_MISSING
	stored   = pb.Outcome_OUTCOME_STORED
	declined = pb.Outcome_OUTCOME_DECLINED
	failed   = pb.Outcome_OUTCOME_FAILED

	// largestCall is the most keys that a host puts in one call.
	largestCall = 4096
	// keysPerCall makes a call that a store at 50 ms a key answers in a few seconds.
	keysPerCall = 64
)

// call is one call and, once it has ended, its reply.
type call struct {
	op     pb.Op
	chunks []*chunk
	tenant sdk.Tenant
	peer   string
	// hinted sends a hint of its chunks ahead of it.
	hinted bool
	// onEnd, if set, is called as soon as its reply has been read.
	onEnd func()

	id           uint64
	slots        []*pb.Slot
	reply        *pb.Reply
	began, ended time.Time
	// earlierFigures are the statistics that had been reported when it was sent.
	earlierFigures map[string]int64
	// cancelled is set if it was cancelled while it was open.
	cancelled bool
	// values holds what a load's slots held when it ended.
	values [][]byte
}

func newCall(op pb.Op, chunks ...*chunk) *call {
	c := &call{op: op, chunks: chunks}
	if (op == opLoad || op == opStore) && len(chunks) > 0 {
		c.tenant = chunks[0].tenant
	}
	return c
}

// split returns calls of at most n chunks each.
func split(op pb.Op, chunks []*chunk, n int) []*call {
	var calls []*call
	for part := range slices.Chunk(chunks, n) {
		calls = append(calls, newCall(op, part...))
	}
	return calls
}

func (c *call) String() string {
	switch len(c.chunks) {
	case 0:
		return fmt.Sprintf("call %d, %v", c.id, c.op)
	case 1:
		return fmt.Sprintf("call %d, %v of %v", c.id, c.op, c.chunks[0])
	}
	return fmt.Sprintf("call %d, %v of %d keys", c.id, c.op, len(c.chunks))
}

func (c *call) longest() (length int) {
	for _, chunk := range c.chunks {
		length = max(length, chunk.length)
	}
	return length
}

// about describes the call with an eye on its i-th chunk.
func (c *call) about(i int) string {
	if len(c.chunks) == 1 {
		return c.String()
	}
	return fmt.Sprintf("%v, with %v at index %d", c, c.chunks[i], i)
}

// outcome describes the i-th chunk's outcome, with the connector's reason if it gave one.
func (c *call) outcome(i int) string {
	if reasons := c.reply.Reasons; i < len(reasons) && reasons[i] != "" {
		return fmt.Sprintf("%v, with the reason %.500q", c.reply.Outcomes[i], reasons[i])
	}
	return c.reply.Outcomes[i].String()
}

// batch gives calls their ids and slots.
func (t *trial) batch(calls ...*call) *pb.Batch {
	s := t.session()
	if len(s.open) == 0 && s.window.halfUsed() {
		t.rewind()
	}
	batch := &pb.Batch{}
	for _, c := range calls {
		c.id = uint64(len(s.sent) + 1)
		s.sent, s.open[c.id] = append(s.sent, c.String()), c
		t.assignSlots(c)
		encoded := &pb.Call{Id: c.id, Op: c.op, Runs: encodeRuns(c.chunks, c.slots), Peer: c.peer, Tenant: wire.EncodeTenant(c.tenant)}
		c.began, c.earlierFigures = time.Now(), s.figures
		if c.hinted {
			batch.Hints = append(batch.Hints, s.newChain(c.chunks))
			if c.op == opStore {
				encoded.Chain = s.chains
			}
		}
		batch.Calls = append(batch.Calls, encoded)
	}
	return batch
}

// rewind leaves all of the window to the next batch. No call may be open.
func (t *trial) rewind() {
	t.audit()
	t.current.window.rewind()
}

func (t *trial) assignSlots(c *call) {
	if c.op != opLoad && c.op != opStore {
		return
	}
	for _, chunk := range c.chunks {
		slot := t.current.window.allocate(c, chunk.length, chunk.aligned)
		c.slots = append(c.slots, slot)
		if c.op == opStore {
			copy(t.current.window.at(slot), chunk.value)
			t.stored[chunk] = true
		}
	}
}

func (t *trial) send(batch *pb.Batch) {
	t.session().outbox.Put(&pb.HostMessage{Message: &pb.HostMessage_Batch{Batch: batch}})
}

// do sends calls as one batch and waits for them to end, however they do.
func (t *trial) do(calls ...*call) {
	t.send(t.batch(calls...))
	t.await(calls...)
}

// await waits for calls to end. Time runs from the last reply to any call, so that
// a queue on a slow store is not taken for a hang.
func (t *trial) await(calls ...*call) {
	for _, c := range calls {
		timeout := t.Timeout
		if c.op == opReset || c.op == opDropTenant {
			timeout *= 4 // A host lets it take as long as it needs.
		}
		deadline := time.Now().Add(timeout)
		for c.reply == nil {
			open := len(t.current.open)
			message, err := t.current.receive(t.ctx, deadline)
			if errors.Is(err, errTimeout) && c.cancelled {
				t.breach("C9", fmt.Sprintf("%v, then its cancellation", c), fmt.Sprintf("a reply within %v at the very most", timeout), t.explain(err))
			} else if err != nil {
				t.breach("C6", c, fmt.Sprintf("a reply within %v", timeout), t.explain(err))
			}
			t.accept(message)
			if len(t.current.open) < open {
				deadline = time.Now().Add(timeout)
			}
		}
	}
}

// awaitFor waits for calls to end, but for no longer than d.
func (t *trial) awaitFor(d time.Duration, calls ...*call) {
	deadline := time.Now().Add(d)
	for slices.ContainsFunc(calls, func(c *call) bool { return c.reply == nil }) {
		message, err := t.current.receive(t.ctx, deadline)
		if err != nil {
			return // If the stream has ended, the next wait says so.
		}
		t.accept(message)
	}
}

// stop closes the host's side, and checks all that comes until the stream ends.
func (t *trial) stop() {
	const sent = "the end of the host's side of the stream"
	s := t.session()
	s.outbox.Close()
	for deadline := time.Now().Add(t.Spec.StopTimeout); ; {
		message, err := s.receive(t.ctx, deadline)
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			t.breach("C25", sent, fmt.Sprintf("the stream to end with status OK within %v", t.Spec.StopTimeout), t.explain(err))
		}
		t.accept(message)
	}
	for _, c := range s.open {
		t.breach("C25", fmt.Sprintf("%v, then %s", c, sent), "a reply before the stream ends", "none")
	}
	t.audit()
}

// explain says why nothing more came.
func (t *trial) explain(err error) string {
	if errors.Is(err, errTimeout) {
		t.hung = true
		return err.Error()
	}
	const exitLag = 200 * time.Millisecond
	select {
	case <-t.current.plugin.Exited():
		if exit := t.current.plugin.ExitError(); exit != nil {
			return fmt.Sprintf("the process ended: %v", exit)
		}
		return "the process exited"
	case <-time.After(exitLag):
		return fmt.Sprintf("the stream ended: %v", err)
	}
}

func (t *trial) accept(message *pb.ConnectorMessage) {
	s := t.current
	if message.GetOpened() != nil {
		t.breach("C4", "one Open", "one Opened", "a second Opened")
	}
	for _, notice := range message.GetReplies().GetNotices() {
		t.acceptNotice(notice)
	}
	for _, reply := range message.GetReplies().GetReplies() {
		s.plugin.Secrets.MaskReply(reply)
		if reply.Id == 0 || reply.Id > uint64(len(s.sent)) {
			t.breach("C6", fmt.Sprintf("calls with the ids 1 to %d", len(s.sent)), "replies to those alone", fmt.Sprintf("a reply to call %d: {%.200v}", reply.Id, reply))
		}
		c := s.open[reply.Id]
		if c == nil {
			t.breach("C6", s.sent[reply.Id-1], "one reply", "a second reply")
		}
		c.reply = reply
		c.ended = time.Now()
		delete(s.open, c.id)
		t.reclaimSlots(c)
		t.checkForm(c)
		if c.onEnd != nil {
			c.onEnd()
		}
	}
}

// reclaimSlots paints a call's slots over at once, as a host would reuse them.
func (t *trial) reclaimSlots(c *call) {
	for i, held := range t.current.window.reclaim(c.slots) {
		if c.op == opLoad {
			c.values = append(c.values, held)
		} else if wrong, differs := c.chunks[i].mismatch(held); differs {
			t.breach("C18", c.about(i), "the slot as the host filled it", wrong.seen)
		}
	}
}

// audit looks for writes outside the slots of open calls. No call may be open.
func (t *trial) audit() {
	offset := t.current.window.firstDamage()
	if offset < 0 {
		return
	}
	const expected = "no write outside the slots of open loads"
	o, found := t.current.window.nearest(offset)
	if !found {
		t.breach("C17", "no slot at the front of the window", expected, fmt.Sprintf("a write at offset %d", offset))
	}
	sent := fmt.Sprintf("%v, with a slot of %d bytes at offset %d", o.call, o.slot.Length, o.slot.Offset)
	if last := int(o.slot.Offset+o.slot.Length) - 1; offset > last {
		t.breach("C17", sent, expected, fmt.Sprintf("a write at offset %d, in no slot; that one's last byte is at %d", offset, last))
	}
	t.breach("C19", sent, "no write after the reply", fmt.Sprintf("a write at offset %d", offset))
}
