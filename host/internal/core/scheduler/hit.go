package scheduler

import (
	"cmp"
	"slices"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/kvcache"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk"
)

// hit is a position at which a request can resume, and what it takes to get there.
type hit struct {
	kvcache.Hit
	// local is how far the prefix cache alone goes.
	local sdk.Tokens
	// tail, if not 0, is the end of a stored tail that the hit may draw on, and
	// tailRow its row in the lookup of tails.
	tail    sdk.Tokens
	tailRow sdk.Chunks
	// tables have kv.NoBlock for each block that chunks must bring.
	tables []kv.Table
	chunks []plannedChunk
}

func (h *hit) needsLoad() bool { return len(h.chunks) > 0 }

// plannedChunk is a chunk of a load, with the index of its first block.
type plannedChunk struct {
	transfer.Chunk
	first sdk.Blocks
	// from and to are the blocks that the request needs from it, if nobody has them.
	from, to sdk.Blocks
}

func anySource(string) bool { return true }

// findHit returns a request's longest hit beyond what it has computed. That is the
// local one if a load could not come in time, or if another request's load is already
// bringing the rest, in which case this request follows it.
func (s *Scheduler) findHit(r *Request) hit {
	local := s.cache.LongestHit(r.Sequence, r.computed, nil)
	found := hit{Hit: local}
	r.lookup.considered = r.lookup.answers()
	r.lookup.offersMore = false
	r.follows = nil
	if r.lookup.considered > 0 && r.mayLoad() && s.tracker.CanLoad() {
		found = s.externalHit(r, anySource)
	}
	if found.Position > local.Position {
		r.offeredHit = max(r.offeredHit, found.Position)
		s.planLoad(r, &found, local.Position)
		chunks := transferChunks(found.chunks)
		r.follows = s.tracker.Shared(chunks)
		r.lookup.offersMore = r.follows != nil || s.worthLoading(r, &found, chunks)
		if r.lookup.offersMore && r.follows == nil {
			return found
		}
	}
	local.SharedPrefix = found.SharedPrefix
	return hit{Hit: local, tables: s.cache.Cached(r.Sequence, r.computed, local.Position)}
}

// planLoad fills in a hit's chunks, and may shorten it to its quick part.
func (s *Scheduler) planLoad(r *Request, h *hit, local sdk.Tokens) {
	s.planChunks(r, h)
	if quick, mixed := s.quickPart(r, h); mixed && quick.Position > local {
		s.planChunks(r, &quick)
		quick.SharedPrefix = h.SharedPrefix
		*h = quick
	}
	h.local = local
}

// quickPart returns the hit that leaves out the slow sources of a mixed one. That is
// loaded first, so that computing does not overtake chunks that could come at once.
func (s *Scheduler) quickPart(r *Request, whole *hit) (_ hit, mixed bool) {
	first := whole.chunks[0].Source
	if !s.races || !slices.ContainsFunc(whole.chunks, func(c plannedChunk) bool { return c.Source != first }) {
		return hit{}, false
	}
	bytes := 0
	for _, chunk := range whole.chunks {
		bytes += chunk.Bytes
	}
	computing := s.speed.Time(r.computed, whole.Position)
	return s.externalHit(r, func(source string) bool { return s.tracker.LoadTime(source, bytes) <= computing/fastRatio }), true
}

// externalHit returns the longest hit, drawing each block from the prefix cache or
// from whatever the connector said that it has in the allowed sources.
func (s *Scheduler) externalHit(r *Request, allowed func(source string) bool) hit {
	best := s.hitWithTail(r, hit{}, allowed)
	for row, tail := range slices.Backward(r.lookup.tailEnds) {
		if tail <= best.Position || !s.wholeRow(sdk.Chunks(row), r.lookup.tails.Hit) {
			continue
		}
		if longer := s.hitWithTail(r, hit{tail: tail, tailRow: sdk.Chunks(row)}, allowed); longer.Position > best.Position {
			return longer
		}
	}
	return best
}

func (s *Scheduler) hitWithTail(r *Request, found hit, allowed func(source string) bool) hit {
	limit := r.Sequence.Len()
	if r.MaxLoad != nil {
		local := r.localBeforeLoad
		if r.loadedTo == 0 {
			local = s.cache.LongestHit(r.Sequence, r.computed, nil).Position
		}
		limit = local + min(*r.MaxLoad, limit)
	}
	found.Hit = s.cache.LongestHit(r.Sequence, r.computed, func(group int, i sdk.Blocks) bool {
		end, source := s.storedIn(r, &found, group, i)
		return end != 0 && s.layout.Groups[group].End(i) <= limit && allowed(source)
	})
	return found
}

// storedIn returns the end of the chunk or tail in which the connector has a
// block, or 0 if it has it in neither.
func (s *Scheduler) storedIn(r *Request, h *hit, group int, i sdk.Blocks) (end sdk.Tokens, source string) {
	holds := func(end sdk.Tokens) bool {
		first, last := s.layout.ChunkBlocks(group, end)
		return first <= i && i < last
	}
	if h.tail != 0 && holds(h.tail) {
		return h.tail, r.lookup.tails.Source(s.index(h.tailRow, group))
	}
	chunk := s.layout.ChunkOf(s.layout.Groups[group].End(i))
	index := s.index(chunk, group)
	if end := s.layout.ChunkEnd(chunk); chunk < r.lookup.whole && r.lookup.chunks.Hit(index) && holds(end) {
		return end, r.lookup.chunks.Source(index)
	}
	return 0, ""
}

// planChunks lists the chunks with the blocks of a hit that the prefix cache lacks,
// in the order of loading. Sliding windows and recurrent states go first, since
// nothing else is of use without them. Full attention follows from the far end, which
// computing would reach last.
func (s *Scheduler) planChunks(r *Request, h *hit) {
	h.tables = s.cache.Cached(r.Sequence, r.computed, h.Position)
	for group, table := range h.tables {
		var lastEnd sdk.Tokens
		for i := table.First; i < table.End(); i++ {
			if table.At(i) != kv.NoBlock {
				continue
			}
			if end, source := s.storedIn(r, h, group, i); end != lastEnd {
				chunk, first := s.newChunk(r, group, end)
				chunk.Source = source
				chunk.Peer = r.Peer
				h.chunks = append(h.chunks, plannedChunk{Chunk: chunk, first: first, from: i})
				lastEnd = end
			}
			h.chunks[len(h.chunks)-1].to = i + 1
		}
	}
	rank := func(chunk plannedChunk) int {
		if s.isFull(chunk.Group) {
			return 1
		}
		return 0
	}
	slices.SortStableFunc(h.chunks, func(a, b plannedChunk) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(b.Position, a.Position))
	})
}

func (s *Scheduler) isFull(group int) bool { return s.layout.Groups[group].Kind == sdk.Full }

// newChunk describes the chunk or tail that ends at a position, without its blocks yet.
func (s *Scheduler) newChunk(r *Request, group int, end sdk.Tokens) (chunk transfer.Chunk, first sdk.Blocks) {
	first, last := s.layout.ChunkBlocks(group, end)
	return transfer.Chunk{
		Key:      r.Sequence.Key(group, end),
		Group:    group,
		Position: s.layout.ChunkOf(end),
		Tenant:   r.Sequence.Tenant,
		Bytes:    int(last-first) * s.layout.Groups[group].BlockBytes,
		Blocks:   make([]kv.Block, last-first),
	}, first
}

func transferChunks(planned []plannedChunk) []transfer.Chunk {
	chunks := make([]transfer.Chunk, len(planned))
	for i := range planned {
		chunks[i] = planned[i].Chunk
	}
	return chunks
}
