package host

import (
	"fmt"
	"sync/atomic"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/trace"
	"github.com/kvhost/kvhost/sdk"
)

// replay and bench are often given a server's configuration. Each works in a namespace of
// its own, which is enough on a disk or in a bucket. In Mooncake or Valkey all namespaces
// share one capacity, so there they need --destructive to store more than a trifle.

// replayNamespace returns where a replay keeps its chunks. It is the same for every run,
// so that a second one starts warm.
func replayNamespace(configured string) string { return configured + ".replay" }

const evictsOthers = "this store is shared, and to make room it may evict the chunks of running servers; if it may, add --destructive"

func refuseCommonStore(plugin *connector.Plugin) error {
	if plugin.MayEvictOthers() {
		return fmt.Errorf("connector %q: %s", plugin.Spec().ID, evictsOthers)
	}
	return nil
}

// mostHarmlessBytes has room for the generated workload, and is less than one real prompt's KV.
const mostHarmlessBytes sdk.Size = 32 << 20

// harmlessTrace ends a trace with an error before a request that could store too much.
type harmlessTrace struct {
	trace.Source
	layout       *kv.Layout
	storesOutput bool
	// limited is set once the connector has said that it may evict others' chunks.
	limited atomic.Bool
	seen    map[sdk.Key]bool
	bytes   sdk.Size
}

// harmless limits a trace, if the target turns out to need that.
func harmless(source trace.Source, cache config.Cache, layout *kv.Layout, target *connector.Target) trace.Source {
	h := &harmlessTrace{Source: source, layout: layout, storesOutput: !cache.OffloadPromptOnly, seen: map[sdk.Key]bool{}}
	target.Admit = func(plugin *connector.Plugin) error {
		h.limited.Store(plugin.MayEvictOthers() && plugin.Spec().Role.Stores())
		return nil
	}
	return h
}

func (h *harmlessTrace) Next() (trace.Record, error) {
	record, err := h.Source.Next()
	if err != nil || !h.limited.Load() {
		return record, err
	}
	prompt := h.layout.NewSequence(record.Tokens(0), kv.Scope{})
	// This counts every chunk that could be stored, the one with the prompt's tail too.
	for start := sdk.Tokens(0); start < prompt.Len(); start += h.layout.ChunkTokens {
		end := min(start+h.layout.ChunkTokens, prompt.Len())
		for i, group := range h.layout.Groups {
			if key := prompt.Key(i, end); !h.seen[key] {
				h.seen[key] = true
				first, last := h.layout.ChunkBlocks(i, end)
				h.bytes += sdk.Size(int(last-first) * group.BlockBytes)
			}
		}
	}
	if h.storesOutput {
		chunks := int(h.layout.WholeChunks(sdk.Tokens(record.OutputLength))) + 1
		h.bytes += sdk.Size(chunks * len(h.layout.Groups) * h.layout.LargestChunkBytes())
	}
	if h.bytes > mostHarmlessBytes {
		return record, inputError{fmt.Errorf("the replay would store more than %v: %s", mostHarmlessBytes, evictsOthers)}
	}
	return record, nil
}
