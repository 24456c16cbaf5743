package shm

import (
	"os"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	hugePageBytes = 2 << 20
	// mostCollapseTime bounds the wait for a kernel that must first compact its memory.
	mostCollapseTime = time.Second
)

// UseHugePages backs the file with huge pages, which direct I/O and copies move sooner. All of
// it costs memory from then on. It does what it can: it needs Linux 6.1, but no setting.
func (f *File) UseHugePages() {
	start := time.Now()
	for page := range slices.Chunk(f.Bytes, hugePageBytes) {
		// The kernel leaves alone a range that is empty.
		if unix.Madvise(page[:1], unix.MADV_POPULATE_WRITE) != nil || unix.Madvise(page, unix.MADV_COLLAPSE) != nil ||
			time.Since(start) > mostCollapseTime {
			return
		}
	}
}

// mapAligned maps a file at a multiple of a huge page, where alone it can be mapped with them.
// It returns the reservation to unmap, and the file's bytes within it.
func mapAligned(file *os.File, size int) (reserved, bytes []byte, err error) {
	reserved, err = unix.Mmap(-1, 0, size+hugePageBytes, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return nil, nil, err
	}
	skipped := -uintptr(unsafe.Pointer(unsafe.SliceData(reserved))) % hugePageBytes
	bytes = reserved[skipped:][:size:size]
	_, err = unix.MmapPtr(int(file.Fd()), 0, unsafe.Pointer(unsafe.SliceData(bytes)), uintptr(size),
		unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_FIXED)
	if err != nil {
		_ = unix.Munmap(reserved)
		return nil, nil, err
	}
	return reserved, bytes, nil
}
