package scheduler

import (
	"slices"
	"time"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/race"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk"
)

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
	// It covers [from, to). Computing must get to `from`, unless the local hit does.
	from, to sdk.Tokens
	started  time.Time
}

// startLoad moves an admitted request from offered to loading, if there are blocks for it.
func (s *Scheduler) startLoad(r *Request, h hit) {
	from := h.local
	computing := s.speed.Time(from, h.Position)
	whole := transferChunks(h.chunks)
	if s.races {
		from = s.trimToReach(r, &h, computing)
	}
	if !s.allocateHit(r, &h) {
		return
	}
	k := &r.remote
	if k.loadedTo == 0 {
		k.localBeforeLoad = h.local
	}
	if s.speed.Measured() {
		s.tracker.Judge(whole, computing)
	}
	var options transfer.LoadOptions
	if s.races {
		options.Interval = race.Interval(computing)
	}
	k.load = &load{
		Load: s.tracker.StartLoad(transferChunks(h.chunks), options), planned: h.chunks, tables: h.tables,
		from: from, to: h.Position, started: s.tracker.Now(),
	}
	s.await(r, loading, k.load, h.Position)
}

// trimToReach leaves out the head of a hit if its source is too slow to get that far, and
// returns where the rest begins.
func (s *Scheduler) trimToReach(r *Request, h *hit, computing time.Duration) sdk.Tokens {
	bytes := 0
	for n, chunk := range h.chunks {
		bytes += chunk.Bytes
		startsRow := n > 0 && s.isFull(h.chunks[n-1].Group) && chunk.Position < h.chunks[n-1].Position
		if !startsRow || race.IsInReach(r.remote.account, s.tracker.LoadTime(chunk.Source, bytes), computing) {
			continue
		}
		from := s.layout.ChunkEnd(chunk.Position)
		h.chunks = h.chunks[:n]
		for group, table := range h.tables {
			if first := s.layout.Groups[group].Covering(from); s.isFull(group) {
				h.tables[group] = kv.Table{First: first, Blocks: table.Blocks[first-table.First:]}
			}
		}
		return from
	}
	return h.local
}

