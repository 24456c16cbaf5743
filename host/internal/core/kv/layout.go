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
	// HitAlignment is the spacing of the positions at which a request can resume.
	HitAlignment sdk.Tokens
	Retention    sdk.Retention
	// KeepsTails is set if a prompt's tail, the part inside its last chunk, is worth
	// storing: a recurrent state cannot be recovered from an earlier or a later one,
	// and a real model takes long over even a few tokens.
	KeepsTails bool

	hashTokens sdk.Tokens
	root       digest
	cache      config.Cache
}

// Group is one cache group with its pool's size.
type Group struct {
	config.Group
	// TokensPerBlock is how many tokens one block index stands for. For a recurrent
	// group it is the HitAlignment, and index i is the state at the end of block i.
	TokensPerBlock sdk.Tokens
	BlockBytes     int
	PoolBlocks     sdk.Blocks

	// reach is how many blocks before a position are needed to resume there.
	reach sdk.Blocks
	// peak bounds the blocks that one request holds during a step.
	peak           sdk.Blocks
	hashesPerBlock int
}

// NewLayout derives the layout from a validated configuration.
func NewLayout(c config.Config) *Layout {
	l := &Layout{ChunkTokens: c.Cache.ChunkTokens, Retention: c.Cache.Retention, HitAlignment: 1, root: rootDigest(c), cache: c.Cache}
	l.KeepsTails = c.Model.Path != ""
	for _, g := range c.Model.Groups {
		block := g.BlockTokens
		if g.Kind == sdk.Recurrent {
			block = c.Cache.BlockTokens
			l.KeepsTails = true
		}
		l.HitAlignment = l.HitAlignment / gcd(l.HitAlignment, block) * block
	}
	for _, g := range c.Model.Groups {
		group := l.newGroup(g, c)
		l.Groups = append(l.Groups, group)
		l.hashTokens = gcd(l.hashTokens, group.TokensPerBlock)
	}
	for i := range l.Groups {
		l.Groups[i].hashesPerBlock = int(l.Groups[i].TokensPerBlock / l.hashTokens)
	}
	return l
}

// newGroup sizes each pool so that, beside the running requests, it can keep one
// resumable position for every chunk that a full group's pool holds.
func (l *Layout) newGroup(g config.Group, c config.Config) Group {
	capacity := sdk.Tokens(c.Cache.Blocks) * c.Cache.BlockTokens
	chunks := divideUp(capacity, l.ChunkTokens)
	seqs := sdk.Blocks(c.Scheduler.MaxNumSeqs)
	if g.Kind == sdk.Recurrent {
		const copyOnWrite = 2
		return Group{Group: g, TokensPerBlock: l.HitAlignment, BlockBytes: g.StateBytes, PoolBlocks: seqs*copyOnWrite + chunks, reach: 1, peak: copyOnWrite}
	}
	group := Group{
		Group: g, TokensPerBlock: g.BlockTokens, BlockBytes: g.BytesPerToken * int(g.BlockTokens),
		PoolBlocks: sdk.Blocks(capacity / g.BlockTokens), reach: math.MaxInt, peak: math.MaxInt,
	}
	if g.Kind == sdk.SlidingWindow {
		step := divideUp(c.Scheduler.MaxNumBatchedTokens, g.BlockTokens)
		group.reach = divideUp(g.Window-1, g.BlockTokens)
		group.peak = group.reach + 1 + step
		kept := chunks * min(group.reach, divideUp(l.ChunkTokens, g.BlockTokens))
		group.PoolBlocks = min(group.PoolBlocks, seqs*(group.reach+1)+step+kept)
	}
	return group
}

// Resume returns the blocks [first, end) that the group needs to resume at an
// aligned position. Storing, lookup, loading and recovery all rest on it.
func (g *Group) Resume(position sdk.Tokens) (first, end sdk.Blocks) {
	end = sdk.Blocks(position / g.TokensPerBlock)
	return max(end-g.reach, 0), end
}

// Covering returns how many blocks it takes to cover the first n tokens.
func (g *Group) Covering(n sdk.Tokens) sdk.Blocks { return divideUp(n, g.TokensPerBlock) }

// End returns the position at which block i ends.
func (g *Group) End(i sdk.Blocks) sdk.Tokens { return sdk.Tokens(i+1) * g.TokensPerBlock }

// Peak returns the most blocks that a sequence of n tokens holds at once.
func (g *Group) Peak(n sdk.Tokens) sdk.Blocks {
	if g.Kind == sdk.Recurrent {
		return g.peak
	}
	return min(g.Covering(n), g.peak)
}

// LongestHit returns the furthest position at which a sequence of n tokens can resume.
// Its last token is always computed.
func (l *Layout) LongestHit(n sdk.Tokens) sdk.Tokens { return RoundDown(n-1, l.HitAlignment) }

// NextTurnHit returns the furthest position of a prompt that the next turn of a chat is
// sure to share. Chat templates end a prompt with a few tokens, such as <think>, that
// they leave out once the turn is history. Half a block covers those.
func (l *Layout) NextTurnHit(prompt sdk.Tokens) sdk.Tokens {
	dropped := (l.HitAlignment + 1) / 2
	return RoundDown(max(prompt-dropped, 0), l.HitAlignment)
}

// Has reports whether the model has a group of a kind.
func (l *Layout) Has(kind sdk.GroupKind) bool {
	return slices.ContainsFunc(l.Groups, func(g Group) bool { return g.Kind == kind })
}

// IsTail reports whether a position lies inside a chunk.
func (l *Layout) IsTail(position sdk.Tokens) bool { return position%l.ChunkTokens != 0 }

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
	return max(first, sdk.Blocks(RoundDown(position-1, l.ChunkTokens)/g.TokensPerBlock)), end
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

// RoundDown returns the last multiple of unit that is not past n.
func RoundDown(n, unit sdk.Tokens) sdk.Tokens { return n - n%unit }

func divideUp(n, unit sdk.Tokens) sdk.Blocks { return sdk.Blocks((n + unit - 1) / unit) }

func gcd(a, b sdk.Tokens) sdk.Tokens {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}
