// Package kv says how a model's KV is laid out and named: groups, blocks, chunks
// and keys. Everything else in the host takes its arithmetic from here.
package kv

import (
	"math"
	"slices"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/sdk"
)

// Layout is the shape of the cache for one model and configuration.
type Layout struct {
	Groups      []Group
	ChunkTokens sdk.Tokens
	// Grid is the spacing of the positions at which a request can resume.
	Grid      sdk.Tokens
	Retention sdk.Retention
	// KeepsTails is set if a prompt's tail inside a chunk is worth keeping: a
	// recurrent state cannot be recovered from an earlier or a later one.
	KeepsTails bool

	fingerprintTokens sdk.Tokens
	root              digest
}

// Group is one cache group with its pool's size.
type Group struct {
	config.Group
	// Span is how many tokens one block index stands for. For a recurrent group
	// it is the Grid, and index i is the state after (i+1)*Span tokens.
	Span       sdk.Tokens
	BlockBytes int
	PoolBlocks sdk.Blocks

	// reach is how many blocks before a position are needed to resume there.
	reach sdk.Blocks
	// peak bounds the blocks that one request holds during a step.
	peak                 sdk.Blocks
	fingerprintsPerBlock int
}

// NewLayout derives the layout from a validated configuration.
func NewLayout(c config.Config) *Layout {
	l := &Layout{ChunkTokens: c.Cache.ChunkTokens, Retention: c.Cache.Retention, Grid: 1, root: rootDigest(c)}
	for _, g := range c.Model.Groups {
		block := g.BlockTokens
		if g.Kind == sdk.Recurrent {
			block, l.KeepsTails = c.Cache.BlockTokens, true
		}
		l.Grid = l.Grid / gcd(l.Grid, block) * block
	}
	for _, g := range c.Model.Groups {
		group := l.newGroup(g, c)
		l.Groups, l.fingerprintTokens = append(l.Groups, group), gcd(l.fingerprintTokens, group.Span)
	}
	for i := range l.Groups {
		l.Groups[i].fingerprintsPerBlock = int(l.Groups[i].Span / l.fingerprintTokens)
	}
	return l
}

// newGroup sizes each pool so that, beside the running requests, it can keep one
// resumable position for every chunk that a full group's pool holds.
func (l *Layout) newGroup(g config.Group, c config.Config) Group {
	capacity := sdk.Tokens(c.Cache.Blocks) * c.Cache.BlockTokens
	chunks, seqs := spans(capacity, l.ChunkTokens), sdk.Blocks(c.Scheduler.MaxNumSeqs)
	if g.Kind == sdk.Recurrent {
		const copyOnWrite = 2
		return Group{Group: g, Span: l.Grid, BlockBytes: g.StateBytes, PoolBlocks: seqs*copyOnWrite + chunks, reach: 1, peak: copyOnWrite}
	}
	group := Group{
		Group: g, Span: g.BlockTokens, BlockBytes: g.BytesPerToken * int(g.BlockTokens),
		PoolBlocks: sdk.Blocks(capacity / g.BlockTokens), reach: math.MaxInt, peak: math.MaxInt,
	}
	if g.Kind == sdk.SlidingWindow {
		step := spans(c.Scheduler.MaxNumBatchedTokens, g.BlockTokens)
		group.reach = spans(g.Window-1, g.BlockTokens)
		group.peak = group.reach + 1 + step
		kept := chunks * min(group.reach, spans(l.ChunkTokens, g.BlockTokens))
		group.PoolBlocks = min(group.PoolBlocks, seqs*(group.reach+1)+step+kept)
	}
	return group
}

// Resume returns the blocks [first, end) that the group needs to resume at a
// position on the grid. Storing, lookup, loading and recovery all rest on it.
func (g *Group) Resume(position sdk.Tokens) (first, end sdk.Blocks) {
	end = sdk.Blocks(position / g.Span)
	return max(end-g.reach, 0), end
}

// Covering returns how many blocks it takes to cover the first n tokens.
func (g *Group) Covering(n sdk.Tokens) sdk.Blocks { return spans(n, g.Span) }

// End returns the position at which block i ends.
func (g *Group) End(i sdk.Blocks) sdk.Tokens { return sdk.Tokens(i+1) * g.Span }

// Peak returns the most blocks that a sequence of n tokens holds at once.
func (g *Group) Peak(n sdk.Tokens) sdk.Blocks {
	if g.Kind == sdk.Recurrent {
		return g.peak
	}
	return min(g.Covering(n), g.peak)
}

// ChunkOf returns the chunk that holds the token just before a position.
func (l *Layout) ChunkOf(end sdk.Tokens) sdk.Chunks { return sdk.Chunks((end - 1) / l.ChunkTokens) }

// ChunkEnd returns the position at which a whole chunk ends.
func (l *Layout) ChunkEnd(c sdk.Chunks) sdk.Tokens { return sdk.Tokens(c+1) * l.ChunkTokens }

// WholeChunks returns how many whole chunks the first n tokens fill.
func (l *Layout) WholeChunks(n sdk.Tokens) sdk.Chunks { return sdk.Chunks(n / l.ChunkTokens) }

// ChunkBlocks returns the blocks [first, end) that are stored for the chunk, or
// the tail, that ends at a position: those of its own that resuming there needs.
func (l *Layout) ChunkBlocks(group int, position sdk.Tokens) (first, end sdk.Blocks) {
	g := &l.Groups[group]
	first, end = g.Resume(position)
	return max(first, sdk.Blocks(RoundDown(position-1, l.ChunkTokens)/g.Span)), end
}

// LargestChunkBytes returns the KV bytes of the largest chunk of any group.
func (l *Layout) LargestChunkBytes() int {
	sizes := make([]int, len(l.Groups))
	for i, g := range l.Groups {
		first, end := l.ChunkBlocks(i, l.ChunkTokens)
		sizes[i] = int(end-first) * g.BlockBytes
	}
	return slices.Max(sizes)
}

// Reach returns the inputs of a group's reachable mask.
func (l *Layout) Reach(group int, alignment sdk.Tokens, boundaries ...sdk.Tokens) sdk.Reach {
	g := &l.Groups[group]
	return sdk.Reach{
		Kind: g.Kind, BlockTokens: g.BlockTokens, Window: g.Window,
		Alignment: alignment, Retention: l.Retention, Boundaries: boundaries,
	}
}

// RoundDown returns the last multiple of grid that is not past n.
func RoundDown(n, grid sdk.Tokens) sdk.Tokens { return n - n%grid }

func spans(n, span sdk.Tokens) sdk.Blocks { return sdk.Blocks((n + span - 1) / span) }

func gcd(a, b sdk.Tokens) sdk.Tokens {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}
