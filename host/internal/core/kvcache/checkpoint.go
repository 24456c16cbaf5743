package kvcache

import (
	"slices"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/sdk"
)

// Retention cannot know where a request will stop: its client may leave in the middle of
// its prefill, and its reply may end anywhere. To resume there, a sliding window needs only
// what the request still holds when it stops. A recurrent state has moved on by then, so
// the request leaves checkpoints in the prefix cache as it goes, each replacing the last.

// Checkpoints are the recurrent states that a request has cached beyond its retention.
type Checkpoints struct{ states []checkpoint }

type checkpoint struct {
	position sdk.Tokens
	group    int
	block    kv.Block
}

// Checkpoint follows a step that took a snapshot at a position, and its CacheFullBlocks.
// Of the earlier checkpoints it keeps that at the start of the position's chunk, since
// another host looks for a tail only from there.
func (m *Manager) Checkpoint(sequence *kv.Sequence, tables []kv.Table, checkpoints *Checkpoints, position sdk.Tokens) {
	checkpoints.states = slices.DeleteFunc(checkpoints.states, func(old checkpoint) bool {
		if old.position == kv.RoundDown(position, m.layout.ChunkTokens) {
			return false
		}
		i := m.layout.Groups[old.group].Covering(old.position) - 1
		if m.Find(sequence, old.group, i) == old.block {
			m.pools[old.group].Uncache(old.block)
		}
		return true
	})
	for group, table := range tables {
		g := &m.layout.Groups[group]
		if i := g.Covering(position) - 1; g.Kind == sdk.Recurrent && m.Find(sequence, group, i) == kv.NoBlock {
			block := table.Blocks[len(table.Blocks)-1]
			m.CacheBlock(sequence, group, i, block)
			checkpoints.states = append(checkpoints.states, checkpoint{position, group, block})
		}
	}
}

// CacheWindows caches what sliding windows need to resume at a position, as far as a
// request's tables still have it.
func (m *Manager) CacheWindows(sequence *kv.Sequence, tables []kv.Table, position sdk.Tokens) {
	for group, table := range tables {
		g := &m.layout.Groups[group]
		first, end := g.Resume(position)
		for i := max(first, table.First); g.Kind == sdk.SlidingWindow && i < end; i++ {
			m.CacheBlock(sequence, group, i, table.At(i))
		}
	}
}
