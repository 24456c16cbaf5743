package transfer

import (
	"slices"

	"github.com/kvhost/kvhost/sdk/client"
)

// Slot is a range of the transfer window.
type Slot struct{ Offset, Length int }

func (s Slot) end() int { return s.Offset + s.Length }

// Of returns the slot's bytes.
func (s Slot) Of(window []byte) []byte { return window[s.Offset:s.end():s.end()] }

const pageBytes = 4096

// MinWindowBytes returns the smallest window that lets one store and one load of
// a chunk of this size run at once.
func MinWindowBytes(sealer client.Sealer, chunkBytes int) int {
	length, _ := sealer.SlotFor(chunkBytes)
	return 2 * roundUp(length, pageBytes)
}

// slots allocates from one range of the window, lowest offset first, so that a
// lightly used window touches few pages.
type slots struct {
	sealer     client.Sealer
	free       []Slot // by offset, none adjacent
	size, used int
}

// splitWindow gives stores and loads a half each, so that neither can crowd out
// the other, not even by fragments.
func splitWindow(sealer client.Sealer, bytes int) (stores, loads slots) {
	half := bytes / 2 / pageBytes * pageBytes
	return slots{sealer: sealer, free: []Slot{{0, half}}, size: half}, slots{sealer: sealer, free: []Slot{{half, half}}, size: half}
}

// assign gives a chunk a slot, if there is room.
func (s *slots) assign(chunk *Chunk) bool {
	slot, ok := s.take(s.sealer.SlotFor(chunk.Bytes))
	chunk.Slot = slot
	return ok
}

// Slots take up whole cache lines, so that no sliver is left between neighbours.
const cacheLine = 64

func (s *slots) take(length, alignment int) (Slot, bool) {
	for i, gap := range s.free {
		taken := Slot{roundUp(gap.Offset, alignment), roundUp(length, cacheLine)}
		if taken.end() > gap.end() {
			continue
		}
		s.free[i] = Slot{taken.end(), gap.end() - taken.end()}
		if s.free[i].Length == 0 {
			s.free = slices.Delete(s.free, i, i+1)
		}
		if taken.Offset > gap.Offset {
			s.free = slices.Insert(s.free, i, Slot{gap.Offset, taken.Offset - gap.Offset})
		}
		s.used += taken.Length
		return Slot{taken.Offset, length}, true
	}
	return Slot{}, false
}

func (s *slots) release(slot Slot) {
	slot.Length = roundUp(slot.Length, cacheLine)
	s.used -= slot.Length
	from, _ := slices.BinarySearchFunc(s.free, slot.Offset, func(gap Slot, offset int) int { return gap.Offset - offset })
	to := from
	if to < len(s.free) && s.free[to].Offset == slot.end() {
		slot.Length += s.free[to].Length
		to++
	}
	if from > 0 && s.free[from-1].end() == slot.Offset {
		from--
		slot = Slot{s.free[from].Offset, s.free[from].Length + slot.Length}
	}
	s.free = slices.Replace(s.free, from, to, slot)
}

func roundUp(n, multiple int) int { return (n + multiple - 1) / multiple * multiple }
