package sdk

import "slices"

// GroupKind says what a cache group's layers attend to.
type GroupKind string

// The kinds of cache group.
const (
	Full          GroupKind = "full"           // every earlier token
	SlidingWindow GroupKind = "sliding_window" // the last Window tokens
	Recurrent     GroupKind = "recurrent"      // one state that sums up the prefix
)

// Retention says at which positions window and recurrent groups stay resumable.
// A positive value N means every N tokens, and at the boundaries.
type Retention Tokens

// The retentions that are not an interval.
const (
	RetainDense      Retention = -1 // wherever a hit can end
	RetainBoundaries Retention = 0  // only at prompt ends and shared prefixes
)

// Reach holds what decides which blocks of a group a later hit could use.
type Reach struct {
	Kind GroupKind
	// BlockTokens is the block size before context-parallel scaling.
	BlockTokens Tokens
	// Window is a sliding window's length, the current token included.
	Window Tokens
	// Alignment is the hit alignment: hits end at its multiples. 0 if there is none.
	Alignment Tokens
	Retention Retention
	// Boundaries are positions to keep resumable, rounded down to Alignment.
	Boundaries []Tokens
	// Speculative keeps the extra block past a window that EAGLE-style
	// speculative decoding matches and then drops.
	Speculative bool
	// ContextParallel is the number of ranks that share each attention block;
	// 0 counts as 1.
	ContextParallel int
	// FinalSegmentEnd, if not 0, is the end of a sequence that stops inside a
	// retention segment. The window before it is kept too.
	FinalSegmentEnd Blocks
}

// BlockMask marks the reachable blocks of a range. Nil keeps every block.
type BlockMask []bool

// ChunkMask marks the reachable chunks of a range. Nil keeps every chunk.
type ChunkMask []bool

// Has reports whether the range's i-th block is reachable.
func (m BlockMask) Has(i Blocks) bool { return m == nil || m[i] }

// Has reports whether the range's i-th chunk is reachable.
func (m ChunkMask) Has(i Chunks) bool { return m == nil || m[i] }

// ChunkMask returns the mask of the chunks [start, end), each of perChunk
// blocks. A chunk is reachable if any of its blocks is.
func (r Reach) ChunkMask(start, end Chunks, perChunk Blocks) ChunkMask {
	blocks := r.BlockMask(Blocks(start)*perChunk, Blocks(end)*perChunk)
	if blocks == nil {
		return nil
	}
	mask := make(ChunkMask, 0, end-start)
	for chunk := range slices.Chunk(blocks, int(perChunk)) {
		mask = append(mask, slices.Contains(chunk, true))
	}
	return mask
}

// BlockMask returns the mask of the blocks [start, end). It agrees with vLLM's
// reachable_block_mask.
func (r Reach) BlockMask(start, end Blocks) BlockMask {
	switch {
	case r.Alignment == 0:
		return nil
	case r.Kind == SlidingWindow:
		return r.windowMask(start, end)
	case r.Kind == Recurrent:
		return r.recurrentMask(start, end)
	}
	return nil
}

func (r Reach) windowMask(start, end Blocks) BlockMask {
	block := r.BlockTokens * Tokens(max(r.ContextParallel, 1))
	if r.Alignment%block != 0 {
		return nil
	}
	var extra Blocks
	if r.Speculative {
		extra = 1
	}
	need := Blocks((r.Window-1+block-1)/block) + extra
	m := newMarker(start, end)

	if r.Retention != RetainBoundaries {
		period := Blocks(Tokens(r.Retention) / block)
		if r.Retention == RetainDense {
			period = Blocks(r.Alignment / block)
		}
		if need >= period {
			return nil
		}
		for i := max(start, extra); i < end; i++ {
			m.mask[i-start] = (i-extra)%period >= period-need
		}
		if !r.Speculative {
			m.markBefore(r.FinalSegmentEnd, min(r.FinalSegmentEnd%period, need))
		}
	}
	if r.Retention != RetainDense {
		for _, t := range r.Boundaries {
			m.markBefore(Blocks((t-t%r.Alignment)/block)+extra, need)
		}
	}
	return m.mask
}

func (r Reach) recurrentMask(start, end Blocks) BlockMask {
	if r.Retention == RetainDense {
		return nil
	}
	m := newMarker(start, end)
	if r.Retention != RetainBoundaries {
		period := Blocks(Tokens(r.Retention) / r.BlockTokens)
		if period <= 1 {
			return nil
		}
		for i := start; i < end; i++ {
			m.mask[i-start] = (i+1)%period == 0
		}
	}
	for _, t := range r.Boundaries {
		m.markBefore(Blocks((t-t%r.Alignment)/r.BlockTokens), 1)
	}
	return m.mask
}

// marker sets bits by absolute block index and drops those outside its range.
type marker struct {
	start Blocks
	mask  BlockMask
}

func newMarker(start, end Blocks) marker { return marker{start, make(BlockMask, end-start)} }

func (m marker) markBefore(end, count Blocks) {
	for i := max(end-count, m.start); i < min(end, m.start+Blocks(len(m.mask))); i++ {
		m.mask[i-m.start] = true
	}
}
