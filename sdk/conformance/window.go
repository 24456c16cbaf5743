package conformance

import (
	"slices"

	"github.com/kvhost/kvhost/sdk/client"
	"github.com/kvhost/kvhost/sdk/internal/pb"
)

const (
	// largestValue is the longest slot, except in the case about large values.
	largestValue = 2 << 20
	// mostInFlight is what any other case has in flight.
	mostInFlight = 8 << 20
	// canary fills every byte of the window that the connector may not write.
	canary = 0xA5
)

// window hands out slots with canaries between them, and puts off reusing one so
// that a late write can be traced to its call.
type window struct {
	*client.Window
	next   int
	owners []owner
}

type owner struct {
	slot *pb.Slot
	call *call
}

// usualWindow has room for two batches, so that one always fits until it is half used.
const usualWindow = 2 * mostInFlight

// windowSize does the same for a case whose batches may be one long value.
func (t *trial) windowSize() int {
	const gaps = 1 << 20
	return max(usualWindow, max(2, t.largeSlots)*(t.maxValue+gaps))
}

// windowOf uses the spare window if it can, since new pages cost more than a start does.
func (s *suite) windowOf(size int) (*window, error) {
	w := s.spare
	if w != nil && len(w.Bytes()) == size {
		s.spare = nil
		w.rewind()
	} else {
		shared, err := client.NewWindow(size)
		if err != nil {
			return nil, err
		}
		w = &window{Window: shared}
	}
	paint(w.Bytes())
	return w, nil
}

// retire takes the window of a session that has ended. An attached connector may still have it mapped.
func (s *suite) retire(w *window) {
	if s.spare == nil && s.Spec.Attach == "" && len(w.Bytes()) == usualWindow {
		s.spare = w
	} else {
		_ = w.Close()
	}
}

func paint(memory []byte) { fill(memory, []byte{canary}) }

func (w *window) allocate(c *call, length, alignment int) *pb.Slot {
	const gap = 64
	offset := (w.next + gap + alignment - 1) / alignment * alignment
	w.next = offset + length
	slot := &pb.Slot{Offset: uint64(offset), Length: uint64(length)}
	w.owners = append(w.owners, owner{slot, c})
	return slot
}

func (w *window) at(slot *pb.Slot) []byte { return w.Bytes()[slot.Offset:][:slot.Length] }

// reclaim paints slots over, and returns what they held. The tails come first, which takes no
// time: a transfer that is still running gets there last, and so meets the paint.
func (w *window) reclaim(slots []*pb.Slot) [][]byte {
	const tailBytes = 256
	held := make([][]byte, len(slots))
	for i, slot := range slots {
		tail := w.at(slot)[max(0, int(slot.Length)-tailBytes):]
		held[i] = slices.Clone(tail)
		paint(tail)
	}
	for i, slot := range slots {
		rest := w.at(slot)[:int(slot.Length)-len(held[i])]
		held[i] = slices.Concat(rest, held[i])
		paint(rest)
	}
	return held
}

func (w *window) halfUsed() bool { return w.next > len(w.Bytes())/2 }

// rewind starts again from the front. No call may be open.
func (w *window) rewind() { w.next, w.owners = 0, nil }

// firstDamage returns the offset of the first byte that is no canary, or -1. No
// call may be open.
func (w *window) firstDamage() int {
	if isFiller(w.Bytes()) {
		return -1
	}
	return slices.IndexFunc(w.Bytes(), func(b byte) bool { return b != canary })
}

// nearest returns the last slot that starts at or before offset.
func (w *window) nearest(offset int) (owner, bool) {
	for _, o := range slices.Backward(w.owners) {
		if int(o.slot.Offset) <= offset {
			return o, true
		}
	}
	return owner{}, false
}
