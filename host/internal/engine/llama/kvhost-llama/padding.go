//go:build llama

package main

import (
	"slices"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/engine/llama/protocol"
)

// On a CPU, llama.cpp computes a tile of tokens at a time, and a smaller batch token by
// token. A build without F16C, such as conda-forge's, is far slower at that: it converts
// the whole cache in software for each token, and multiplies the weights without BLAS.
// At a depth of 300, 16 tokens take nearly twice as long as 64.
const (
	tileTokens = 64
	// A tile costs about as much as the weights of this many single tokens, and the attention of that many.
	tileWeights, tileAttention = 20, 2
	// Attending to one element of a cell takes about as long as multiplying this many weights.
	weightsPerElement = 32
)

// padding fills a small batch up to a tile, where that is faster.
type padding struct {
	// weightCells is what a token's pass through the weights costs, in cells attended to.
	weightCells int
}

// newPadding returns nil where filler would not pay, or would do harm: it moves a window's
// cells, a recurrent model computes it apart, and experts take their tokens one by one.
func newPadding(m *model, s *shape, load protocol.Load) *padding {
	if !convertsInSoftware() || load.KVType != "f16" || s.window != nil || s.stateBytes > 0 || m.hasExperts() {
		return nil
	}
	return &padding{weightCells: m.parameters() / (m.layers() * m.width() * weightsPerElement)}
}

// fill returns the works, with filler in a spare sequence if a whole tile is faster.
func (p *padding) fill(works []protocol.Work, spare int) []protocol.Work {
	tokens, singly, tiled := 0, 0, tileWeights*p.weightCells
	for _, w := range works {
		tokens += len(w.Tokens)
		singly += len(w.Tokens) * (p.weightCells + w.From)
		tiled += tileAttention * w.From
	}
	if tokens >= tileTokens || singly <= tiled {
		return works
	}
	return append(slices.Clip(works), protocol.Work{Slot: spare, Tokens: make([]kv.Token, tileTokens-tokens)})
}
