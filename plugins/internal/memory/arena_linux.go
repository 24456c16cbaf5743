package memory

import (
	"math/bits"

	"golang.org/x/sys/unix"
)

// An arena hands out pieces of one mapping, outside the garbage collector's
// heap. A value may be scattered over several pieces, so freed space serves any
// length, and fresh pages are touched only when none is free.
type arena struct {
	mapping []byte
	// grain is what lengths are rounded up to, and so the smallest piece.
	grain   int
	touched int // bytes from the start that were ever handed out
	inUse   int
	free    []piece
}

type piece struct{ start, end int }

// grainFor wastes at most about 1/64 of the longest value.
func grainFor(maxValueBytes int) int {
	return min(max(1<<bits.Len(uint(maxValueBytes))/128, 16), 4096)
}

func roundUp(n, grain int) int { return (n + grain - 1) / grain * grain }

func newArena(bytes, grain int) (*arena, error) {
	mapping, err := unix.Mmap(-1, 0, bytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return nil, err
	}
	// Both are only advice: fewer page faults, and no cache in a core dump.
	_ = unix.Madvise(mapping, unix.MADV_HUGEPAGE)
	_ = unix.Madvise(mapping, unix.MADV_DONTDUMP)
	return &arena{mapping: mapping, grain: grain}, nil
}

func (a *arena) close() error { return unix.Munmap(a.mapping) }

func (a *arena) allocate(length int) (pieces []piece, ok bool) {
	need := roundUp(length, a.grain)
	if a.inUse+need > len(a.mapping) {
		return nil, false
	}
	a.inUse += need
	for need > 0 {
		if len(a.free) == 0 {
			a.free = append(a.free, piece{a.touched, a.touched + need})
			a.touched += need
		}
		top := &a.free[len(a.free)-1]
		taken := piece{top.start, min(top.end, top.start+need)}
		if top.start = taken.end; top.start == top.end {
			a.free = a.free[:len(a.free)-1]
		}
		need -= taken.end - taken.start
		if last := len(pieces) - 1; last >= 0 && pieces[last].end == taken.start {
			pieces[last].end = taken.end
		} else {
			pieces = append(pieces, taken)
		}
	}
	return pieces, true
}

// release frees pieces so that they are handed out again in the same order.
func (a *arena) release(pieces []piece) {
	for i := len(pieces) - 1; i >= 0; i-- {
		a.inUse -= pieces[i].end - pieces[i].start
		a.free = append(a.free, pieces[i])
	}
}
