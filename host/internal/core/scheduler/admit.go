package scheduler

import (
	"cmp"
	"math"
	"slices"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/sdk"
)

// noRoom remembers the request that last found too few blocks, until some are released.
type noRoom struct {
	request  *Request
	releases int64
}

// batchHasRoom reports whether another request could join the step.
func (s *Scheduler) batchHasRoom() bool {
	places := s.limits.MaxNumSeqs - len(s.running)
	if s.plan.keepsPlace {
		places--
	}
	if s.plan.budget > 0 && places > 0 {
		return true
	}
	// The request whose place is kept does not contend with itself.
	s.plan.contended = s.plan.contended || s.plan.budget == 0 || !s.plan.keepsPlace || len(s.running) > 0
	return false
}

// scheduleByArrival gives out the rest of the budget, oldest request first. So waiting
// for the connector never puts a request behind the whole prefill of one that passed it.
// One that waits for its load, or for a copy's blocks, does not keep the others waiting.
func (s *Scheduler) scheduleByArrival(admitting bool) {
	s.plan.queue.blocked = !admitting
	admitted := slices.Concat(s.plan.yielding, s.holding)
	slices.SortFunc(admitted, func(a, b *Request) int { return cmp.Compare(a.chain, b.chain) })
	for _, r := range admitted {
		hasRoom := false
		switch r.State {
		case Running:
			s.scheduleWaiting(r.chain)
			hasRoom = s.plan.budget > 0
		case Loading, Loaded:
			hasRoom = admitting && s.batchHasRoom()
		}
		if hasRoom && !s.hadTurn(r) && !s.waitsForLoad(r) {
			s.schedule(r)
		}
	}
	s.scheduleWaiting(math.MaxUint64)
}

// queueScan is how far a Schedule has come in the waiting queue.
type queueScan struct {
	// passed counts the requests that wait for the connector, and lookingUp those
	// of them that wait for a lookup.
	passed, lookingUp int
	loadsAreFull      bool
	// blocked is set once a request has found no blocks.
	blocked bool
}

// scheduleWaiting admits, in order, the requests that arrived before a chain id. It
// passes over one that waits for the connector, but not one that waits for blocks,
// which would then starve.
func (s *Scheduler) scheduleWaiting(before uint64) {
	scan := &s.plan.queue
	for !scan.blocked && scan.passed < len(s.waiting) && s.waiting[scan.passed].chain < before && s.batchHasRoom() {
		r := s.waiting[scan.passed]
		if s.waitsInQueue(r) {
			scan.passed++
			continue
		}
		if s.noRoom == (noRoom{r, s.cache.Releases()}) && len(s.running) > 0 {
			scan.blocked = true
			break
		}

		hit := s.findHit(r)
		if hit.needsLoad() && !s.mayLoadMore(r) {
			scan.loadsAreFull = true
			if s.waitsForTurn(r) {
				scan.passed++
				continue
			}
			hit = s.findHit(r) // It may have given up on loading.
		}
		switch {
		case r.isFollowing():
			scan.passed++
		case !s.canFinish(r, hit.tables):
			s.noRoom = noRoom{r, s.cache.Releases()}
			scan.blocked = true
		case !s.admit(r, hit):
			scan.blocked = true
		case !s.waitsForLoad(r):
			s.schedule(r)
		}
	}
	s.plan.contended = s.plan.contended || scan.blocked
}

// waitsInQueue reports whether a request is known to wait for the connector, without
// working out its hit again.
func (s *Scheduler) waitsInQueue(r *Request) bool {
	scan := &s.plan.queue
	// Only the front of the queue is looked up: later answers would be stale when used.
	if scan.lookingUp >= s.limits.MaxNumSeqs && s.needsLookup(r) || s.hadTurn(r) || s.waitsForLookup(r) {
		scan.lookingUp++
		return true
	}
	return r.isFollowing() || scan.loadsAreFull && r.lookup.offersMore && s.waitsForTurn(r)
}

