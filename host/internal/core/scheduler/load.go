package scheduler

import (
	"slices"
	"time"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk"
)

// loadAttempts is how many loads may fall short before a request only computes.
const loadAttempts = 2

// load brings a hit into the prefix cache, in blocks apart from those that the request
// computes into. Each chunk is cached as soon as it is verified, and the request uses
// it by skipping ahead to its longest local hit. So a load that succeeds, one that
// leaves gaps and one that computing overtakes all end on one path.
type load struct {
	*transfer.Load
	// planned matches the load's chunks.
	planned []plannedChunk
	// tables hold what it takes to resume at `to`, until computing passes it.
	tables []kv.Table
	// from is the local hit that the load adds to.
	from, to sdk.Tokens
	started  time.Time
	// settled is set once it is Done and that has been acted on.
	settled bool
}

func (r *Request) mayLoad() bool {
	return r.failedLoads < loadAttempts && (r.MaxLoad == nil || *r.MaxLoad > 0)
}

// isFollowing reports whether a request still waits for another's load. That has its own
// bound, and with no connector this request would have queued behind the same tokens.
func (r *Request) isFollowing() bool { return r.follows != nil && !r.follows.Done() }

// startLoad allocates the blocks of a hit that the prefix cache lacks, if they are free.
func (s *Scheduler) startLoad(r *Request, h hit) bool {
	s.cache.Hold(h.tables)
	fresh := make([][]kv.Block, len(h.tables))
	for group, table := range h.tables {
		if !s.makeFree(group, lacking(table)) {
			s.cache.Free(h.tables)
			return false
		}
	}
	for group, table := range h.tables {
		fresh[group] = s.cache.Allocate(group, nil, lacking(table))
	}
	// Blocks are handed out by position, as computing would take them.
	for _, chunk := range slices.Backward(h.chunks) {
		table := &h.tables[chunk.Group]
		for i := chunk.from; i < chunk.to; i++ {
			if table.At(i) == kv.NoBlock {
				block := fresh[chunk.Group][0]
				fresh[chunk.Group] = fresh[chunk.Group][1:]
				table.Blocks[i-table.First] = block
				chunk.Blocks[i-chunk.first] = block
			}
		}
	}

	if r.loadedTo == 0 {
		r.localBeforeLoad = h.local
	}
	chunks := transferChunks(h.chunks)
	var options transfer.LoadOptions
	if s.speed != nil {
		computing := s.speed.Time(h.local, h.Position)
		s.tracker.Judge(chunks, computing)
		if s.races {
			options.Interval = max(computing/waitShare, 1)
		}
	}
	r.load = &load{
		Load: s.tracker.StartLoad(chunks, options), planned: h.chunks, tables: h.tables,
		from: h.local, to: h.Position, started: s.tracker.Now(),
	}
	return true
}

func lacking(table kv.Table) sdk.Blocks {
	var n sdk.Blocks
	for _, block := range table.Blocks {
		if block == kv.NoBlock {
			n++
		}
	}
	return n
}

// collectLoads takes in what has arrived, and starts the loads that late answers allow.
func (s *Scheduler) collectLoads() {
	if !s.connected {
		return
	}
	// Backwards, since a request may leave its queue, and so that those sent back to
	// the front of the waiting queue keep their order.
	for i := len(s.running) - 1; i >= 0; i-- {
		s.collectLoad(s.running[i])
	}
	for i := len(s.holding) - 1; i >= 0; i-- {
		s.collectLoad(s.holding[i])
	}
}

func (s *Scheduler) collectLoad(r *Request) {
	if r.load != nil && !r.load.settled {
		s.cacheVerified(r)
		if r.load.Faulted && s.limits.LoadFailurePolicy == config.Fail {
			s.Fail(r, ErrLoadFailed)
			return
		}
		if !r.load.Done() {
			return
		}
		s.skipAhead(r)
		s.settleLoad(r)
		s.keepFarEnd(r)
	}
	if r.State == Loading && r.computed == 0 && r.load == nil {
		// Nothing can be resumed, so it gives up its blocks and its reservation.
		s.backToQueue(r)
		return
	}
	if r.State == Loading {
		r.State = Loaded
	}
	if r.load == nil && !r.isDecoding() {
		s.loadMore(r)
	}
}

// keepFarEnd releases a settled load, but for the part that it has beyond a gap. The
// request has waited for that, and must not evict it while it computes the gap.
func (s *Scheduler) keepFarEnd(r *Request) {
	from := s.verifiedFrom(r)
	if from >= r.load.to {
		s.releaseLoad(r)
		return
	}
	s.releaseBefore(r, from)
}

