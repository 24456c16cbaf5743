package disk

import (
	"golang.org/x/sys/unix"

	"github.com/kvhost/kvhost/plugins/offloading/internal/vfs"
)

// directBytes is the least value for which a wait for the device costs less than
// a copy through the page cache.
const directBytes = 64 << 10

// writeDirect writes a value past the page cache, and reports whether it could.
func (t *Tier) writeDirect(file vfs.File, parts [][]byte, valueBytes int64) bool {
	return t.moveDirect(unix.Pwritev, file, parts, valueBytes) == valueBytes
}

// readDirect reads a whole file past the page cache, and reports whether it could.
func (t *Tier) readDirect(file vfs.File, value, trailer []byte) bool {
	// Go aligns an allocation of whole blocks, and the read ends with the file.
	blocks := make([]byte, footprint(t.trailerBytes()))
	n := t.moveDirect(unix.Preadv, file, [][]byte{value, blocks}, int64(len(value)))
	return n == int64(len(value)+copy(trailer, blocks))
}

// moveDirect tries once, and leaves the file as it was for an ordinary attempt. That
// one serves unaligned values and other file systems, and reports real errors.
func (t *Tier) moveDirect(move func(fd int, parts [][]byte, offset int64) (int, error), file vfs.File, parts [][]byte, valueBytes int64) int64 {
	if !t.direct || valueBytes < directBytes {
		return -1
	}
	if _, err := unix.FcntlInt(file.Fd(), unix.F_SETFL, unix.O_DIRECT); err != nil {
		return -1
	}
	n, _ := move(int(file.Fd()), parts, 0)
	_, _ = unix.FcntlInt(file.Fd(), unix.F_SETFL, 0)
	return int64(n)
}
