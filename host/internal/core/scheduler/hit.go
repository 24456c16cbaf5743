package scheduler

import (
	"slices"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/sdk"
)

// hit is a position from which every group can resume.
type hit struct {
	position sdk.Tokens
	// tail, if not 0, is the end of a stored tail that the hit may draw on.
	tail sdk.Tokens
	// sharedPrefix, if not 0, is how much further full attention alone matched.
	// Another request has been there, so the position is worth keeping.
	sharedPrefix sdk.Tokens
}

// jointHit returns the longest hit, given which blocks can be had. At least one
// token is left to compute.
//
// It is not the minimum of each group's own hit: a window or a recurrent state
// that is there for one position may be missing for an earlier one. So each group
// lowers the position to its own best, until none does.
func (s *Scheduler) jointHit(r *Request, has func(group int, i sdk.Blocks) bool) hit {
	l := s.layout
	position := kv.RoundDown(r.Sequence.Len()-1, l.HitAlignment)
	var sharedPrefix sdk.Tokens
	// A full group that can resume at a position can resume at every earlier one.
	for group := range l.Groups {
		if g := &l.Groups[group]; g.Kind == sdk.Full {
			i := sdk.Blocks(0)
			for g.End(i) <= position && has(group, i) {
				i++
			}
			position = kv.RoundDown(g.End(i-1), l.HitAlignment)
			sharedPrefix = position
		}
	}
	for lowered := true; lowered; {
		lowered = false
		for group := range l.Groups {
			g := &l.Groups[group]
			first, i := g.Resume(position)
			for i--; g.Kind != sdk.Full && i >= first; i-- {
				if !has(group, i) {
					position, lowered = kv.RoundDown(g.End(i-1), l.HitAlignment), true
					first, i = g.Resume(position)
				}
			}
		}
	}
	if sharedPrefix == position {
		sharedPrefix = 0
	}
	return hit{position: position, sharedPrefix: sharedPrefix}
}

// localHit returns the longest hit in the prefix cache alone.
func (s *Scheduler) localHit(r *Request) hit {
	return s.jointHit(r, func(group int, i sdk.Blocks) bool { return s.find(r, group, i) != kv.NoBlock })
}

// bestHit returns the longest hit, drawing each block from the prefix cache or
// from whatever the connector said that it has.
func (s *Scheduler) bestHit(r *Request) hit {
	best := s.hitWithTail(r, 0)
	for i, tail := range slices.Backward(r.lookup.tailEnds) {
		if tail > best.position && s.allHit(r.lookup.tails, i) {
			if longer := s.hitWithTail(r, tail); longer.position > best.position {
				return longer
			}
		}
	}
	return best
}

func (s *Scheduler) hitWithTail(r *Request, tail sdk.Tokens) hit {
	limit := r.Sequence.Len()
	if r.MaxLoad != nil {
		limit = s.localHit(r).position + min(*r.MaxLoad, limit)
	}
	found := s.jointHit(r, func(group int, i sdk.Blocks) bool {
		return s.layout.Groups[group].End(i) <= limit && s.storedIn(r, group, i, tail) != 0 || s.find(r, group, i) != kv.NoBlock
	})
	found.tail = tail
	return found
}

// storedIn returns the end of the chunk or tail in which the connector has a
// block, or 0 if it has it in neither.
func (s *Scheduler) storedIn(r *Request, group int, i sdk.Blocks, tail sdk.Tokens) sdk.Tokens {
	holds := func(end sdk.Tokens) bool {
		first, last := s.layout.ChunkBlocks(group, end)
		return first <= i && i < last
	}
	if tail != 0 && holds(tail) {
		return tail
	}
	chunk := s.layout.ChunkOf(s.layout.Groups[group].End(i))
	if end := s.layout.ChunkEnd(chunk); s.connectorHas(r, group, chunk) && holds(end) {
		return end
	}
	return 0
}
