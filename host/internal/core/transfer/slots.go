package transfer

import (
	"cmp"
	"slices"
	"time"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/sdk/client"
)

// Slot is a range of the transfer window.
type Slot struct{ Offset, Length int }

func (s Slot) end() int { return s.Offset + s.Length }

// Of returns the slot's bytes.
func (s Slot) Of(window []byte) []byte { return window[s.Offset:s.end():s.end()] }

const pageBytes = 4096

// MinWindowBytes returns the smallest window that lets one store and one load of
// a layout's largest chunk run at once.
func MinWindowBytes(layout *kv.Layout) int {
	length, _ := client.SlotFor(layout.LargestChunkBytes())
	return 2 * roundUp(length, pageBytes)
}

// slots allocates from one range of the window, lowest offset first, so that a
// lightly used window touches few pages.
type slots struct {
	free       []Slot // by offset, none adjacent
	size, used int
	// deadline ends the wait for a slot. It is set when none is free, until one is.
	deadline time.Time
}

func (s *slots) overdue(now time.Time) bool { return !s.deadline.IsZero() && !now.Before(s.deadline) }

// splitWindow gives stores and loads a half each, so that neither can crowd out
// the other, not even by fragments.
func splitWindow(bytes int) (stores, loads slots) {
	half := bytes / 2 / pageBytes * pageBytes
	return slots{free: []Slot{{0, half}}, size: half}, slots{free: []Slot{{half, half}}, size: half}
}

// fillsJob reports whether that many chunks and bytes are enough for one job. A job
// takes only a part of the range, so that copies overlap with calls.
func (s *slots) fillsJob(chunks, bytes int) bool {
	const jobChunks, jobBytes = 1024, 32 << 20
	return chunks >= jobChunks || bytes >= min(s.size/4, jobBytes)
}

// assignSlots gives slots to the chunks of one job, from the front, and returns them.
func (l *Ledger) assignSlots(from *slots, chunks []Chunk) []Chunk {
	n := 0
	for bytes := 0; n < len(chunks) && !from.fillsJob(n, bytes); n++ {
		slot, ok := from.take(client.SlotFor(l.payload(chunks[n])))
		if !ok {
			from.deadline = cmp.Or(from.deadline, l.now.Add(l.config.JobTimeout))
			break
		}
		chunks[n].Slot = slot
		bytes += slot.Length
	}
	return chunks[:n:n]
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
	s.used, s.deadline = s.used-slot.Length, time.Time{}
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
