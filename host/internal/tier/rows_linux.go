package tier

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// mapRows maps the segments back to back.
// It closes their descriptors, so that no connector inherits a way to the rows.
func mapRows(hello Hello) ([]byte, error) {
	if hello.RowBytes <= 0 || hello.RowBytes%os.Getpagesize() != 0 {
		return nil, fmt.Errorf("a row of %d bytes is not a whole number of pages", hello.RowBytes)
	}
	size := 0
	for _, segment := range hello.Segments {
		size += segment.Bytes
	}
	pool, err := unix.Mmap(-1, 0, size, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return nil, fmt.Errorf("reserving room for the rows: %w", err)
	}
	rest := pool
	for _, segment := range hello.Segments {
		_, err := unix.MmapPtr(segment.FD, segment.Offset, unsafe.Pointer(unsafe.SliceData(rest)), uintptr(segment.Bytes),
			unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_FIXED)
		if err = errors.Join(err, unix.Close(segment.FD)); err != nil {
			return nil, fmt.Errorf("mapping the rows: %w", err)
		}
		rest = rest[segment.Bytes:]
	}
	go prefault(pool)
	return pool, nil
}

// prefault spares the first load into each row a fault for every page. It goes in
// pieces, because the heap cannot grow while one is mapped.
func prefault(rows []byte) {
	for piece := range slices.Chunk(rows, 16<<20) {
		if unix.Madvise(piece, unix.MADV_POPULATE_READ) != nil {
			return // Before Linux 5.14.
		}
	}
}
