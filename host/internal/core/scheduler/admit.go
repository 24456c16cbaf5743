package scheduler

import (
	"slices"

	"github.com/kvhost/kvhost/sdk"
)

func (s *Scheduler) batchHasRoom() bool { return s.budget > 0 && len(s.running) < s.limits.MaxNumSeqs }

// admitLoaded starts the requests that hold their hit. One that finds no blocks
// does not keep the others waiting.
func (s *Scheduler) admitLoaded() {
	for _, r := range slices.Clone(s.holding) {
		if r.State == Loaded && s.batchHasRoom() && s.schedule(r) {
			s.holding = without(s.holding, r)
			s.start(r)
		}
	}
}

// admitWaiting takes requests in order. It passes over one that waits for the
// connector, but not one that waits for blocks, which would then starve.
func (s *Scheduler) admitWaiting() {
	for i := 0; i < min(len(s.waiting), s.limits.MaxNumSeqs) && s.batchHasRoom(); {
		r := s.waiting[i]
		if !s.lookedUp(r) || s.prefixIsLoading(r) {
			i++
			continue
		}
		if r == s.stuck && len(s.running) > 0 || !s.admit(r) {
			s.stuck = r
			return
		}
	}
}

// prefixIsLoading reports whether another request is loading a part of this one's
// prefix. In a moment it will be a local hit.
func (s *Scheduler) prefixIsLoading(r *Request) bool {
	for _, other := range s.holding {
		if other.State == Loading {
			first := other.loading[0]
			end := s.layout.ChunkEnd(first.Position)
			if end < r.Sequence.Len() && r.Sequence.Key(first.Group, end) == first.Key {
				return true
			}
		}
	}
	return false
}

// admit takes a request's hit and starts it, or its load, if it can then finish.
func (s *Scheduler) admit(r *Request) bool {
	local := s.localHit(r)
	hit := local
	if r.lookup.chunks != nil && s.ledger.CanLoad() {
		hit = s.bestHit(r)
	}
	loads := hit.position > local.position
	if !loads {
		hit.position = local.position
	}
	tables := s.cached(r, hit.position)
	if loads && len(s.holding) >= s.limits.MaxNumSeqs || !s.canFinish(r, tables) {
		return false
	}

	s.waiting = without(s.waiting, r)
	s.hold(tables)
	r.tables, r.retained = tables, s.retain(r, hit.sharedPrefix)
	if r.loadedTo == 0 {
		r.unaided = local.position
	}
	if loads {
		r.State, s.holding = Loading, append(s.holding, r)
		s.Counts.LoadedTokens += int64(hit.position - local.position)
		s.startLoad(r, hit)
		return true
	}
	if r.computed = hit.position; !s.schedule(r) {
		panic("sched: no blocks for an admitted request")
	}
	s.start(r)
	return true
}

// reserved returns the blocks of a group that admitted requests still need before
// they have caught up with their sequences.
func (s *Scheduler) reserved(group int) (blocks sdk.Blocks) {
	for _, queue := range [][]*Request{s.holding, s.running} {
		for _, r := range queue {
			if r.State != Running || r.Sequence.Len()-r.computed > 1 {
				blocks += max(s.layout.Groups[group].Peak(r.Sequence.Len())-sdk.Blocks(len(r.tables[group].Blocks)), 0)
			}
		}
	}
	return blocks
}

// start moves a request that has just been scheduled into the batch.
func (s *Scheduler) start(r *Request) {
	r.State, s.running = Running, append(s.running, r)
	if r.ran {
		return
	}
	r.ran, r.ExternalHit = true, max(min(r.computed, r.loadedTo)-r.unaided, 0)
	r.LocalHit = r.computed - r.ExternalHit
	s.Counts.PromptTokens += int64(r.PromptTokens)
	s.Counts.LocalHitTokens += int64(r.LocalHit)
	s.Counts.ExternalHitTokens += int64(r.ExternalHit)
}
