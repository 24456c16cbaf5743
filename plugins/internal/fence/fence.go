// Package fence keeps a copy from a slower store to a faster one from bringing
// back what a delete or a reset has dropped.
package fence

import (
	"sync"
	"sync/atomic"
)

// Fence is up while something is being dropped. The zero value is down.
type Fence struct {
	copies  sync.RWMutex
	raised  Mark // guarded by copies
	lowered atomic.Uint64
}

// Mark is a moment in the life of a fence.
type Mark uint64

// Raise waits for the copies in flight, and bars others until Lower is called.
func (f *Fence) Raise() {
	f.copies.Lock()
	defer f.copies.Unlock()
	f.raised++
}

// Lower ends one Raise.
func (f *Fence) Lower() { f.lowered.Add(1) }

// Mark is taken before reading the bytes that may be copied.
func (f *Fence) Mark() Mark { return Mark(f.lowered.Load()) }

// Pass runs write unless the fence has been up at any time since mark. It never waits.
func (f *Fence) Pass(mark Mark, write func()) {
	if !f.copies.TryRLock() {
		return
	}
	defer f.copies.RUnlock()
	if f.raised == mark {
		write()
	}
}
