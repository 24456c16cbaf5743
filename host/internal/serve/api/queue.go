package api

import (
	"net/http"
)

// queued bounds the requests that the engine has. One takes its place only once its
// body has arrived, so stalled uploads take none.
func (s *Server) queued(handle func(http.ResponseWriter, *http.Request, *body) error) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		b, err := s.bodies.receive(s.cutOff, w, r)
		if err != nil {
			return err
		}
		defer b.release()
		if err := s.checkValues(b.data); err != nil {
			return err
		}
		select {
		case s.places <- struct{}{}:
			defer func() { <-s.places }()
			return handle(w, r, b)
		default:
			return refuse(http.StatusTooManyRequests, "queue_full",
				"the server has its limit of %d requests (scheduler.max_num_seqs and server.max_queued); try again later", cap(s.places))
		}
	}
}

// checkValues refuses a body of millions of tiny values. Each takes dozens of bytes once
// it is decoded, and no request that fits the model has so many.
func (s *Server) checkValues(body []byte) error {
	const beyondTokens = 1 << 18
	if most := int(s.config.Scheduler.MaxModelLen) + beyondTokens; len(body) > most && countValues(body) > most {
		return refuse(http.StatusBadRequest, "context_length_exceeded",
			"the body has more than %d values, and scheduler.max_model_len is %d", most, s.config.Scheduler.MaxModelLen)
	}
	return nil
}

// countValues returns about how many values a JSON text holds, without decoding any.
func countValues(text []byte) int {
	values := 0
	inString := false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\':
			i++
		case c == '"':
			inString = !inString
		case !inString && (c == ',' || c == '[' || c == '{'):
			values++
		}
	}
	return values
}
