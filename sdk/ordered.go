package sdk

import (
	"context"
	"errors"

	"github.com/kvhost/kvhost/sdk/internal/pb"
	"github.com/kvhost/kvhost/sdk/internal/wire"
)

type inOrderKey struct{}

// InOrder reports whether ctx is that of a call in an ordered batch. The host, as
// in a replay, then wants the same calls to get the same answers every time. Only a
// connector whose answers depend on timing, such as one that races two stores,
// needs to ask.
func InOrder(ctx context.Context) bool { return ctx.Value(inOrderKey{}) != nil }

// startInOrder queues an ordered batch for the one worker that runs them all. The
// stream's reader stays free, so a cancellation reaches a call that is running,
// and ends one that is queued at once.
func (s *session) startInOrder(batch *pb.Batch) {
	if len(batch.Hints) > 0 {
		s.ordered.submit(context.Background(), false, func() {
			if err := s.hint(batch.Hints); err != nil {
				s.replyInOrder(&pb.Reply{Error: encodeError(err)})
			}
		})
	}
	for _, call := range batch.Calls {
		ctx := s.register(context.WithValue(s.stream.Context(), inOrderKey{}, true), call.Id)
		s.ordered.submit(ctx, false, func() {
			reply := s.runAndFlush(ctx, call)
			s.cancel(call.Id)
			s.replyInOrder(reply)
		})
	}
}

func (s *session) runAndFlush(ctx context.Context, call *pb.Call) *pb.Reply {
	// Otherwise how many more calls ran would depend on how soon the host's kill came.
	if fatal := s.fatal.Load(); fatal != nil {
		return &pb.Reply{Id: call.Id, Error: fatal}
	}
	reply := s.run(ctx, call)
	flusher, canFlush := s.connector.(Flusher)
	if !canFlush || reply.Error != nil || !wire.FlushedInOrder(call.Op) {
		return reply
	}
	// The call has succeeded even if its flush fails.
	err := s.guard(func() error { return flusher.Flush(ctx) })
	if errors.Is(err, ErrFatal) {
		return &pb.Reply{Id: call.Id, Error: encodeError(err)}
	}
	return reply
}

// replyInOrder sends without the outbox, whose goroutine would have to be woken
// for every reply.
func (s *session) replyInOrder(reply *pb.Reply) {
	if reply.GetError().GetClass() == pb.ErrorClass_ERROR_CLASS_FATAL {
		s.fatal.CompareAndSwap(nil, reply.Error)
	}
	_ = s.send([]*pb.Reply{reply}) // The reader reports a broken stream.
}
