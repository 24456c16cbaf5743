package client

import (
	"fmt"
	"unsafe"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/internal/seal"
	"github.com/kvhost/kvhost/sdk/internal/shm"
)

// Window is a transfer window: shared memory of a fixed size, without a name.
type Window struct{ file *shm.File }

// NewWindow makes a window. Its pages cost memory only once they are touched.
func NewWindow(size int) (*Window, error) {
	file, err := shm.Create(size)
	if err != nil {
		return nil, fmt.Errorf("making a transfer window of %v: %w", sdk.Size(size), err)
	}
	return &Window{file}, nil
}

// Bytes returns the window's memory, for [sdk.Env.Window].
func (w *Window) Bytes() []byte { return w.file.Bytes }

// UseHugePages makes direct I/O and copies quicker, where the kernel can. The whole window then costs memory.
func (w *Window) UseHugePages() { w.file.UseHugePages() }

// Path returns the name that a plugin opens, for [sdk.Env.WindowPath].
func (w *Window) Path() string { return w.file.Path() }

// Close unmaps the window. Nothing in this process may touch it afterwards.
func (w *Window) Close() error { return w.file.Close() }

// SealVersion names the layout of values. It belongs in every key, so that hosts
// with different layouts never reject and delete each other's values.
const SealVersion = seal.Version

// SlotFor returns the length and the alignment of the slot for a payload of KV bytes.
func SlotFor(payload int) (length, alignment int) {
	const cacheLine = 64
	if length = seal.ValueBytes(payload); length >= seal.LargeBytes {
		return length, seal.PageBytes
	}
	return length, cacheLine
}

// Gather copies parts into a slot of the length that [SlotFor] gives, and seals it.
func Gather(key sdk.Key, slot []byte, parts ...[]byte) { seal.Gather(key, slot, parts) }

// Scatter copies a loaded slot into parts, and reports whether those copies match
// the seal. To skip a part, pass the range of the slot that it stands for.
func Scatter(key sdk.Key, slot []byte, parts ...[]byte) bool {
	return seal.Scatter(key, slot, parts)
}

// Spoil erases the seal of whatever a slot holds. Call it before a load, so that a
// connector that reports success but writes nothing is caught.
func Spoil(slot []byte) { clear(slot[len(slot)-seal.Bytes:]) }

// offsetOf finds value in window.
func offsetOf(value, window []byte) (_ uint64, inside bool) {
	offset := uintptr(unsafe.Pointer(unsafe.SliceData(value))) - uintptr(unsafe.Pointer(unsafe.SliceData(window)))
	return uint64(offset), len(value) <= len(window) && offset <= uintptr(len(window)-len(value))
}