// allocateHit holds the blocks of a hit, and allocates those that the prefix cache lacks.
func (s *Scheduler) allocateHit(r *Request, h *hit) bool {
	// Full attention always fits the request's own reservation. The rest may need more.
	for group, table := range h.tables {
		if !s.isFull(group) && sdk.Blocks(len(table.Blocks)) > max(s.unreserved(group), 0)+s.reserved(r, group) {
			return false
		}
	}
	s.cache.Hold(h.tables)
	for group, table := range h.tables {
		if !s.makeFree(group, lacking(table)) {
			s.cache.Free(h.tables)
			return false
		}
	}
	fresh := make([][]kv.Block, len(h.tables))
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

// leaderOf returns a request whose load is mostly the same as one of these chunks would be,
// so that waiting for it is better than loading them twice; nil if there is none.
func (s *Scheduler) leaderOf(chunks []transfer.Chunk) *Request {
	for other := range s.admitted {
		if other.remote.phase == loading && other.remote.load.IsMostly(chunks) {
			return other
		}
	}
	return nil
}

// collectLoad takes in what has arrived, and ends the load if it is done.
func (s *Scheduler) collectLoad(r *Request) {
	l := r.remote.load
	s.cacheVerified(r)
	if l.Faulted && s.limits.LoadFailurePolicy == config.Fail {
		s.Fail(r, ErrLoadFailed)
		return
	}
	if !l.Done() {
		return
	}
	s.settleLoad(r)
	s.skipAhead(r)
	// The request has waited for what lies beyond a gap, and must not evict that while it
	// computes the gap.
	if from := s.verifiedFrom(l); r.remote.load != nil && from < l.to {
		s.releaseBefore(l, from)
		return
	}
	s.releaseLoad(r)
	if r.State == Admitted && r.computed == 0 {
		s.backToQueue(r) // Nothing can be resumed, so it gives up its reservation.
	}
}

func (s *Scheduler) cacheVerified(r *Request) {
	k := &r.remote
	verified := k.load.TakeVerified()
	for _, n := range verified {
		chunk := &k.load.planned[n]
		table := &k.load.tables[chunk.Group]
		for i := chunk.from; i < chunk.to; i++ {
			// The table no longer holds a block that computing has passed.
			if block := chunk.Blocks[i-chunk.first]; block != kv.NoBlock && table.At(i) == block {
				s.cache.CacheBlock(r.Sequence, chunk.Group, i, block)
			}
		}
		k.loadedTo = max(k.loadedTo, s.layout.Groups[chunk.Group].End(chunk.to-1))
	}
	if len(verified) > 0 {
		s.creditArrivals(r, k.load)
	}
}

// verifiedFrom returns the position from which all the rest of a load has arrived.
func (s *Scheduler) verifiedFrom(l *load) sdk.Tokens {
	n := slices.IndexFunc(l.States, func(state transfer.ChunkState) bool { return state != transfer.Verified })
	if n < 0 {
		n = len(l.States)
	}
	return s.wholeFrom(l, n)
}

// wholeFrom returns the position from which a load is whole once its first n chunks have come.
func (s *Scheduler) wholeFrom(l *load, n int) sdk.Tokens {
	switch {
	case n == len(l.planned):
		return l.from
	case !s.isFull(l.planned[n].Group):
		return l.to
	}
	return min(s.layout.ChunkEnd(l.planned[n].Position), l.to)
}

// arrivals turns the forecast for each chunk of a load into one for its positions.
func (s *Scheduler) arrivals(l *load, forecast []time.Duration) []race.Arrival {
	arrivals := make([]race.Arrival, len(forecast))
	var latest time.Duration
	for n, in := range forecast {
		latest = max(latest, in)
		arrivals[n] = race.Arrival{In: latest, From: s.wholeFrom(l, n+1)}
	}
	return arrivals
}

func nextArrival(l *load, forecast []time.Duration) time.Duration {
	if n := slices.Index(l.States, transfer.Wanted); n >= 0 {
		return forecast[n]
	}
	return 0
}

// skipAhead moves an admitted request to its longest local hit.
func (s *Scheduler) skipAhead(r *Request) {
	local := s.cache.LongestHit(r.Sequence, r.computed, nil)
	r.sharedPrefix = max(r.sharedPrefix, local.SharedPrefix)
	if local.Position == r.computed {
		return
	}
	if r.State == Running {
		s.retire(r)
	}
	r.tables = s.cache.SkipTo(r.Sequence, r.tables, r.computed, local.Position)
	r.computed = local.Position
	s.overtake(r, r.computed)
}

// nextSkip returns the first position before `to` from which loaded blocks lead far
// enough to be worth another step; otherwise `to`.
func (s *Scheduler) nextSkip(r *Request, to sdk.Tokens) sdk.Tokens {
	for chunk := s.layout.WholeChunks(r.computed); s.layout.ChunkEnd(chunk) < min(to, r.remote.to); chunk++ {
		position := s.layout.ChunkEnd(chunk)
		hit := s.cache.LongestHit(r.Sequence, position, nil).Position
		if hit > position && (!s.races || s.speed.Time(position, hit) >= s.speed.Step()) {
			return position
		}
	}
	return to
}

// overtake gives up the part of a load that computing is about to cover, or has skipped.
func (s *Scheduler) overtake(r *Request, position sdk.Tokens) {
	l := r.remote.load
	if l == nil {
		return
	}
	s.cacheVerified(r)
	for n, chunk := range l.planned {
		g := &s.layout.Groups[chunk.Group]
		if position >= l.to || g.Kind == sdk.Full && g.End(chunk.from-1) < position {
			s.tracker.Drop(l.Load, n)
		}
	}
	if position < l.to {
		s.releaseBefore(l, position)
		return
	}
	if !l.Started() {
		s.tracker.Probe(l.Chunks)
	}
	s.releaseLoad(r)
}

// releaseBefore gives back the full attention that a load holds before a position.
func (s *Scheduler) releaseBefore(l *load, position sdk.Tokens) {
	for group, g := range s.layout.Groups {
		if g.Kind == sdk.Full {
			s.cache.ReleaseBefore(group, &l.tables[group], g.Covering(position))
		}
	}
}

// abandonLoad ends a request's load at once, if it has one, and cancels its jobs.
func (s *Scheduler) abandonLoad(r *Request) {
	if r.remote.load != nil {
		s.tracker.Abandon(r.remote.load.Load)
		s.cacheVerified(r)
		s.releaseLoad(r)
	}
}

// releaseLoad gives back all that a load holds, once it is Done.
func (s *Scheduler) releaseLoad(r *Request) {
	if r.remote.phase == loading {
		s.settleLoad(r)
	}
	if r.remote.load != nil {
		s.cache.Free(r.remote.load.tables)
		r.remote.load = nil
	}
}

// settleLoad ends the phase of a load that is Done. One that lost chunks may be tried again,
// for an earlier position, and has them stored again once they are computed. What was given
// up on, or failed as a whole, is not.
func (s *Scheduler) settleLoad(r *Request) {
	k := &r.remote
	k.phase = asking
	lost := map[sdk.Key]bool{}
	for n, chunk := range k.load.Chunks {
		if k.load.States[n] == transfer.Lost {
			lost[chunk.Key] = true
			r.storedChunks = min(r.storedChunks, chunk.Position)
		}
	}
	if len(lost) > 0 {
		k.failedLoads++
		k.lookup.chunks.Forget(lost)
		k.lookup.tails.Forget(lost)
		r.Offered = 0
	}
	if k.load.GivenUp {
		k.failedLoads = loadAttempts
	}
}
