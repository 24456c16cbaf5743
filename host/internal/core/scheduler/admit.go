package scheduler

import (
	"slices"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/sdk"
)

// A request is admitted in one way, whatever the connector has for it: it takes its local
// hit, and reserves the blocks for the rest of its prompt. A load draws on that reservation.
//
// With no connector a request would hold nothing until it ran. So until then its blocks are
// only lent, and go back to the pool if a request that comes before it needs them.

// noRoom remembers the request that last found too few blocks, until the cache changes.
type noRoom struct {
	request *Request
	changes int64
}

// admit moves a waiting request to the holding ones, if it can then finish.
func (s *Scheduler) admit(r *Request) bool {
	local := s.cache.LongestHit(r.Sequence, 0, nil)
	tables := s.cache.Cached(r.Sequence, 0, local.Position)
	if !s.canFinish(r, tables, nil) {
		lent := slices.DeleteFunc(slices.Clone(s.holding), func(other *Request) bool { return !s.givesWay(other, r) })
		if len(lent) == 0 || !s.canFinish(r, tables, lent) {
			return false
		}
		s.recall(slices.MaxFunc(lent, byRank))
		return s.admit(r)
	}
	s.cache.Hold(tables)
	r.State = Admitted
	r.tables = tables
	r.computed = local.Position
	r.sharedPrefix = max(r.sharedPrefix, local.SharedPrefix)
	s.waiting = without(s.waiting, r)
	s.holding = append(s.holding, r)
	if k := &r.remote; k.phase == settled || k.phase == following {
		k.leader = nil
		k.phase = asking // The caches and the link may have changed since it was weighed.
	}
	return true
}

// givesWay reports whether a holding request comes after r in this step: because it was
// admitted ahead of its turn, because r is passing it, or because r was sent back to the
// queue, where it keeps its rank.
func (s *Scheduler) givesWay(holding, r *Request) bool {
	if holding == s.plan.long || holding.turn == s.plan.number {
		return false
	}
	if s.plan.long != nil {
		return holding.turn == 0 || s.passes(r, holding)
	}
	return holding.turn == 0 || r.turn != 0 && r.rank < holding.rank
}

// recall takes back what a holding request was lent. What it has loaded stays cached.
func (s *Scheduler) recall(r *Request) {
	r.recalled = true
	s.backToQueue(r)
}

// canFinish reports whether a request that starts from tables can compute its whole
// sequence, and still leave what the others need for theirs, but for those recalled.
func (s *Scheduler) canFinish(r *Request, tables []kv.Table, recalled []*Request) bool {
	for group, g := range s.layout.Groups {
		need := g.Peak(r.Sequence.Len())
		for _, block := range tables[group].Blocks {
			if s.cache.InUse(group, block) {
				need--
			}
		}
		if need > s.unreserved(group)+peak(&g, recalled) {
			return false
		}
	}
	return true
}

// peak returns the most blocks of a group that some requests hold together.
func peak(g *kv.Group, requests []*Request) (blocks sdk.Blocks) {
	for _, r := range requests {
		blocks += g.Peak(r.Sequence.Len())
	}
	return blocks
}

// unreserved returns the blocks of a group that are left once every admitted request
// has caught up with its sequence.
func (s *Scheduler) unreserved(group int) sdk.Blocks {
	blocks := s.cache.Available(group)
	for r := range s.admitted {
		blocks -= s.reserved(r, group)
	}
	return blocks
}

// reserved returns the blocks of a group that an admitted request has yet to take.
func (s *Scheduler) reserved(r *Request, group int) sdk.Blocks {
	if r.State == Running && r.isDecoding() {
		return 0
	}
	held := len(r.tables[group].Blocks)
	if r.remote.load != nil {
		held += len(r.remote.load.tables[group].Blocks)
	}
	return max(s.layout.Groups[group].Peak(r.Sequence.Len())-sdk.Blocks(held), 0)
}

// mayLendTo keeps a slow connector from filling the pools with requests that only wait.
// Beside the longest of them, they may reserve half of what is left.
func (s *Scheduler) mayLendTo(r *Request) bool {
	if len(s.holding) >= s.limits.MaxNumSeqs {
		return false
	}
	for _, g := range s.layout.Groups {
		total := g.Peak(r.Sequence.Len())
		longest := total
		for _, other := range s.holding {
			total += g.Peak(other.Sequence.Len())
			longest = max(longest, g.Peak(other.Sequence.Len()))
		}
		if total-longest > (g.PoolBlocks-longest)/2 {
			return false
		}
	}
	return true
}

// Prefetch does beside a running step what Schedule does for requests outside the batch:
// it starts their lookups, and the loads whose answers have come.
func (s *Scheduler) Prefetch() {
	if !s.connected {
		return
	}
	// What has arrived is cached first, or the next request with that prefix would load it again.
	for _, r := range s.running {
		if r.remote.load != nil {
			s.cacheVerified(r)
		}
	}
	for _, r := range slices.Clone(s.holding) {
		if r.remote.phase == loading {
			s.collectLoad(r)
		}
		if r.State == Admitted {
			s.advance(r)
			s.fetch(r)
		}
	}
	s.loadAhead()
	// A load may have taken one of these blocks, so the engine must not touch them.
	s.cache.TakeDiscarded(make([][]kv.Block, len(s.layout.Groups)))
}

// loadAhead looks up the front of the queue; later answers would be stale when used. It
// admits a request ahead of its turn, to load, if there are blocks for all up to that one.
func (s *Scheduler) loadAhead() {
	fits := true
	for i := 0; i < len(s.front()); i++ {
		r := s.waiting[i]
		s.advance(r)
		if k := &r.remote; !fits || r.recalled || k.phase != answered && k.phase != offered {
			continue
		}
		if fits = s.allFit(s.waiting[:i+1]) && s.mayLendTo(r); !fits {
			continue
		}
		if found := s.weigh(r); r.remote.phase == offered && s.admit(r) {
			s.startLoad(r, found)
			i-- // It has left the queue.
		}
	}
}

func (s *Scheduler) allFit(requests []*Request) bool {
	for group, g := range s.layout.Groups {
		if peak(&g, requests) > s.unreserved(group) {
			return false
		}
	}
	return true
}