// admit reserves a request's blocks and takes its hit, or starts loading that. It
// fails only while a copy, which will soon end, pins blocks that the load needs.
func (s *Scheduler) admit(r *Request, hit hit) bool {
	if hit.needsLoad() {
		if !s.startLoad(r, hit) {
			return false
		}
		r.State = Loading
		r.tables = make([]kv.Table, len(s.layout.Groups))
	} else {
		s.cache.Hold(hit.tables)
		r.State = Loaded
		r.tables = hit.tables
		r.computed = hit.Position
	}
	s.waiting = without(s.waiting, r)
	s.holding = append(s.holding, r)
	r.retention = s.cache.Retain(r.PromptTokens, r.lastPosition(), hit.SharedPrefix)
	return true
}

// canFinish reports whether a request that starts from tables can compute its
// whole sequence, and still leave what earlier ones need for theirs.
func (s *Scheduler) canFinish(r *Request, tables []kv.Table) bool {
	for group, table := range tables {
		need := s.layout.Groups[group].Peak(r.Sequence.Len())
		for _, block := range table.Blocks {
			if s.cache.InUse(group, block) {
				need--
			}
		}
		if need > s.unreserved(group) {
			return false
		}
	}
	return true
}

// unreserved returns the blocks of a group that are left once every admitted request
// has caught up with its sequence.
func (s *Scheduler) unreserved(group int) sdk.Blocks {
	blocks := s.cache.Available(group)
	for _, queue := range [][]*Request{s.holding, s.running} {
		for _, r := range queue {
			if r.State == Running && r.isDecoding() {
				continue
			}
			held := len(r.tables[group].Blocks)
			if r.load != nil {
				held += len(r.load.tables[group].Blocks)
			}
			blocks -= max(s.layout.Groups[group].Peak(r.Sequence.Len())-sdk.Blocks(held), 0)
		}
	}
	return blocks
}

// mayLoadMore keeps a slow connector from filling the pools with requests that only
// wait. Beside the longest of them, they may reserve half of what is left.
func (s *Scheduler) mayLoadMore(r *Request) bool {
	if len(s.holding) >= s.limits.MaxNumSeqs {
		return false
	}
	for _, g := range s.layout.Groups {
		total := g.Peak(r.Sequence.Len())
		longest := total
		for _, other := range s.holding {
			if other.State == Loading {
				total += g.Peak(other.Sequence.Len())
				longest = max(longest, g.Peak(other.Sequence.Len()))
			}
		}
		if total-longest > (g.PoolBlocks-longest)/2 {
			return false
		}
	}
	return true
}

// Prefetch does beside a running step what Schedule does for the front of the queue:
// it starts lookups, and loads whose answers have come.
func (s *Scheduler) Prefetch() {
	// What has arrived is cached first, or the next request with that prefix would load it again.
	for _, queue := range [][]*Request{s.running, s.holding} {
		for _, r := range queue {
			if r.load != nil {
				s.cacheVerified(r)
			}
		}
	}
	s.prefetch()
	// A load may have taken one of these blocks, so the engine must not touch them.
	s.cache.TakeDiscarded(make([][]kv.Block, len(s.layout.Groups)))
}

// prefetch starts a load ahead of its request's turn only if there are blocks for
// every request up to that one, hits or no hits.
func (s *Scheduler) prefetch() {
	if !s.connected {
		return
	}
	fits := s.noRoom.request == nil
	for i := 0; i < min(len(s.waiting), s.limits.MaxNumSeqs); i++ {
		r := s.waiting[i]
		if !s.lookedUp(r) || !fits || !r.lookup.hasNews() && !r.lookup.offersMore || r.isFollowing() {
			continue
		}
		fits = s.allFit(s.waiting[:i+1]) && s.mayLoadMore(r)
		if !fits {
			continue
		}
		hit := s.findHit(r)
		if !hit.needsLoad() {
			continue
		}
		if s.admit(r, hit) {
			i-- // It has left the queue.
		}
	}
}

func (s *Scheduler) allFit(requests []*Request) bool {
	for group, g := range s.layout.Groups {
		blocks := s.unreserved(group)
		for _, r := range requests {
			blocks -= g.Peak(r.Sequence.Len())
		}
		if blocks < 0 {
			return false
		}
	}
	return true
}
