package kvcache

import (
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/sdk"
)

// Retention cannot know where a request will stop: its client may leave in the middle of
// its prefill, and its reply may end anywhere. To resume there, a sliding window needs only
// what the request still holds when it stops. A recurrent state has moved on by then, so
// the request leaves checkpoints in the prefix cache as it goes, each replacing the last.
// The state's block goes into the cache after the step that computed it, and the request
// goes on in a copy. Only cached blocks are stored, so one that was never computed cannot be.
//
// The prefix cache has one state for a prefix, so requests share checkpoints. A state is
// uncached once all that claimed it have moved on; a request that has ended never does.
// A state stops being a checkpoint, and stays like any cached block, when retention keeps
// it or a request resumes from it.

// Checkpoints are the recurrent states that a request claims beyond its retention.
type Checkpoints struct{ states []*checkpoint }

type checkpoint struct {
	position sdk.Tokens
	group    int
	block    kv.Block
	// claims counts the requests that have it among their Checkpoints.
	claims int
}

// Checkpoint follows a step that took a snapshot at a position, and its CacheFullBlocks.
func (m *Manager) Checkpoint(sequence *kv.Sequence, tables []kv.Table, checkpoints *Checkpoints, position sdk.Tokens) {
	for group, table := range tables {
		g := &m.layout.Groups[group]
		if i := g.Covering(position) - 1; g.Kind == sdk.Recurrent && m.Find(sequence, group, i) == kv.NoBlock {
			block := table.Blocks[len(table.Blocks)-1]
			m.CacheBlock(sequence, group, i, block)
			m.checkpoints[group][block] = &checkpoint{position: position, group: group, block: block}
		}
	}
	m.Claim(sequence, checkpoints, position)
}

// Claim moves a request's checkpoints on to a position at which its state is cached.
// Of the earlier ones it keeps that at the start of the position's chunk, since another
// host looks for a tail only from there.
func (m *Manager) Claim(sequence *kv.Sequence, checkpoints *Checkpoints, position sdk.Tokens) {
	var claimed []*checkpoint
	for group := range m.checkpoints {
		if c := m.findCheckpoint(sequence, group, position); c != nil {
			c.claims++
			claimed = append(claimed, c)
		}
	}
	for _, old := range checkpoints.states {
		startsChunk := old.position < position && old.position == kv.RoundDown(position, m.layout.ChunkTokens)
		// A request that was preempted may have been further.
		if startsChunk || old.position > position {
			claimed = append(claimed, old)
		} else {
			m.unclaim(sequence, old)
		}
	}
	checkpoints.states = claimed
}

func (m *Manager) unclaim(sequence *kv.Sequence, c *checkpoint) {
	c.claims--
	if c.claims == 0 && m.findCheckpoint(sequence, c.group, c.position) == c {
		m.pools[c.group].Uncache(c.block)
	}
}

// findCheckpoint returns nil unless a group's state at a position is cached as a checkpoint.
func (m *Manager) findCheckpoint(sequence *kv.Sequence, group int, position sdk.Tokens) *checkpoint {
	if m.checkpoints[group] == nil {
		return nil
	}
	return m.checkpoints[group][m.Find(sequence, group, m.layout.Groups[group].Covering(position)-1)]
}

func (m *Manager) isCheckpoint(sequence *kv.Sequence, position sdk.Tokens) bool {
	for group := range m.checkpoints {
		if m.findCheckpoint(sequence, group, position) != nil {
			return true
		}
	}
	return false
}

// keep makes ordinary cached blocks of those that are checkpoints.
func (m *Manager) keep(group int, blocks ...kv.Block) {
	if byBlock := m.checkpoints[group]; byBlock != nil {
		for _, block := range blocks {
			byBlock[block] = nil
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
