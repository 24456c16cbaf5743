package scheduler

import (
	"cmp"
	"slices"

	"github.com/kvhost/kvhost/sdk"
)

// First come, first served would let one long prefill take the whole budget of step after
// step, while a cached prompt behind it needs a few tokens. So under scheduler.policy:
// short_first, requests that have less than half as much left to compute go before it,
// shortest first, with up to half of the budget.
// Below that ratio, sharing shortens the mean wait of the two. The long one takes at most
// twice as long, and requests of like length still go in order.

// isLong reports whether a running request would take the rest of the budget, and want more.
func (s *Scheduler) isLong(r *Request) bool {
	return s.tokensLeft(r) > s.plan.budget && (r.load == nil || r.load.settled)
}

// oldestLong returns the long prefill that gets the budget. The batch is in order of
// admission, so that may come after one that has passed it. The first request is long.
func (s *Scheduler) oldestLong(requests []*Request) *Request {
	oldest := requests[0]
	for _, r := range requests {
		if r.chain < oldest.chain && s.isLong(r) {
			oldest = r
		}
	}
	return oldest
}

// scheduleShort lets short requests pass a long prefill. The i-th running request is the
// first long one, and those before it have run or are yielding.
func (s *Scheduler) scheduleShort(i int) {
	limit := s.tokensLeft(s.oldestLong(s.running[i:])) / 2
	front := s.waiting[:min(len(s.waiting), s.limits.MaxNumSeqs)]
	var short []*Request
	for _, queue := range [][]*Request{s.plan.yielding, s.running[i:], s.holding, front} {
		for _, r := range queue {
			if s.tokensLeft(r) < limit {
				short = append(short, r)
			}
		}
	}
	slices.SortStableFunc(short, func(a, b *Request) int { return cmp.Compare(s.tokensLeft(a), s.tokensLeft(b)) })

	kept := (s.plan.budget + 1) / 2
	s.plan.budget -= kept
	for _, r := range short {
		if s.plan.budget > 0 && (r.State == Running || s.batchHasRoom()) && s.pass(r) {
			s.plan.passed = append(s.plan.passed, r)
		}
	}
	s.plan.budget += kept
}

// pass gives a short request its turn, and reports whether it ran or was deferred.
func (s *Scheduler) pass(r *Request) bool {
	if r.State == Waiting {
		if s.waitsForLookup(r) {
			return true
		}
		if !s.admitShort(r) {
			return false
		}
	}
	return s.waitsForLoad(r) || s.schedule(r)
}

// hadTurn reports whether a request has passed a long prefill in this step.
func (s *Scheduler) hadTurn(r *Request) bool { return slices.Contains(s.plan.passed, r) }

// tokensLeft returns how much a request has to compute before its next token. For a
// waiting one, that goes by its local hit when it was last looked at.
func (s *Scheduler) tokensLeft(r *Request) sdk.Tokens {
	if r.State != Waiting {
		return r.Sequence.Len() - r.computed
	}
	if r.tokensLeft == 0 {
		r.tokensLeft = r.Sequence.Len() - s.cache.LongestHit(r.Sequence, 0, nil).Position
	}
	return r.tokensLeft
}

// admitShort admits a waiting request out of turn, if it is as short as it seemed.
func (s *Scheduler) admitShort(r *Request) bool {
	if r.isFollowing() {
		return false
	}
	hit := s.findHit(r)
	if left := r.Sequence.Len() - hit.Position; left > r.tokensLeft {
		r.tokensLeft = left
		return false
	}
	if hit.needsLoad() && !s.mayLoadMore(r) {
		return false
	}
	return !r.isFollowing() && s.canFinish(r, hit.tables) && s.admit(r, hit)
}
