package connector

import (
	"errors"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk/client"
)

// ErrTimedOut ends a call for a Link that keeps deadlines itself, because the
// session's clock stands still while the connector works.
var ErrTimedOut = errors.New("timed out")

// Send flushes the tracker: it sends at most one batch, and starts the copies. It
// fires no deadline, so a server that has scheduled can send and then sleep without
// missing one.
func (s *Session) Send() {
	batch := s.tracker.Flush()
	link := s.link
	if len(batch.Hints)+len(batch.Calls) > 0 {
		calls := make([]*client.Call, len(batch.Calls))
		for i, job := range batch.Calls {
			calls[i] = s.newCall(link, job)
			s.calls[job.ID] = calls[i]
		}
		link.Send(batch.Hints, calls...)
	}
	for _, op := range batch.TimedOut {
		s.recordTimeout(op)
	}
	for _, id := range batch.Cancels {
		if call := s.calls[id]; call != nil {
			link.Cancel(call)
		}
	}
	sealer := s.tracker.Sealer()
	for _, job := range batch.Copies {
		s.options.Copier.Start(job, func() {
			verified := copyChunks(job, sealer, s.options.Memory, link.Window())
			s.doFrom(link, func() {
				s.recordSeals(job.Chunks, verified)
				s.tracker.Copied(job.ID, verified)
			})
		})
	}
}

func (s *Session) newCall(link Link, job transfer.Job) *client.Call {
	call := job.Call(link.Window())
	if job.Op == client.OpLoad {
		for _, chunk := range call.Chunks {
			client.Spoil(chunk.Value)
		}
	}
	sent := s.options.Clock()
	call.Done = func(reply client.Reply) {
		ended := s.options.Clock()
		s.observe(call, ended.Sub(sent), reply)
		s.doFrom(link, func() {
			s.tracker.Advance(ended)
			s.replied(job, reply)
		})
	}
	return call
}

func (s *Session) replied(job transfer.Job, reply client.Reply) {
	delete(s.calls, job.ID)
	if errors.Is(reply.Err, ErrTimedOut) {
		s.tracker.TimeOut(job.ID)
	}
	if !s.tracker.Cancelled(job.ID) {
		s.record(job.Op.String(), reply.Failure())
	}
	s.tracker.Replied(job.ID, reply.Results, reply.Err)
}

// copyChunks seals a store's blocks into the window, or copies a load's out of it
// and says which match their seals. It touches only the job's blocks and slots.
func copyChunks(job transfer.Job, sealer client.Sealer, memory Memory, window []byte) (verified []bool) {
	var parts [][]byte
	for _, chunk := range job.Chunks {
		slot := chunk.Slot.Of(window)
		blockBytes := chunk.Bytes / len(chunk.Blocks)
		parts = parts[:0]
		for i, block := range chunk.Blocks {
			if block == kv.NoBlock {
				parts = append(parts, slot[i*blockBytes:][:blockBytes])
			} else if scattered, ok := partsOf(memory, block); ok {
				parts = append(parts, scattered...)
			} else {
				parts = append(parts, memory.Block(chunk.Group, block)[:blockBytes])
			}
		}
		if job.Op == client.OpStore {
			sealer.Gather(chunk.Key, slot, parts...)
		} else {
			verified = append(verified, sealer.Scatter(chunk.Key, slot, parts...))
		}
	}
	return verified
}
