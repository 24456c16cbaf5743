package scheduler

import (
	"time"

	"github.com/kvhost/kvhost/host/internal/core/race"
)

// HandOff is a request's part in moving a prompt from a prefiller to a decoder.
//
// The two hosts exchange nothing but the connector's chunks. The prefiller stores the
// whole prompt, tail included, and its owner holds back the answer until the request's
// Receipt is done. The decoder derives the same keys, and treats the prompt as any hit,
// but that it waits for the load rather than race it: a decoder is there not to prefill.
type HandOff uint8

// The parts that a request can have.
const (
	NoHandOff HandOff = iota
	Prefiller         // vLLM's do_remote_decode
	Decoder           // vLLM's do_remote_prefill
)

// HandOffTimeout returns how long either side of a hand-off waits for the connector.
func (s *Scheduler) HandOffTimeout(r *Request) time.Duration {
	if !s.races {
		return s.tracker.JobTimeout()
	}
	return race.HandOffTimeout(s.speed.Time(0, r.PromptTokens), s.tracker.LookupTimeout(), s.tracker.JobTimeout())
}

// keepsTails reports whether a request stores its tail, and looks for those of others.
func (s *Scheduler) keepsTails(r *Request) bool {
	return s.layout.KeepsTails || r.HandOff != NoHandOff || r.LeastHit > 0
}