// loadMore starts another load for an admitted request, if it has learned of more.
func (s *Scheduler) loadMore(r *Request) {
	s.lookedUp(r)
	if r.isFollowing() || !r.lookup.hasNews() && !r.lookup.offersMore {
		return
	}
	hit := s.findHit(r)
	if !hit.needsLoad() {
		return
	}
	// Full attention comes out of the request's own reservation; the rest is extra.
	for group, table := range hit.tables {
		if !s.isFull(group) && sdk.Blocks(len(table.Blocks)) > s.unreserved(group) {
			return
		}
	}
	if s.startLoad(r, hit) && r.State == Loaded {
		r.State = Loading
	}
}

func (s *Scheduler) cacheVerified(r *Request) {
	for _, n := range r.load.TakeVerified() {
		chunk := &r.load.planned[n]
		table := &r.load.tables[chunk.Group]
		for i := chunk.from; i < chunk.to; i++ {
			// The table no longer holds a block that computing has passed.
			if block := chunk.Blocks[i-chunk.first]; block != kv.NoBlock && table.At(i) == block {
				s.cache.CacheBlock(r.Sequence, chunk.Group, i, block)
			}
		}
		r.loadedTo = max(r.loadedTo, s.layout.Groups[chunk.Group].End(chunk.to-1))
	}
}

// skipAhead moves a request with a load to its longest local hit.
func (s *Scheduler) skipAhead(r *Request) {
	if r.load == nil && r.loadedTo <= r.computed && r.State != Loading {
		return
	}
	position := s.cache.LongestHit(r.Sequence, r.computed, nil).Position
	if position == r.computed {
		return
	}
	if r.State == Running {
		s.retire(r)
	}
	s.creditSkip(r, position)
	r.tables = s.cache.SkipTo(r.Sequence, r.tables, r.computed, position)
	r.computed = position
	s.noRoom = noRoom{}
}

// overtake gives up the part of a load that computing is about to cover, or has skipped.
func (s *Scheduler) overtake(r *Request, position sdk.Tokens) {
	if r.load == nil {
		return
	}
	s.cacheVerified(r)
	for n, chunk := range r.load.planned {
		g := &s.layout.Groups[chunk.Group]
		if position >= r.load.to || g.Kind == sdk.Full && g.End(chunk.from-1) < position {
			s.tracker.Drop(r.load.Load, n)
		}
	}
	if position >= r.load.to {
		if !r.load.Started() {
			s.tracker.Probe(r.load.Chunks)
		}
		s.releaseLoad(r)
		return
	}
	s.releaseBefore(r, position)
}

// releaseBefore gives back the full attention that a load holds before a position.
func (s *Scheduler) releaseBefore(r *Request, position sdk.Tokens) {
	for group, g := range s.layout.Groups {
		if g.Kind == sdk.Full {
			s.cache.ReleaseBefore(group, &r.load.tables[group], g.Covering(position))
		}
	}
}

// abandonLoad ends a request's load at once, if it has one, and cancels its jobs.
func (s *Scheduler) abandonLoad(r *Request) {
	if r.load != nil {
		s.tracker.Abandon(r.load.Load)
		s.cacheVerified(r)
		s.releaseLoad(r)
	}
}

// settleLoad follows a load that is Done. One that lost chunks may be tried again, for
// an earlier position. What was given up on, or failed as a whole, is not.
func (s *Scheduler) settleLoad(r *Request) {
	r.load.settled = true
	if r.load.GivenUp {
		r.failedLoads = loadAttempts
	} else if slices.Contains(r.load.States, transfer.Lost) {
		r.failedLoads++
	}
	s.forgetLost(r)
}

func (s *Scheduler) releaseLoad(r *Request) {
	if !r.load.settled {
		s.settleLoad(r)
	}
	s.cache.Free(r.load.tables)
	r.load = nil
}

// forgetLost has the chunks that a load lost stored again, once they are computed.
func (s *Scheduler) forgetLost(r *Request) {
	var lost map[sdk.Key]bool
	for n, state := range r.load.States {
		if state != transfer.Lost {
			continue
		}
		if lost == nil {
			lost = map[sdk.Key]bool{}
		}
		lost[r.load.Chunks[n].Key] = true
		r.storedChunks = min(r.storedChunks, r.load.Chunks[n].Position)
	}
	if lost != nil {
		r.lookup.chunks.Forget(lost)
		r.lookup.tails.Forget(lost)
		r.offeredHit = 0
	}
}
