package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/internal/pb"
	"github.com/kvhost/kvhost/sdk/internal/wire"
)

// Op is the kind of a call.
type Op uint8

// The calls of the contract. Those after OpDelete are optional; see [Process.Supports].
const (
	OpLookup = Op(pb.Op_OP_LOOKUP)
	OpLoad   = Op(pb.Op_OP_LOAD)
	OpStore  = Op(pb.Op_OP_STORE)
	OpDelete = Op(pb.Op_OP_DELETE)
	OpReset  = Op(pb.Op_OP_RESET)
	OpFlush  = Op(pb.Op_OP_FLUSH)
	OpStats  = Op(pb.Op_OP_STATS)

	OpDropTenant = Op(pb.Op_OP_DROP_TENANT)
)

// String returns the op's name in lower case.
func (op Op) String() string {
	names := [...]string{"unknown", "lookup", "load", "store", "delete", "reset", "flush", "stats", "drop_tenant"}
	if int(op) >= len(names) {
		op = 0
	}
	return names[op]
}

// Call is one request to a connector. It can be sent once.
type Call struct {
	Op Op
	// Chunks of loads and stores have their Values inside the window. A store's
	// chunks all belong to the first one's Chain, and those of a lookup or a load all
	// name the first one's Peer. Loads and stores take the first one's Tenant.
	Chunks []sdk.Chunk
	// Tenant is the one that OpDropTenant drops.
	Tenant sdk.Tenant
	// Done is called exactly once, from any goroutine, possibly before Send
	// returns. It must not block.
	Done func(Reply)

	// Guarded by Process.mu.
	ids     []uint64
	left    int
	reply   Reply
	overdue *time.Timer
}

// Reply is the end of a call, checked against the contract.
type Reply struct {
	// Err wraps one of the sdk's error classes if the whole call failed.
	Err error
	// Results of a lookup, load or store match its chunks one to one, unless Err is set.
	Results []sdk.Result
	// Reasons is nil, or has for each of Results why it is Failed, where the connector said.
	Reasons []error
	Stats   []sdk.Stat
}

// part is the share of a call that one id on the wire stands for.
type part struct {
	call       *Call
	start, end int
	// lockstep is set if the part is sent in its turn, by the process's lockstep.
	lockstep *turn
}

const (
	// partChunks and hintChunks keep a message well under gRPC's default limit.
	partChunks = 4096
	hintChunks = 16384
	// hintBacklog is how many batches may wait for a frozen plugin before hints are dropped.
	hintBacklog = 1024
)

// Send queues hints and calls as one batch, and never blocks. Calls have no
// deadline until they are cancelled.
func (p *Process) Send(hints []sdk.Chain, calls ...*Call) {
	if p.outbox.Len() >= hintBacklog {
		hints = nil
	}
	p.send(hints, calls, p.outbox.Put)
}

// send registers the calls and hands their batch to queue, with p.mu held.
func (p *Process) send(hints []sdk.Chain, calls []*Call, queue func(*pb.Batch)) {
	batch := &pb.Batch{}
	for _, chain := range hints {
		batch.Hints = append(batch.Hints, encodeChain(chain))
	}
	refused := map[*Call]error{}
	p.mu.Lock()
	for _, call := range calls {
		encoded, err := p.register(call)
		if err != nil {
			refused[call] = err
		}
		batch.Calls = append(batch.Calls, encoded...)
	}
	if p.open != nil && len(batch.Hints)+len(batch.Calls) > 0 {
		queue(batch)
	}
	p.mu.Unlock()
	for call, err := range refused {
		if errors.Is(err, errStopped) {
			err = p.goneError()
		}
		call.Done(Reply{Err: err})
	}
}

// register splits a call into parts and gives each an id.
func (p *Process) register(call *Call) ([]*pb.Call, error) {
	if p.open == nil {
		return nil, errStopped
	}
	if !p.Supports(call.Op) {
		return nil, fmt.Errorf("connector %q cannot %v: %w", p.spec.ID, call.Op, errors.ErrUnsupported)
	}
	var window []byte
	if call.Op == OpLoad || call.Op == OpStore {
		window = p.window
	}
	tenant := call.Tenant
	if window != nil && len(call.Chunks) > 0 {
		tenant = call.Chunks[0].Tenant
	}
	var encoded []*pb.Call
	var parts []*part
	for start := 0; start == 0 || start < len(call.Chunks); start += partChunks {
		end := min(start+partChunks, len(call.Chunks))
		runs, err := encodeRuns(call.Chunks[start:end], window)
		if err != nil {
			return nil, err
		}
		encoded = append(encoded, &pb.Call{Op: pb.Op(call.Op), Runs: runs, Peer: p.peerOf(call), Tenant: wire.EncodeTenant(tenant)})
		parts = append(parts, &part{call: call, start: start, end: end})
	}
	for i, wireCall := range encoded {
		p.lastID++
		wireCall.Id = p.lastID
		p.open[p.lastID] = parts[i]
		if call.Op == OpStore && len(call.Chunks) > 0 {
			wireCall.Chain = call.Chunks[0].Chain
		}
		call.ids = append(call.ids, p.lastID)
	}
	call.left = len(parts)
	if allowedOutcomes[call.Op] != nil {
		call.reply.Results = make([]sdk.Result, len(call.Chunks))
	}
	return encoded, nil
}

