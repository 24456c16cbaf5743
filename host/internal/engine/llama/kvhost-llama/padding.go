//go:build llama

package main

import (
	"slices"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/engine/llama/protocol"
)

// On a CPU, llama.cpp attends a tile of tokens at a time, and a smaller batch token by
// token. A build without F16C, such as conda-forge's, then converts the whole cache in
// software for each token: at a depth of 2,000, 16 tokens take three times as long as 64.
const (
	tileTokens = 64
	// A tile costs about as much as converting the cache twice, and this many cells more.
	tileCells = 6000
)

// padded returns the works, with filler in a spare sequence if a whole tile is faster.
func padded(works []protocol.Work, spare int) []protocol.Work {
	tokens, saved := 0, 0
	for _, w := range works {
		tokens += len(w.Tokens)
		saved += (len(w.Tokens) - 2) * w.From
	}
	if tokens >= tileTokens || saved <= tileCells {
		return works
	}
	return append(slices.Clip(works), protocol.Work{Slot: spare, Tokens: make([]kv.Token, tileTokens-tokens)})
}
