package host

import "github.com/kvhost/kvhost/sdk/machine"

// machineMemory returns the bytes of RAM, or in a container its limit.
func machineMemory() int {
	bytes, _ := machine.TotalMemory()
	return int(bytes)
}
