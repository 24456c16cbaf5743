package multi

import (
	"sync"
	"sync/atomic"
)

// fence keeps a refill from bringing back what a delete or a reset has dropped.
type fence struct {
	refills sync.RWMutex
	raised  uint64 // guarded by refills
	lowered atomic.Uint64
}

// raise waits for the refills in flight, and bars others until lower is called.
func (f *fence) raise() {
	f.refills.Lock()
	defer f.refills.Unlock()
	f.raised++
}

func (f *fence) lower() { f.lowered.Add(1) }

// mark is taken before reading the bytes that may be refilled.
func (f *fence) mark() uint64 { return f.lowered.Load() }

// pass runs refill unless the fence has been up at any time since mark.
func (f *fence) pass(mark uint64, refill func()) {
	if !f.refills.TryRLock() {
		return
	}
	defer f.refills.RUnlock()
	if f.raised == mark {
		refill()
	}
}
