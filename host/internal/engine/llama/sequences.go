package llama

import (
	"slices"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/engine"
	"github.com/kvhost/kvhost/host/internal/engine/llama/protocol"
	"github.com/kvhost/kvhost/sdk"
)

// sequences knows which sequences llama.cpp holds, and turns the scheduler's steps into its.
//
// Sequences that share a full-attention block share its cells too. So there are never
// more cells in use than tokens in held blocks, and whatever the scheduler admits fits.
type sequences struct {
	layout *kv.Layout
	// held is indexed by llama.cpp's sequence id; a free id has no sequence.
	held  []heldSequence
	freed []int
}

type heldSequence struct {
	sequence *kv.Sequence
	// full lists the whole full-attention blocks whose cells it has.
	full []kv.Block
	// prefilling is set if its last step stopped short of its last token.
	prefilling bool
}

func newSequences(layout *kv.Layout) *sequences { return &sequences{layout: layout} }

func (s *sequences) find(sequence *kv.Sequence) int {
	return slices.IndexFunc(s.held, func(held heldSequence) bool { return held.sequence == sequence })
}

func (s *sequences) free(sequence *kv.Sequence) {
	if i := s.find(sequence); i >= 0 {
		s.held[i] = heldSequence{}
		s.freed = append(s.freed, i)
	}
}

// clear forgets everything, and returns how many sequences were held.
func (s *sequences) clear() (lost int) {
	for _, held := range s.held {
		if held.sequence != nil {
			lost++
		}
	}
	s.held = nil
	s.freed = nil
	return lost
}

func (s *sequences) plan(step *kv.Step, sampling []engine.Sampling) protocol.Step {
	planned := protocol.Step{Freed: s.freed}
	s.freed = nil
	for i := range step.Work {
		w := &step.Work[i]
		work := protocol.Work{
			Slot: s.find(w.Sequence), From: int(w.From), Tokens: w.Sequence.Tokens[w.From:w.To], Samples: w.Samples(), Sampling: sampling[i],
		}
		if work.Slot < 0 {
			s.resume(w, &work)
		} else if w.MustRepeat && s.held[work.Slot].prefilling && w.From%s.layout.HitAlignment == 0 {
			// A repeat of the prompt could resume here. Rounding depends on where the
			// window's cells lie, so they are placed as they would be then.
			work.Restore.Window = s.window(w)
		}
		s.held[work.Slot].prefilling = !work.Samples
		planned.Work = append(planned.Work, work)
	}
	// Only now, since what this step computes cannot be shared within it.
	for i := range planned.Work {
		s.save(&step.Work[i], &planned.Work[i])
	}
	return planned
}

// resume gives a sequence an id in llama.cpp, with all that it attends to.
func (s *sequences) resume(w *kv.Work, work *protocol.Work) {
	joined := heldSequence{sequence: w.Sequence}
	for group, g := range s.layout.Groups {
		table := &w.Tables[group]
		first, end := g.Resume(w.From)
		for i := first; i < end; i++ {
			switch g.Kind {
			case sdk.Recurrent:
				work.Restore.State = s.layout.Offset(group, table.Blocks[0])
			case sdk.Full:
				s.restoreFull(work, i, table.At(i), s.blockRange(group, table, i))
				joined.full = append(joined.full, table.At(i))
			}
		}
	}
	work.Restore.Window = s.window(w)
	work.Slot = s.find(nil)
	if work.Slot < 0 {
		work.Slot = len(s.held)
		s.held = append(s.held, heldSequence{})
	}
	s.held[work.Slot] = joined
}

// window returns the window before a work, if the model has one. llama.cpp has room
// for just that, so it may start inside a block.
func (s *sequences) window(w *kv.Work) (ranges []protocol.Range) {
	for group, g := range s.layout.Groups {
		for i, end := g.Resume(w.From); g.Kind == sdk.SlidingWindow && i < end; i++ {
			positions := s.blockRange(group, &w.Tables[group], i)
			skipped := max(int(w.From-g.Window)-positions.From, 0)
			ranges = append(ranges, protocol.Range{From: positions.From + skipped, To: positions.To, Offset: positions.Offset + skipped*g.BytesPerToken})
		}
	}
	return ranges
}

func (s *sequences) restoreFull(work *protocol.Work, i sdk.Blocks, block kv.Block, positions protocol.Range) {
	donor := slices.IndexFunc(s.held, func(held heldSequence) bool { return int(i) < len(held.full) && held.full[i] == block })
	switch last := len(work.Shared) - 1; {
	case donor < 0:
		work.Restore.Full = append(work.Restore.Full, positions)
	case last >= 0 && work.Shared[last].Slot == donor && work.Shared[last].To == positions.From:
		work.Shared[last].To = positions.To
	default:
		work.Shared = append(work.Shared, protocol.Share{Slot: donor, From: positions.From, To: positions.To})
	}
}

// save asks for the blocks that the work completes. Nobody reads any other.
func (s *sequences) save(w *kv.Work, work *protocol.Work) {
	for group, g := range s.layout.Groups {
		table := &w.Tables[group]
		if g.Kind == sdk.Recurrent {
			if w.Snapshot {
				work.Save.State = s.layout.Offset(group, table.Blocks[len(table.Blocks)-1])
			}
			continue
		}
		for _, i := g.Resume(w.From); g.End(i) <= w.To; i++ {
			if g.Kind == sdk.SlidingWindow {
				work.Save.Window = append(work.Save.Window, s.blockRange(group, table, i))
			} else {
				work.Save.Full = append(work.Save.Full, s.blockRange(group, table, i))
				s.held[work.Slot].full = append(s.held[work.Slot].full, table.At(i))
			}
		}
	}
}

func (s *sequences) blockRange(group int, table *kv.Table, i sdk.Blocks) protocol.Range {
	g := &s.layout.Groups[group]
	return protocol.Range{From: int(g.End(i - 1)), To: int(g.End(i)), Offset: s.layout.Offset(group, table.At(i))}
}
