package api

import (
	"context"
	"io"
	"net/http"
	"time"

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
		c.OnFirstToken = func() { s.metrics.firstToken.Observe(time.Since(arrived).Seconds()) }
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
		result, err = send(r.Context(), w, reply, generation)
		if result != nil {
			s.metrics.observeRequest(arrived, result)
		}
		return err
	}
}

func (*Server) sendWhole(ctx context.Context, w http.ResponseWriter, r *reply, g *enginecore.Generation) (*enginecore.Result, error) {
	var all []enginecore.Piece
	for {
		pieces, result, err := g.Next(ctx)
		if err != nil {
			return nil, err
		}
		if all = append(all, pieces...); result != nil {
			whole := r.part(all, result)
			whole.Usage = usageOf(result)
			writeJSON(w, http.StatusOK, whole)
			return result, nil
		}
	}
}

// sendStream sends an event for each token. The status waits for the first, so a
// request that fails before then gets a true one; later, an error is an event.
func (s *Server) sendStream(ctx context.Context, w http.ResponseWriter, r *reply, g *enginecore.Generation) (result *enginecore.Result, err error) {
	for result == nil && err == nil {
		var pieces []enginecore.Piece
		if pieces, result, err = g.Next(ctx); !r.begun {
			if err != nil {
				return nil, err
			}
			w.Header().Set("Content-Type", "text/event-stream")
			w.Header().Set("Cache-Control", "no-cache")
		}
		for i := 0; i < len(pieces) && ctx.Err() == nil; i++ {
			writeEvent(w, r.part(pieces[i:i+1], nil))
		}
		_ = http.NewResponseController(w).Flush()
	}
	if err != nil {
		refusal := asAPIError(err)
		s.metrics.errors.WithLabelValues(refusal.Code).Inc()
		writeEvent(w, errorBody{refusal})
	} else if writeEvent(w, r.part(nil, result)); r.streamUsage {
		r.header.Usage = usageOf(result)
		writeEvent(w, r.header)
	}
	_, _ = io.WriteString(patient{w}, "data: [DONE]\n\n")
	return result, nil
}
