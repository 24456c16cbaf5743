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
		if err := s.checkDecodedSize(b.data); err != nil {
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
