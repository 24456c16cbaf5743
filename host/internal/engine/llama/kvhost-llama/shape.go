//go:build llama

package main

import (
	"errors"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/engine/llama/protocol"
	"github.com/kvhost/kvhost/host/internal/engine/llama/stream"
)

// headerBytes is a magic number and a sequence's id, which start whatever is saved.
// The full-attention cache follows, and then a window's cache or a recurrent state.
const headerBytes = 8

// shape is what a model caches, as seen in llama.cpp's own bytes.
type shape struct {
	header []byte
	// full and window are nil if there is no such cache.
	full, window *stream.Format
	windowTokens int
	stateBytes   int
	// vacant is the window or the state of an empty sequence, with its header.
	vacant []byte
	// sample is all that was saved of the probe's tokens.
	sample []byte
}

// probe computes a few tokens in a small context, and looks at what they leave.
func probe(m *model, load protocol.Load) (*shape, error) {
	const tokens = 2
	if m.partlyRecurrent() && m.window() > 0 {
		return nil, errors.New("a model with both sliding windows and recurrent state is not supported")
	}
	c, err := newContext(m, load, tokens, 1, tokens)
	if err != nil {
		return nil, err
	}
	defer c.free()
	vacant := c.save(nil, 0, windowOrState)
	// Not the first tokens: the embedding of padding may be all zeros, and so would its KV.
	middle := kv.Token(m.vocabularySize() / 2)
	if _, err := c.decode([]protocol.Work{{Tokens: []kv.Token{middle, middle + 1}, Samples: true}}); err != nil {
		return nil, err
	}
	whole, second := c.save(nil, 0, everything), c.save(nil, 0, windowOrState)
	if len(whole) <= headerBytes || len(second) < headerBytes || len(second) > len(whole) {
		return nil, errors.New("llama.cpp cannot save its cache")
	}
	s, first := &shape{header: whole[:headerBytes], vacant: vacant, sample: whole}, whole[headerBytes:len(whole)-len(second)+headerBytes]
	switch {
	case m.onlyRecurrent():
		s.stateBytes = len(second)
		return s, nil
	case m.partlyRecurrent():
		s.stateBytes = len(second)
	case len(first) > 0 && len(second) > headerBytes:
		s.windowTokens = m.window()
		if s.window, err = stream.Learn(second[headerBytes:], tokens); err != nil {
			return nil, err
		}
	default:
		first, s.vacant = whole[headerBytes:], s.header
	}
	s.full, err = stream.Learn(first, tokens)
	return s, err
}

func (s *shape) describe(m *protocol.Model) {
	if m.StateBytes = s.stateBytes; s.full != nil {
		m.FullBytes = s.full.TokenBytes
	}
	if s.window != nil {
		m.WindowBytes, m.Window = s.window.TokenBytes, s.windowTokens
	}
}
