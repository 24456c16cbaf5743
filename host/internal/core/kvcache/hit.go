package kvcache

import (
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/sdk"
)

// Hit is a position from which every group can resume.
type Hit struct {
	Position sdk.Tokens
	// SharedPrefix, if not 0, is how much further full attention alone matched, or else
	// Position if only a checkpoint has its state. Another request has been there, so
	// the position is worth keeping.
	SharedPrefix sdk.Tokens
}

// LongestHit returns the furthest position at which a sequence with `computed`
// tokens can resume; `computed` itself if there is none beyond it. At least one
// token is left to compute. If external is not nil, it says which blocks can be had
// although the prefix cache lacks them.
//
// The result is not the minimum of each group's own hit: a sliding window or a
// recurrent state that is there for one position may be missing for an earlier one.
// So each group lowers the position to its own best, until none does.
func (m *Manager) LongestHit(sequence *kv.Sequence, computed sdk.Tokens, external func(group int, i sdk.Blocks) bool) Hit {
	has := func(group int, i sdk.Blocks) bool {
		return external != nil && external(group, i) || m.Find(sequence, group, i) != kv.NoBlock
	}
	alignment := m.layout.HitAlignment
	position := m.layout.LongestHit(sequence.Len())
	var sharedPrefix sdk.Tokens

	// A full group that can resume at a position can resume at every earlier one.
	for group := range m.layout.Groups {
		g := &m.layout.Groups[group]
		if g.Kind != sdk.Full {
			continue
		}
		_, i := g.Resume(computed)
		for g.End(i) <= position && has(group, i) {
			i++
		}
		position = min(position, kv.RoundDown(g.End(i-1), alignment))
		sharedPrefix = position
	}

	for lowered := true; lowered && position > computed; {
		lowered = false
		for group := range m.layout.Groups {
			g := &m.layout.Groups[group]
			if g.Kind == sdk.Full {
				continue
			}
			first, end := g.Resume(position)
			for i := end - 1; i >= first && position > computed; i-- {
				if !has(group, i) {
					position = kv.RoundDown(g.End(i-1), alignment)
					first, i = g.Resume(position)
					lowered = true
				}
			}
		}
	}

	position = max(position, computed)
	if sharedPrefix <= position {
		sharedPrefix = 0
		if position > computed && m.isCheckpoint(sequence, position) {
			sharedPrefix = position
		}
	}
	return Hit{Position: position, SharedPrefix: sharedPrefix}
}
