package scheduler

import (
	"cmp"
	"slices"
	"sort"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/kvcache"
	"github.com/kvhost/kvhost/host/internal/core/race"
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

// plannedChunk is a chunk of a load, with the index of its first block.
type plannedChunk struct {
	transfer.Chunk
	first sdk.Blocks
	// from and to are the blocks that the request needs from it, if nobody has them.
	from, to sdk.Blocks
}

func anySource(string) bool { return true }

// findHit returns a request's longest hit, with the chunks that it takes beyond the local one.
// Of a hit in several sources it returns the part in the quick ones. That is loaded first, so
// that computing does not overtake chunks that could come at once.
func (s *Scheduler) findHit(r *Request) hit {
	local := s.cache.LongestHit(r.Sequence, r.computed, nil).Position
	whole := s.externalHit(r, anySource)
	if whole.Position <= local {
		return whole
	}
	s.planChunks(r, &whole, local)
	bytes, mixed := 0, false
	for _, chunk := range whole.chunks {
		bytes += chunk.Bytes
		mixed = mixed || chunk.Source != whole.chunks[0].Source
	}
	if !s.races || !mixed {
		return whole
	}
	computing := s.speed.Time(local, whole.Position)
	quick := s.externalHit(r, func(source string) bool { return race.IsClearlyQuicker(s.tracker.LoadTime(source, bytes), computing) })
	if quick.Position <= local {
		return whole
	}
	s.planChunks(r, &quick, local)
	quick.SharedPrefix = whole.SharedPrefix
	return quick
}

// commonPrefix returns the furthest position at which two requests could share a hit.
func (s *Scheduler) commonPrefix(a, b *Request) sdk.Tokens {
	unit := s.layout.HitAlignment
	most := min(a.Sequence.Len(), b.Sequence.Len()) / unit
	differ := func(n int) bool { return !a.Sequence.SharesPrefix(b.Sequence, sdk.Tokens(n+1)*unit) }
	return sdk.Tokens(sort.Search(int(most), differ)) * unit
}

// externalHit returns the longest hit, drawing each block from the prefix cache or
// from whatever the connector said that it has in the allowed sources.
func (s *Scheduler) externalHit(r *Request, allowed func(source string) bool) hit {
	best := s.hitWithTail(r, hit{}, allowed)
	for row, tail := range slices.Backward(r.remote.lookup.tailEnds) {
		if tail <= best.Position || !s.wholeRow(sdk.Chunks(row), r.remote.lookup.tails.Hit) {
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
		local := r.remote.localBeforeLoad
		if r.remote.loadedTo == 0 {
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
		return h.tail, r.remote.lookup.tails.Source(s.index(h.tailRow, group))
	}
	chunk := s.layout.ChunkOf(s.layout.Groups[group].End(i))
	index := s.index(chunk, group)
	if end := s.layout.ChunkEnd(chunk); chunk < r.remote.lookup.whole && r.remote.lookup.chunks.Hit(index) && holds(end) {
		return end, r.remote.lookup.chunks.Source(index)
	}
	return 0, ""
}

// planChunks lists the chunks with the blocks of a hit that the prefix cache lacks,
// in the order of loading. Sliding windows and recurrent states go first, since
// nothing else is of use without them. Full attention follows from the far end, which
// computing would reach last.
func (s *Scheduler) planChunks(r *Request, h *hit, local sdk.Tokens) {
	h.local = local
	h.tables = s.cache.Cached(r.Sequence, local, h.Position)
	for group, table := range h.tables {
		var lastEnd sdk.Tokens
		for i := table.First; i < table.End(); i++ {
			if table.At(i) != kv.NoBlock {
				continue
			}
			if end, source := s.storedIn(r, h, group, i); end != lastEnd {
				chunk, first := s.newChunk(r, group, end)
				chunk.Source = source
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
		Key:        r.Sequence.Key(group, end),
		Group:      group,
		Position:   s.layout.ChunkOf(end),
		Attributes: r.Attributes,
		Bytes:      int(last-first) * s.layout.Groups[group].BlockBytes,
		Blocks:     make([]kv.Block, last-first),
	}, first
}

func transferChunks(planned []plannedChunk) []transfer.Chunk {
	chunks := make([]transfer.Chunk, len(planned))
	for i := range planned {
		chunks[i] = planned[i].Chunk
	}
	return chunks
}
