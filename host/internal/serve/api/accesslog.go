package api

import (
	"cmp"
	"net/http"
	"time"
)

// logged adds the access log, if there is one. An entry has no key, query or body.
func (s *Server) logged(next http.Handler) http.Handler {
	if s.accessLog == nil {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		began := time.Now()
		counted := &countingWriter{ResponseWriter: w}
		next.ServeHTTP(counted, r)
		s.accessLog.Info("request", "client", r.RemoteAddr, "method", clip(r.Method), "path", clip(r.URL.EscapedPath()),
			"status", cmp.Or(counted.status, http.StatusOK), "bytes", counted.bytes,
			"seconds", time.Since(began).Round(time.Microsecond).Seconds(), "request_id", clip(r.Header.Get("X-Request-Id")))
	})
}

// clip bounds a text that the client chose.
func clip(text string) string { return label(text[:min(len(text), 256)]) }

type countingWriter struct {
	http.ResponseWriter
	status, bytes int
}

func (w *countingWriter) WriteHeader(status int) {
	w.status = status
	w.ResponseWriter.WriteHeader(status)
}

func (w *countingWriter) Write(text []byte) (int, error) {
	n, err := w.ResponseWriter.Write(text)
	w.bytes += n
	return n, err
}

// Unwrap lets [http.ResponseController] flush and set deadlines.
func (w *countingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
