package llama

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/engine/llama/protocol"
	"github.com/kvhost/kvhost/sdk"
)

const (
	// mostSeqs is llama.cpp's limit, less a sequence that copies pass through.
	mostSeqs           = 255
	defaultSeqs        = 8
	defaultBatchTokens = 512
	// By default the pools hold this many whole contexts, within this part of the
	// machine's memory. llama.cpp's own cells take as much again.
	defaultContexts = 4
	memoryDivisor   = 8
)

// Configure returns c with the model's cache groups, and the defaults that depend on it.
func (e *Engine) Configure(c config.Config, machineMemory int) (config.Config, error) {
	m := &e.model
	groups := groupsOf(m, c.Cache)
	if !c.LeftToModel("model.groups") && !slices.Equal(c.Model.Groups, groups) {
		e.logger.Warn("model.groups has no effect, since the model in model.path decides them")
	}
	c.Model.Groups = groups
	derive(c, "model.name", &c.Model.Name, cmp.Or(m.Name, strings.TrimSuffix(filepath.Base(c.Model.Path), ".gguf")))
	derive(c, "scheduler.max_num_seqs", &c.Scheduler.MaxNumSeqs, defaultSeqs)
	derive(c, "scheduler.max_num_batched_tokens", &c.Scheduler.MaxNumBatchedTokens, max(defaultBatchTokens, c.Cache.ChunkTokens))
	derive(c, "scheduler.max_model_len", &c.Scheduler.MaxModelLen, sdk.Tokens(m.TrainedContext))
	derive(c, "cache.blocks", &c.Cache.Blocks, affordableBlocks(c, machineMemory/memoryDivisor))
	derive(c, "scheduler.max_model_len", &c.Scheduler.MaxModelLen, min(c.Scheduler.MaxModelLen, sdk.Tokens(c.Cache.Blocks)*c.Cache.BlockTokens))
	e.ropeFactors = ropeFactorsFor(m, c.Scheduler.MaxModelLen)

	var problems []error
	if c.Scheduler.MaxNumSeqs > mostSeqs {
		problems = append(problems, fmt.Errorf("scheduler.max_num_seqs: llama.cpp runs at most %d; lower it", mostSeqs))
	}
	if int(c.Scheduler.MaxModelLen) > m.TrainedContext {
		problems = append(problems, fmt.Errorf("scheduler.max_model_len: the model's context is %d tokens; lower it", m.TrainedContext))
	}
	// Its first tokens would be overwritten before the block was whole.
	if m.Window > 0 && int(c.Cache.BlockTokens) > m.Window {
		problems = append(problems, fmt.Errorf("cache.block_tokens: the model's sliding window is %d tokens; use no more", m.Window))
	}
	return c, errors.Join(problems...)
}

// Identity is to be part of every key. It is known after Configure.
func (e *Engine) Identity() string {
	if e.ropeFactors == "" {
		return e.model.Identity
	}
	return fmt.Sprintf("%s, %s RoPE factors", e.model.Identity, e.ropeFactors)
}

// ropeFactorsFor chooses as llama-server does for its context size.
func ropeFactorsFor(m *protocol.Model, maxModelLen sdk.Tokens) protocol.RopeFactors {
	switch {
	case m.ShortContext == 0:
		return ""
	case int(maxModelLen) <= m.ShortContext:
		return protocol.ShortFactors
	}
	return protocol.LongFactors
}

func derive[T any](c config.Config, key string, setting *T, value T) {
	if c.LeftToModel(key) {
		*setting = value
	}
}

func groupsOf(m *protocol.Model, cache config.Cache) (groups []config.Group) {
	// llama.cpp spends a full-attention cell on each token even if all layers have a
	// window, so then too there is a group to count them.
	if m.FullBytes+m.WindowBytes > 0 {
		groups = append(groups, config.Group{Kind: sdk.Full, BlockTokens: cache.BlockTokens, BytesPerToken: max(m.FullBytes, 1)})
	}
	if m.WindowBytes > 0 {
		groups = append(groups, config.Group{Kind: sdk.SlidingWindow, BlockTokens: cache.BlockTokens, BytesPerToken: m.WindowBytes, Window: sdk.Tokens(m.Window)})
	}
	if m.StateBytes > 0 {
		groups = append(groups, config.Group{Kind: sdk.Recurrent, BlockTokens: cache.ChunkTokens, StateBytes: m.StateBytes})
	}
	return groups
}

func affordableBlocks(c config.Config, budget int) sdk.Blocks {
	chunks := (defaultContexts*c.Scheduler.MaxModelLen + c.Cache.ChunkTokens - 1) / c.Cache.ChunkTokens
	least := min(chunks, defaultContexts)
	for ; ; chunks = max(chunks/2, least) {
		c.Cache.Blocks = sdk.Blocks(chunks * c.Cache.ChunkTokens / c.Cache.BlockTokens)
		if chunks == least || kv.NewLayout(c).PoolBytes() <= budget {
			return c.Cache.Blocks
		}
	}
}