// peerOf returns the peer that a call names on the wire. Text that no address could
// be is dropped, since it could break the stream or its limit on messages.
func (p *Process) peerOf(call *Call) string {
	const longestPeer = 512
	if !p.opened.GetReadsPeers() || call.Op != OpLookup && call.Op != OpLoad || len(call.Chunks) == 0 {
		return ""
	}
	peer := call.Chunks[0].Peer
	if len(peer) > longestPeer || !utf8.ValidString(peer) {
		return ""
	}
	return peer
}

// Cancel tells the connector that nobody waits for a call any more. If the call
// is still open after the [Grace] period, the process is killed, which ends it.
func (p *Process) Cancel(call *Call) {
	for _, part := range p.cancel(call) {
		p.finish(part, nil, &classError{sdk.ErrUnavailable, context.Canceled.Error()})
	}
}

// cancel returns the parts that the connector was never sent, for the caller to end.
func (p *Process) cancel(call *Call) (unsent []*part) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if call.left == 0 || call.overdue != nil {
		return nil
	}
	var sent []uint64
	for _, id := range call.ids {
		switch part := p.open[id]; {
		case part == nil: // It has ended.
		case part.lockstep != nil && !part.lockstep.sent:
			delete(p.open, id)
			unsent = append(unsent, part)
		default:
			sent = append(sent, id)
		}
	}
	if len(sent) == 0 {
		return unsent
	}
	call.overdue = time.AfterFunc(p.grace, func() {
		p.Kill(fmt.Errorf("it was killed because a %v was still open %v after it was cancelled", call.Op, p.grace))
	})
	p.outbox.Put(&pb.Batch{Cancels: sent})
	return unsent
}

// transmit sends batches in order, split where they would grow too large.
func (p *Process) transmit(batches []*pb.Batch) (err error) {
	for _, batch := range batches {
		message, size := &pb.Batch{}, 0
		send := func() {
			message.Ordered = batch.Ordered
			if err == nil {
				err = p.stream.Send(&pb.HostMessage{Message: &pb.HostMessage_Batch{Batch: message}})
			}
			message, size = &pb.Batch{}, 0
		}
		makeRoom := func(item proto.Message) {
			if size > wire.MessageBytes {
				send()
			}
			size += proto.Size(item)
		}
		for _, hint := range batch.Hints {
			makeRoom(hint)
			message.Hints = append(message.Hints, hint)
		}
		for _, call := range batch.Calls {
			makeRoom(call)
			message.Calls = append(message.Calls, call)
		}
		message.Cancels = batch.Cancels
		send()
	}
	return err
}

func encodeChain(chain sdk.Chain) *pb.Chain {
	chunks := slices.Clone(chain.Chunks[:min(len(chain.Chunks), hintChunks)])
	slices.SortStableFunc(chunks, func(a, b sdk.Chunk) int { return a.Group - b.Group })
	runs, _ := encodeRuns(chunks, nil) // Only slots can be wrong.
	return &pb.Chain{Id: chain.ID, Runs: runs}
}

// encodeRuns packs chunks in order. The gaps between the positions of a group
// become its reachable mask. With a window, values become slots.
func encodeRuns(chunks []sdk.Chunk, window []byte) ([]*pb.Run, error) {
	const longestGap = 32 // Past this, a new run is shorter than the mask.
	var runs []*pb.Run
	var run *pb.Run
	var next sdk.Chunks
	keys := make([]sdk.Key, len(chunks))
	var slots []pb.Slot
	if window != nil {
		slots = make([]pb.Slot, len(chunks))
	}
	for i, chunk := range chunks {
		gap := int(chunk.Position - next)
		switch {
		case run == nil || int(run.Group) != chunk.Group || gap < 0 || gap > longestGap:
			run = &pb.Run{Group: uint32(chunk.Group), First: uint64(chunk.Position)}
			runs = append(runs, run)
		case gap > 0 || run.Reachable != nil:
			if run.Reachable == nil {
				run.Reachable = slices.Repeat([]bool{true}, len(run.Keys))
			}
			run.Reachable = append(append(run.Reachable, make([]bool, gap)...), true)
		}
		next, keys[i] = chunk.Position+1, chunk.Key
		run.Keys = append(run.Keys, keys[i][:])
		if window != nil {
			offset, inside := offsetOf(chunk.Value, window)
			if !inside {
				return nil, fmt.Errorf("the value of chunk %v lies outside the transfer window", chunk.Key)
			}
			slots[i].Offset, slots[i].Length = offset, uint64(len(chunk.Value))
			run.Slots = append(run.Slots, &slots[i])
		}
	}
	return runs, nil
}
