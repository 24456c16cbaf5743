package mooncake

import (
	"path/filepath"

	"github.com/kvhost/kvhost/sdk/machine"
)

func thisMachine() hardware {
	devices, _ := filepath.Glob("/dev/infiniband/uverbs*")
	memory, limitedBy := machine.TotalMemory()
	return hardware{memory: memory, memoryLimitedBy: limitedBy, hasRDMA: len(devices) > 0}
}
