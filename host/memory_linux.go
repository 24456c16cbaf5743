package host

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/machine"
)

// machineMemory returns the bytes of RAM, or in a container its limit.
func machineMemory() int {
	bytes, _ := machine.TotalMemory()
	return int(bytes)
}

const smallerPools = "cache.blocks, or the sizes in model.groups"

// checkDataLimit refuses pools that would leave the process too little of its `ulimit -d`.
// Go cannot report that it has run out: it dumps its stacks.
func checkDataLimit(layout *kv.Layout) error {
	const heapRoom = 128 << 20
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_DATA, &limit) != nil {
		return nil
	}
	if rest := dataInUse() + heapRoom; uint64(layout.PoolBytes()+rest) > limit.Cur {
		return fmt.Errorf("cache.blocks: the pools would take %d MiB and the rest of kvhost %d MiB, but ulimit -d is %d MiB; raise that, or lower %s",
			layout.PoolBytes()>>20, rest>>20, limit.Cur>>20, smallerPools)
	}
	return nil
}

// dataInUse returns the bytes that count against `ulimit -d`; 0 if they are not known.
func dataInUse() int {
	status, _ := os.ReadFile("/proc/self/status")
	_, after, _ := strings.Cut(string(status), "VmData:")
	number, _, _ := strings.Cut(strings.TrimSpace(after), " ")
	kib, _ := strconv.Atoi(number)
	return kib << 10
}

// mapPools allocates the synthetic engine's pools outside Go's heap. Inside it, the
// collector would let garbage grow to their size before it ran.
func mapPools(layout *kv.Layout) (_ *kv.Memory, unmap func(), _ error) {
	region, err := unix.Mmap(-1, 0, layout.PoolBytes(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, nil, inputError{fmt.Errorf("cache.blocks: pools of %v could not be allocated: %w; raise ulimit -v, or lower %s",
			sdk.Size(layout.PoolBytes()), err, smallerPools)}
	}
	return layout.MemoryOver(region), func() { _ = unix.Munmap(region) }, nil
}
