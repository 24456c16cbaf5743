package scheduler

import (
	"cmp"
	"math"
	"slices"

	"github.com/kvhost/kvhost/sdk"
)

// The order of candidates is the same with a connector and without: requests that decode,
// and then prefills, oldest first. So waiting for the connector never puts a request behind
// the whole prefill of one that came later.
//
// First come, first served would let one long prefill take the whole budget of step after
// step, while a cached prompt behind it needs a few tokens. So under scheduler.policy:
// short_first, requests that have less than half as much left to compute go before it,
// shortest first, with up to half of the budget. Below that ratio, sharing shortens the mean
// wait of the two. The long one takes at most twice as long.

// candidates yields each request whose turn comes, with the budget that it must leave to
// others. It follows the queues as its caller changes them.
func (s *Scheduler) candidates(yield func(r *Request, keep sdk.Tokens) bool) {
	prefills := slices.Clone(s.holding)
	for i := 0; i < len(s.running); i++ {
		if r := s.running[i]; !r.isDecoding() {
			prefills = append(prefills, r)
		} else if !yield(r, 0) {
			return
		}
	}
	slices.SortFunc(prefills, byRank)

	passed := false
	for r := s.nextPrefill(prefills, math.MinInt64); r != nil; r = s.nextPrefill(prefills, r.rank) {
		if s.shortFirst && !passed && r.State != Waiting && s.tokensLeft(r) > s.plan.budget {
			passed = true
			s.plan.long = r
			keep := (s.plan.budget + 1) / 2
			for _, short := range s.pickShort(r, prefills) {
				if s.plan.budget > keep && !yield(short, keep) {
					return
				}
			}
			s.plan.long = nil
		}
		if r.turn != s.plan.number && !yield(r, 0) {
			return
		}
	}
}

func byRank(a, b *Request) int { return cmp.Compare(a.rank, b.rank) }

// nextPrefill returns the first request after a rank, of those admitted and those waiting.
func (s *Scheduler) nextPrefill(admitted []*Request, after int64) *Request {
	var next *Request
	if rest := admitted[rankIndex(admitted, after+1):]; len(rest) > 0 {
		next = rest[0]
	}
	if s.plan.blocked {
		return next
	}
	if rest := s.waiting[rankIndex(s.waiting, after+1):]; len(rest) > 0 && (next == nil || rest[0].rank < next.rank) {
		next = rest[0]
	}
	return next
}

// rankIndex returns where a rank belongs in a sorted queue.
func rankIndex(queue []*Request, rank int64) int {
	i, _ := slices.BinarySearchFunc(queue, rank, func(r *Request, rank int64) int { return cmp.Compare(r.rank, rank) })
	return i
}

// passes reports whether a request is short enough to go before another.
func (s *Scheduler) passes(short, long *Request) bool {
	return s.shortFirst && s.tokensLeft(short) < s.tokensLeft(long)/2
}

// pickShort returns the requests that pass a long prefill, shortest first. It looks again at
// the local hits of those that seem to.
func (s *Scheduler) pickShort(long *Request, admitted []*Request) []*Request {
	var short []*Request
	for _, r := range slices.Concat(admitted, s.front()) {
		if r.State == Waiting && (r.localHit < 0 || s.passes(r, long)) {
			r.localHit = s.cache.LongestHit(r.Sequence, 0, nil).Position
		}
		if r.turn != s.plan.number && s.passes(r, long) && !slices.Contains(short, r) {
			short = append(short, r)
		}
	}
	slices.SortStableFunc(short, func(a, b *Request) int { return cmp.Compare(s.tokensLeft(a), s.tokensLeft(b)) })
	return short
}

// tokensLeft returns how much a request has to compute before its next token.
func (s *Scheduler) tokensLeft(r *Request) sdk.Tokens {
	if r.State == Waiting {
		return r.Sequence.Len() - max(r.localHit, 0)
	}
	return r.Sequence.Len() - r.computed
}

// front returns the waiting requests that could be in the next batch, beside the holding ones.
func (s *Scheduler) front() []*Request {
	return s.waiting[:min(len(s.waiting), max(s.limits.MaxNumSeqs-len(s.holding), 0))]
}
