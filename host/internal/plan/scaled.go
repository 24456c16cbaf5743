package plan

import (
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

const offloading = "offloading"

// scaledConfig is the configuration scaled down to a workload's grain, with values of
// a few bytes that keep their true proportions.
type scaledConfig struct {
	config config.Config
	// scale is how many true bytes one byte of a value stands for.
	scale float64
	// chunkBytes is the true size of every value, or 0 if they differ.
	chunkBytes int64
	// fullBlockBytes is the true size of one grain of full attention.
	fullBlockBytes int64
	// bytesPerToken is 0 for a hybrid model. resumeBytes is a chunk of each of its other groups.
	bytesPerToken, resumeBytes int64
	// everything is enough true bytes for all that the trace can store.
	everything int64
}

func newScaledConfig(c config.Config, layout *kv.Layout, w *workload) scaledConfig {
	shrink := func(n sdk.Tokens) sdk.Tokens { return roundUp(n, w.grain) / w.grain * w.block }
	m := scaledConfig{fullBlockBytes: fullBytesPerToken(layout) * int64(w.grain), everything: mostStored(c, layout, w), scale: valueScale(layout)}
	if len(layout.Groups) == 1 && layout.Groups[0].Kind == sdk.Full {
		m.chunkBytes = chunkBytes(layout, 0)
		// Values are as short as can be: a byte a token, and a seal.
		value, _ := client.SlotFor(int(shrink(layout.ChunkTokens)))
		m.scale = float64(m.chunkBytes) / float64(value)
	}
	m.bytesPerToken = bytesPerToken(layout)
	m.resumeBytes = leastSize(layout) - fullBytesPerToken(layout)*int64(layout.ChunkTokens)

	var longest sdk.Tokens
	for _, r := range w.records {
		longest = max(longest, sdk.Tokens(r.InputLength+r.OutputLength))
	}
	c.Scheduler.MaxModelLen, c.Scheduler.MaxNumBatchedTokens = longest, shrink(c.Scheduler.MaxNumBatchedTokens)
	c.Cache.Blocks = sdk.Blocks(max(shrink(localTokens(c)), roundUp(longest, w.block)) / w.block)
	c.Cache.BlockTokens, c.Cache.ChunkTokens = w.block, shrink(c.Cache.ChunkTokens)
	if c.Cache.Retention > 0 {
		c.Cache.Retention = sdk.Retention(shrink(sdk.Tokens(c.Cache.Retention)))
	}
	c.Replay.TokenMicros *= float64(w.grain) / float64(w.block)
	// Hits count what the cache had, however slow the link to it.
	c.Scheduler.LoadPolicy = config.LoadAlways
	c.Replay.LoadTokenMicros = 0
	c.Replay.LinkLatencyMicros = 0

	c.Model.Groups = slices.Clone(c.Model.Groups)
	seal, _ := client.SlotFor(0)
	for i := range c.Model.Groups {
		g, payload := &c.Model.Groups[i], max(int(float64(chunkBytes(layout, i))/m.scale)-seal, 1)
		stored := c.Cache.ChunkTokens
		switch g.Kind {
		case sdk.Recurrent:
			g.BlockTokens, g.StateBytes = c.Cache.ChunkTokens, payload
			continue
		case sdk.SlidingWindow:
			g.Window = shrink(g.Window-1) + 1
			stored = min(stored, g.Window-1)
		}
		g.BlockTokens, g.BytesPerToken = w.block, max(payload/int(stored), 1)
		if m.chunkBytes > 0 {
			g.BytesPerToken = 1
		}
	}
	c.Connector = planConnector(c.Connector)
	m.config = c
	return m
}

// valueScale makes the smallest group's values just long enough that seals and
// rounding hardly change the proportions, unless the largest would then be slow to move.
func valueScale(layout *kv.Layout) float64 {
	const smallest, largest = 512, 32 << 10
	least := int64(math.MaxInt64)
	for i := range layout.Groups {
		least = min(least, chunkBytes(layout, i))
	}
	return max(float64(least)/smallest, float64(layout.LargestChunkBytes())/largest)
}

// planConnector is offloading's memory tier alone, whatever is configured: a plan
// must leave real stores as they are. Options that the sweep does not set are kept.
func planConnector(configured config.Connector) config.Connector {
	// Replays share the machine, and one that missed a deadline would miss hits.
	const timeout = 5 * time.Minute
	spec := sdk.Spec{
		Name: offloading, LookupTimeout: timeout, JobTimeout: timeout, StartTimeout: timeout,
		Env: map[string]string{"GOMAXPROCS": "1", "GOGC": "400"}, Options: map[string]any{},
	}
	for key, value := range configured.Options {
		swept := slices.Contains([]string{"memory", "memory_chunks", "disk", "eviction"}, strings.ToLower(key))
		if configured.Name == offloading && !swept {
			spec.Options[key] = value
		}
	}
	return config.Connector{Spec: client.WithDefaults(spec), Dir: configured.Dir}
}

// at returns the configuration of one replay.
func (m scaledConfig) at(p point) config.Config {
	c := m.config
	if p.bytes == 0 {
		c.Connector.Name = config.None
		return c
	}
	c.Connector.Options = maps.Clone(c.Connector.Options)
	c.Connector.Options["eviction"] = p.policy
	if m.chunkBytes > 0 {
		c.Connector.Options["memory_chunks"] = p.bytes / m.chunkBytes
	} else {
		c.Connector.Options["memory"] = int64(float64(p.bytes) / m.scale)
	}
	return c
}

// blocksHeld returns how many blocks of full attention the local pool and a cache
// could hold between them. Other groups count as free, which only raises the bound.
func (m scaledConfig) blocksHeld(bytes int64) int {
	if m.fullBlockBytes == 0 {
		return unbounded
	}
	return int(m.config.Cache.Blocks) + int(bytes/m.fullBlockBytes)
}

// mostStored returns enough bytes for every chunk that the trace can store.
func mostStored(c config.Config, layout *kv.Layout, w *workload) (bytes int64) {
	tokens, requests, chunk := w.distinctTokens, int64(len(w.records)), int64(layout.ChunkTokens)
	ends := int64(2) // where a repeat and where the next turn resume
	var replyChunks int64
	if !c.Cache.OffloadPromptOnly {
		tokens += w.outputTokens + requests*int64(w.grain)
		ends++
		replyChunks = w.outputTokens/chunk + requests
	}
	for i, g := range layout.Groups {
		chunks := max(tokens/chunk, 1)
		if g.Kind != sdk.Full && layout.Retention != sdk.RetainDense {
			// A request keeps its own ends, and that of the prefix that it shares.
			positions := (ends + 1) * requests
			if layout.Retention > 0 {
				positions += tokens/int64(layout.Retention) + requests
			}
			chunks = min(chunks, positions*(int64(g.Window)/chunk+1)+replyChunks)
		}
		if layout.KeepsTails {
			chunks += ends * requests
		}
		bytes += chunks * chunkBytes(layout, i)
	}
	return bytes
}

func chunkBytes(layout *kv.Layout, group int) int64 {
	first, end := layout.ChunkBlocks(group, layout.ChunkTokens)
	return int64(end-first) * int64(layout.Groups[group].BlockBytes)
}

func fullBytesPerToken(layout *kv.Layout) (bytes int64) {
	for _, g := range layout.Groups {
		if g.Kind == sdk.Full {
			bytes += int64(g.BytesPerToken)
		}
	}
	return bytes
}

func localTokens(c config.Config) sdk.Tokens { return sdk.Tokens(c.Cache.Blocks) * c.Cache.BlockTokens }
