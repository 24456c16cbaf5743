package sdk

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/sdk/internal/pb"
	"github.com/kvhost/kvhost/sdk/internal/wire"
)

const defaultConcurrency = 4

// session is one open connector and its stream.
type session struct {
	stream    pb.Connector_SessionServer
	connector Connector
	window    []byte
	logger    hclog.Logger
	timeouts  timeouts
	// replies has a nil wherever notices may be waiting.
	replies *wire.Outbox[*pb.Reply]
	notices noticeQueue
	// Lookups and other short calls have workers of their own, so that they
	// never wait behind a transfer.
	transfers, control *workers
	// ordered is the one worker that runs ordered batches, and fatal is the first
	// fatal error that it met.
	ordered *workers
	fatal   atomic.Pointer[pb.Error]
	// sending keeps the ordered worker and the outbox from sending at once.
	sending sync.Mutex

	mu      sync.Mutex
	cancels map[uint64]context.CancelFunc
}

// serve runs batches until the host closes its side and every call has ended.
func (s *session) serve(concurrency int) error {
	s.transfers = startWorkers(concurrency)
	s.control = startWorkers(max(concurrency, defaultConcurrency))
	s.ordered = startWorkers(1)
	sent := make(chan error, 1)
	go func() { sent <- s.replies.Drain(s.send) }()
	err := s.receive()
	s.transfers.finish()
	s.control.finish()
	s.ordered.finish()
	s.replies.Close()
	return errors.Join(err, <-sent)
}

func (s *session) receive() error {
	for {
		message, err := s.stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		batch := message.GetBatch()
		if batch.GetOrdered() {
			s.startInOrder(batch)
		} else if err := s.startBatch(batch); err != nil {
			return err
		}
		for _, id := range batch.GetCancels() {
			s.cancel(id)
		}
	}
}

func (s *session) startBatch(batch *pb.Batch) error {
	if err := s.hint(batch.GetHints()); err != nil {
		// A hint has no id to answer to, but the host acts on any fatal reply.
		s.replies.Put(&pb.Reply{Error: encodeError(err)})
		return err
	}
	for _, call := range batch.GetCalls() {
		s.start(call)
	}
	return nil
}

func (s *session) start(call *pb.Call) {
	ctx := s.register(s.stream.Context(), call.Id)
	pool := s.control
	if call.Op == pb.Op_OP_LOAD || call.Op == pb.Op_OP_STORE {
		pool = s.transfers
	}
	// A request waits for a load or a lookup; none waits for a store.
	urgent := call.Op == pb.Op_OP_LOAD || call.Op == pb.Op_OP_LOOKUP
	arrived := time.Now()
	pool.submit(ctx, urgent, func() {
		reply := s.run(s.timeouts.withDeadline(ctx, call.Op, arrived), call)
		s.cancel(call.Id)
		s.replies.Put(reply)
	})
}

// register returns the context that ends when the call is cancelled.
func (s *session) register(parent context.Context, id uint64) context.Context {
	ctx, cancel := context.WithCancel(parent)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cancels[id] = cancel
	return ctx
}

func (s *session) cancel(id uint64) {
	s.mu.Lock()
	cancel, ok := s.cancels[id]
	delete(s.cancels, id)
	s.mu.Unlock()
	if ok {
		cancel()
	}
}

func (s *session) send(replies []*pb.Reply) error {
	s.sending.Lock()
	defer s.sending.Unlock()
	replies = slices.DeleteFunc(replies, func(reply *pb.Reply) bool { return reply == nil })
	notices := s.notices.take()
	for len(notices)+len(replies) > 0 {
		message, room := &pb.Replies{}, wire.MessageBytes
		message.Notices, notices = fill(notices, &room)
		message.Replies, replies = fill(replies, &room)
		if err := s.stream.Send(&pb.ConnectorMessage{Message: &pb.ConnectorMessage_Replies{Replies: message}}); err != nil {
			return err
		}
	}
	return nil
}

func (s *session) close() error {
	var err error
	if flusher, ok := s.connector.(Flusher); ok {
		err = flusher.Flush(s.stream.Context())
	}
	if closer, ok := s.connector.(io.Closer); ok {
		err = errors.Join(err, closer.Close())
	}
	return err
}
