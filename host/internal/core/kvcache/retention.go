package kvcache

import (
	"slices"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/sdk"
)

// Retention is a request's reachable masks: the parts of its KV that a later hit could use.
type Retention struct {
	// blocks says, by group, what the prefix cache keeps.
	blocks []sdk.BlockMask
	// chunks says, by group, what is stored.
	chunks []sdk.ChunkMask
	// snapshots are the positions, in order, whose recurrent state is kept.
	snapshots []sdk.Tokens
}

// Retain works out the masks of a request that will compute up to `last` tokens. The
// positions worth keeping are those at which a repeat of its prompt or the next turn of
// its chat would resume, and its hit's SharedPrefix.
func (m *Manager) Retain(prompt, last, sharedPrefix sdk.Tokens) Retention {
	l := m.layout
	chunks := l.WholeChunks(last) + 1
	returns := []sdk.Tokens{l.NextTurnHit(prompt), l.LongestHit(prompt)}
	exact := append(slices.Clone(returns), sharedPrefix)
	var aligned []sdk.Tokens
	for _, position := range exact {
		aligned = append(aligned, kv.RoundDown(position, l.ChunkTokens))
	}

	kept := Retention{blocks: make([]sdk.BlockMask, len(l.Groups))}
	for group, g := range l.Groups {
		perChunk := sdk.Blocks(l.ChunkTokens / g.BlockTokens)
		kept.chunks = append(kept.chunks, l.Reach(group, l.ChunkTokens, aligned...).ChunkMask(0, chunks, perChunk))
		if g.Kind != sdk.Recurrent {
			reach := l.Reach(group, l.HitAlignment, slices.Concat(exact, aligned)...)
			kept.blocks[group] = reach.BlockMask(0, sdk.Blocks(chunks)*perChunk)
			continue
		}
		// Each snapshot ends a step, so there is at most one a chunk, and the tails.
		for chunk := range chunks {
			if kept.chunks[group].Has(chunk) {
				kept.snapshots = append(kept.snapshots, l.ChunkEnd(chunk))
			}
		}
		kept.snapshots = append(kept.snapshots, returns...)
	}
	slices.Sort(kept.snapshots)
	return kept
}

// Stores reports whether a group's chunk is worth storing.
func (r *Retention) Stores(group int, chunk sdk.Chunks) bool { return r.chunks[group].Has(chunk) }

// NextSnapshot returns where a step over [from, to) must end: a recurrent state
// exists only for the position at which a step ended.
func (r *Retention) NextSnapshot(from, to sdk.Tokens) sdk.Tokens {
	if i, _ := slices.BinarySearch(r.snapshots, from+1); i < len(r.snapshots) {
		return min(r.snapshots[i], to)
	}
	return to
}

// IsSnapshot reports whether the recurrent state at a position is kept.
func (r *Retention) IsSnapshot(position sdk.Tokens) bool {
	_, found := slices.BinarySearch(r.snapshots, position)
	return found
}
