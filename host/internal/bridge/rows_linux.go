package bridge

import (
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// mapRows maps the segments back to back, after an inaccessible row for kv.NoBlock.
// It closes their descriptors, so that no connector inherits a way to the rows.
func mapRows(hello Hello) (pool []byte, unmap func() error, err error) {
	if hello.RowBytes <= 0 || hello.RowBytes%os.Getpagesize() != 0 {
		return nil, nil, fmt.Errorf("a row of %d bytes is not a whole number of pages", hello.RowBytes)
	}
	size := hello.RowBytes
	for _, segment := range hello.Segments {
		size += segment.Bytes
	}
	if pool, err = unix.Mmap(-1, 0, size, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE); err != nil {
		return nil, nil, fmt.Errorf("reserving room for the rows: %w", err)
	}
	rest := pool[hello.RowBytes:]
	for _, segment := range hello.Segments {
		_, err := unix.MmapPtr(segment.FD, 0, unsafe.Pointer(unsafe.SliceData(rest)), uintptr(segment.Bytes),
			unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_FIXED)
		if err = errors.Join(err, unix.Close(segment.FD)); err != nil {
			return nil, nil, errors.Join(fmt.Errorf("mapping the rows: %w", err), unix.Munmap(pool))
		}
		rest = rest[segment.Bytes:]
	}
	return pool, func() error { return unix.Munmap(pool) }, nil
}
