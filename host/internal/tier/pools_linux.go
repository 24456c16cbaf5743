package tier

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// poolFile is the range of a file that holds one of the engine's pools.
type poolFile struct {
	Path   string `json:"path"`
	Offset int64  `json:"offset"`
	Bytes  int    `json:"bytes"`
}

// mapPool keeps no descriptor, so that no connector inherits a way to the pool.
func mapPool(pool poolFile) ([]byte, error) {
	file, err := os.OpenFile(pool.Path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	memory, err := unix.Mmap(int(file.Fd()), pool.Offset, pool.Bytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", pool.Path, err)
	}
	go prefault(memory)
	return memory, nil
}
