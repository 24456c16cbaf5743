package sdk

import (
	"errors"
	"io"
	"sync"
)

var (
	errCallEnded = errors.New("the call has ended, and its slots are the host's again")
	errSlotFull  = errors.New("the value is longer than its slot")
)

// slotLoan guards the slots of one call. Its lock is held only for a copy, never
// for I/O, so ending the loan does not wait for the store.
type slotLoan struct {
	mu    sync.RWMutex
	ended bool
}

func (l *slotLoan) end() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ended = true
}

func (l *slotLoan) copy(to, from []byte) (int, error) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if l.ended {
		return 0, errCallEnded
	}
	return copy(to, from), nil
}

type slotReader struct {
	loan *slotLoan
	slot []byte
}

// ReadAt is called by an [io.SectionReader], which stays inside the slot.
func (r slotReader) ReadAt(p []byte, offset int64) (int, error) {
	return r.loan.copy(p, r.slot[offset:])
}

type slotWriter struct {
	loan *slotLoan
	slot []byte
	// offered counts the bytes given to Write, whether or not they fitted.
	offered int
}

func (w *slotWriter) Write(p []byte) (int, error) {
	start := w.offered
	w.offered += len(p)
	if w.offered > len(w.slot) {
		return 0, errSlotFull
	}
	return w.loan.copy(w.slot[start:], p)
}

// copyBuffers are large enough to spare system calls, and small enough to stay in cache.
var copyBuffers = sync.Pool{New: func() any { return new([128 << 10]byte) }}

// ReadFrom makes [io.Copy] use a pooled buffer. Reading straight into the slot
// would hold the loan for as long as the read blocks.
func (w *slotWriter) ReadFrom(r io.Reader) (int64, error) {
	buffer := copyBuffers.Get().(*[128 << 10]byte)
	defer copyBuffers.Put(buffer)
	return io.CopyBuffer(struct{ io.Writer }{w}, r, buffer[:])
}
