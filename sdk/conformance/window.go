package conformance

import (
	"bytes"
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

// newWindow has room for two batches, so that one always fits until it is half used.
func newWindow(maxValue int) (*window, error) {
	const gaps = 1 << 20
	shared, err := client.NewWindow(2 * max(mostInFlight, maxValue+gaps))
	if err != nil {
		return nil, err
	}
	paint(shared.Bytes())
	return &window{Window: shared}, nil
}

func paint(memory []byte) {
	memory[0] = canary
	for done := 1; done < len(memory); {
		done += copy(memory[done:], memory[:done])
	}
}

func (w *window) allocate(c *call, length, alignment int) *pb.Slot {
	const gap = 64
	offset := (w.next + gap + alignment - 1) / alignment * alignment
	w.next = offset + length
	slot := &pb.Slot{Offset: uint64(offset), Length: uint64(length)}
	w.owners = append(w.owners, owner{slot, c})
	return slot
}

func (w *window) at(slot *pb.Slot) []byte { return w.Bytes()[slot.Offset:][:slot.Length] }

func (w *window) halfUsed() bool { return w.next > len(w.Bytes())/2 }

// rewind starts again from the front. No call may be open.
func (w *window) rewind() { w.next, w.owners = 0, nil }

// firstDamage returns the offset of the first byte that is no canary, or -1. No
// call may be open.
func (w *window) firstDamage() int {
	if bytes.Count(w.Bytes(), []byte{canary}) == len(w.Bytes()) {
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
