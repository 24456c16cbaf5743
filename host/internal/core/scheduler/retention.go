package scheduler

import (
	"slices"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/sdk"
)

// retention is a request's reachable masks: what of it a later hit could use.
type retention struct {
	// blocks says, by group, what the prefix cache keeps; chunks, what is stored.
	blocks []sdk.BlockMask
	chunks []sdk.ChunkMask
	// snapshots are the positions, in order, whose recurrent state is kept.
	snapshots []sdk.Tokens
}

// retain works out a request's masks. The positions worth keeping are the end of
// its prompt, and the end of a prefix that it shares with an earlier request.
func (s *Scheduler) retain(r *Request, sharedPrefix sdk.Tokens) retention {
	l := s.layout
	chunks := l.WholeChunks(r.lastPosition()) + 1
	exact := []sdk.Tokens{r.PromptTokens - 1, sharedPrefix}
	aligned := []sdk.Tokens{kv.RoundDown(exact[0], l.ChunkTokens), kv.RoundDown(exact[1], l.ChunkTokens)}

	kept := retention{blocks: make([]sdk.BlockMask, len(l.Groups))}
	for group, g := range l.Groups {
		perChunk := sdk.Blocks(l.ChunkTokens / g.BlockTokens)
		kept.chunks = append(kept.chunks, l.Reach(group, l.ChunkTokens, aligned...).ChunkMask(0, chunks, perChunk))
		if g.Kind != sdk.Recurrent {
			kept.blocks[group] = l.Reach(group, l.HitAlignment, slices.Concat(exact, aligned)...).BlockMask(0, sdk.Blocks(chunks)*perChunk)
			continue
		}
		// Each snapshot ends a step, so there is at most one a chunk, and the tail.
		for chunk := range chunks {
			if kept.chunks[group].Has(chunk) {
				kept.snapshots = append(kept.snapshots, l.ChunkEnd(chunk))
			}
		}
		kept.snapshots = append(kept.snapshots, kv.RoundDown(exact[0], l.HitAlignment))
	}
	slices.Sort(kept.snapshots)
	return kept
}

// nextSnapshot returns where a step over [from, to) must end: a recurrent state
// exists only for the position at which a step ended.
func (k *retention) nextSnapshot(from, to sdk.Tokens) sdk.Tokens {
	if i, _ := slices.BinarySearch(k.snapshots, from+1); i < len(k.snapshots) {
		return min(k.snapshots[i], to)
	}
	return to
}

func (k *retention) isSnapshot(position sdk.Tokens) bool {
	_, found := slices.BinarySearch(k.snapshots, position)
	return found
}

// tail returns the position inside a chunk at which a request's prompt is stored,
// or 0 if there is none.
func (s *Scheduler) tail(r *Request) sdk.Tokens {
	if tail := kv.RoundDown(r.PromptTokens-1, s.layout.HitAlignment); s.layout.KeepsTails && tail%s.layout.ChunkTokens != 0 {
		return tail
	}
	return 0
}
