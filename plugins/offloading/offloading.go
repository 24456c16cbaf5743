// Package offloading is the built-in connector that keeps chunks on this
// machine: in memory, on disk, or in memory with a disk behind it.
package offloading

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"

	"github.com/kvhost/kvhost/plugins/offloading/internal/memory"
	"github.com/kvhost/kvhost/sdk"
)

// Plugin returns the offloading connector.
func Plugin() sdk.Plugin {
	return sdk.NewPlugin("offloading", "Keeps chunks in this machine's memory and on its disk.", defaults, open)
}

type options struct {
	Memory         sdk.Size `json:"memory" doc:"size of the memory tier; 0 for disk only"`
	MemoryChunks   uint32   `json:"memory_chunks" doc:"size of the memory tier in chunks, instead of memory"`
	Eviction       string   `json:"eviction" oneof:"lru" doc:"how each tier chooses what to drop"`
	StoreThreshold uint16   `json:"store_threshold" doc:"how many requests must have had a chunk before it is kept"`
}

var defaults = options{Memory: 1 << 30, Eviction: "lru", StoreThreshold: 1}

// concurrency is how many loads and stores run at once.
const concurrency = 4

func open(_ context.Context, env sdk.Env, o options) (sdk.Connector, error) {
	if o.Memory == 0 && o.MemoryChunks == 0 {
		return nil, errors.New("memory: is 0 and there is no disk.path, so nothing could be kept; set one of them")
	}
	tier, err := openMemory(env, o, 0)
	if err != nil {
		return nil, err
	}
	return newMemoryOnly(tier, int(o.StoreThreshold)), nil
}

func openMemory(env sdk.Env, o options, backlogBytes int) (*memory.Tier, error) {
	largest := max(env.MaxValueBytes, 1)
	setting, asked := fmt.Sprintf("memory: %v", o.Memory), float64(o.Memory)
	if o.MemoryChunks > 0 {
		asked = float64(o.MemoryChunks) * float64(largest)
		setting = fmt.Sprintf("memory_chunks: %d chunks of up to %d bytes, or %s,", o.MemoryChunks, largest, roughly(asked))
		if o.Memory != defaults.Memory {
			env.Logger.Warn("memory is ignored, because memory_chunks is set", "memory", o.Memory.String())
		}
	}
	if available, limitedBy := memory.Available(os.DirFS("/")); asked > float64(available) {
		return nil, fmt.Errorf("%s is more than the %s available under %s; lower it, or add a disk tier",
			setting, roughly(float64(available)), limitedBy)
	}
	if asked < float64(largest) {
		return nil, fmt.Errorf("%s cannot hold one chunk of %d bytes; raise it, or lower cache.chunk_tokens", setting, largest)
	}
	tier, err := memory.New(memory.Config{
		Bytes: int(o.Memory), Chunks: int(o.MemoryChunks), MaxValueBytes: largest, Eviction: o.Eviction,
		// Twice what can be pinned, to allow for rounding. It is touched only if needed.
		SpareBytes: 2 * (backlogBytes + concurrency*(largest+os.Getpagesize())),
	})
	if err != nil {
		return nil, fmt.Errorf("%s could not be reserved: %w; lower it, or raise ulimit -v", setting, err)
	}
	return tier, nil
}

// roughly spells a number of bytes for a reader.
func roughly(bytes float64) string {
	units := []string{"B", "KiB", "MiB", "GiB", "TiB"}
	for ; bytes >= 1024 && len(units) > 1; bytes /= 1024 {
		units = units[1:]
	}
	return fmt.Sprint(math.Round(bytes*100)/100, units[0])
}
