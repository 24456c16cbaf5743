package scheduler

import "github.com/kvhost/kvhost/host/internal/core/kv"

// Counts is what has happened so far. Each request's prompt is counted once: with its
// first token, or when it ends after a part of its prefill.
type Counts struct {
	Requests, Finished, Failed, Aborted, Steps, Preemptions int64
	PromptTokens, LocalHitTokens, ExternalHitTokens         int64
	OutputTokens                                            int64
	// OvertakenTokens were computed although the connector had them.
	OvertakenTokens int64
}

// countWork notes the tokens that a completed work skipped. Those that the request
// had been past before a preemption are no hit.
func (s *Scheduler) countWork(r *Request, work *kv.Work) {
	if r.counted {
		return
	}
	if skipped := work.From - r.furthest; skipped > 0 {
		from := max(r.furthest, r.remote.localBeforeLoad)
		external := max(min(work.From, r.remote.loadedTo)-from, 0)
		r.Avoided += s.speed.Time(from, from+external)
		r.ExternalHit += external
		r.LocalHit += skipped - external
	}
	r.furthest = max(r.furthest, work.To)
	if work.Samples() {
		s.countPrompt(r)
	}
}

func (s *Scheduler) countPrompt(r *Request) {
	r.counted = true
	s.Counts.PromptTokens += int64(r.PromptTokens)
	s.Counts.LocalHitTokens += int64(r.LocalHit)
	s.Counts.ExternalHitTokens += int64(r.ExternalHit)
	s.Counts.OvertakenTokens += int64(max(min(r.Offered, r.furthest)-r.LocalHit-r.ExternalHit, 0))
}

func (s *Scheduler) countEnd(r *Request) {
	if !r.counted && r.furthest > 0 {
		s.countPrompt(r)
	}
	switch r.State {
	case Finished:
		s.Counts.Finished++
	case Aborted:
		s.Counts.Aborted++
	default:
		s.Counts.Failed++
	}
}
