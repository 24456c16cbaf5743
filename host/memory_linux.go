package host

import (
	"math"

	"golang.org/x/sys/unix"
)

// machineMemory returns the bytes of RAM, or no limit if that cannot be told.
func machineMemory() int {
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) != nil {
		return math.MaxInt
	}
	return int(info.Totalram) * int(info.Unit)
}
