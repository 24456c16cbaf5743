package api

import (
	"io"

	"github.com/kvhost/kvhost/host/internal/enginecore"
	"github.com/kvhost/kvhost/host/internal/trace"
)

// Record writes the traffic to w as a trace. Call it before Serve, and stop after.
func (s *Server) Record(w io.Writer) (stop func()) {
	s.recorder = trace.NewRecorder(w, s.logger)
	return s.recorder.Close
}

// record notes a request that the core has taken. Its result is nil if it did not finish.
func (s *Server) record(r enginecore.Request) (end func(*enginecore.Result)) {
	if s.recorder == nil {
		return func(*enginecore.Result) {}
	}
	ended := s.recorder.Begin(r.Prompt, r.Salt)
	return func(result *enginecore.Result) {
		if result == nil {
			result = &enginecore.Result{}
		}
		ended(int(result.OutputTokens))
	}
}
