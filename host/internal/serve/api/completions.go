package api

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"time"
	"unsafe"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/engine"
	"github.com/kvhost/kvhost/host/internal/enginecore"
)

func (s *Server) completions(newAPI func() api) func(http.ResponseWriter, *http.Request, *body) error {
	return func(w http.ResponseWriter, r *http.Request, b *body) error {
		arrived := b.arrived
		api := newAPI()
		c, err := s.parse(api, b.data)
		if err != nil {
			return err
		}
		reply := s.newReply(api, c, r)
		c.ID = reply.header.ID
		ctx, out := s.replies.begin(r.Context(), w)
		defer out.release()
		tokenBytes := c.heldPerToken()
		c.OnToken = func(first bool) {
			if first {
				s.metrics.firstToken.Observe(time.Since(arrived).Seconds())
			}
			out.grow(tokenBytes)
		}
		generation, err := s.core.Submit(c.Request)
		if err != nil {
			return err
		}
		defer generation.Close()
		b.release() // What is left of it fits the model.
		var result *enginecore.Result
		endRecord := s.record(c.Request)
		defer func() { endRecord(result) }()

		send := s.sendWhole
		if c.stream {
			send = s.sendStream
		}
		result, err = send(ctx, out, reply, generation)
		if result != nil {
			s.metrics.observeRequest(arrived, result)
		}
		return err
	}
}

// What a token takes until its client has read it, in bytes.
const (
	// textBytes is for a whole answer, which keeps only the text and the id.
	textBytes   = 16
	pieceBytes  = int(unsafe.Sizeof(enginecore.Piece{}))
	choiceBytes = int(unsafe.Sizeof(engine.Choice{}))
)

func (c *completion) heldPerToken() int {
	if c.stream || c.Sampling.Logprobs {
		return pieceBytes + c.Sampling.TopLogprobs*choiceBytes
	}
	return textBytes
}

// replyLimit has room for the whole text of every request that can run at once.
func replyLimit(c config.Scheduler) int {
	const least = 128 << 20
	return max(least, c.MaxNumSeqs*int(c.MaxModelLen)*textBytes)
}

func (*Server) sendWhole(ctx context.Context, out *unreadAnswer, r *reply, g *enginecore.Generation) (*enginecore.Result, error) {
	for {
		pieces, result, err := g.Next(ctx)
		if err != nil {
			return nil, cmp.Or(context.Cause(ctx), err)
		}
		if r.take(pieces); result != nil {
			out.Header().Set("Content-Type", "application/json")
			r.write(out, "", "\n", result)
			return result, nil
		}
	}
}

// sendStream sends an event for each token. The status waits for the first, so a
// request that fails before then gets a true one; later, an error is an event.
func (s *Server) sendStream(ctx context.Context, out *unreadAnswer, r *reply, g *enginecore.Generation) (result *enginecore.Result, err error) {
	for result == nil && err == nil {
		var pieces []enginecore.Piece
		if pieces, result, err = g.Next(ctx); err != nil {
			err = cmp.Or(context.Cause(ctx), err)
		}
		if !r.begun {
			if err != nil {
				return nil, err
			}
			out.Header().Set("Content-Type", "text/event-stream")
			out.Header().Set("Cache-Control", "no-cache")
		}
		for i := 0; i < len(pieces) && ctx.Err() == nil; i++ {
			r.take(pieces[i : i+1])
			r.write(out, eventStart, eventEnd, nil)
		}
		out.flush()
		out.grow(-len(pieces) * r.heldPerToken())
	}
	if err != nil {
		refusal := asAPIError(err)
		s.metrics.errors.WithLabelValues(refusal.Code).Inc()
		writeEvent(out, errorBody{refusal})
	} else if r.write(out, eventStart, eventEnd, result); r.streamUsage {
		r.header.Usage = usageOf(result)
		writeEvent(out, r.header)
	}
	_, _ = io.WriteString(out, eventStart+"[DONE]"+eventEnd)
	return result, nil
}
