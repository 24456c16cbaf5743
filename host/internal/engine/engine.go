// Package engine says what a server needs from a model. The scheduler decides what
// is computed and into which blocks; an engine only computes.
package engine

import (
	"context"
	"errors"

	"github.com/kvhost/kvhost/host/internal/core/kv"
)

// Engine computes steps, one at a time. When Run returns, the KV that it computed
// is in the step's blocks, where a store may copy it from.
type Engine interface {
	// Release lets go of the step's retired sequences, before their blocks are reused.
	Release(step *kv.Step)
	// Run returns a sample for each work, chosen as sampling says at the same index.
	// Only those of works that sample are read. After an error the engine holds no
	// sequence any more, and has written only to the step's own blocks.
	Run(ctx context.Context, step *kv.Step, sampling []Sampling) ([]Sample, error)
	// Status never waits. Any goroutine may call it.
	Status() Status
}

// Status is an engine's account of itself.
type Status struct {
	// WrongBlocks counts the blocks found to hold wrong KV; 0 if it cannot tell.
	WrongBlocks int64
	// PID is that of its own process, while it has one.
	PID      int
	Restarts int64
	// Down is set while its restarts fail.
	Down bool
}

// Why a request gets no answer from an engine.
var (
	ErrDown    = errors.New("the engine has died and could not be restarted yet")
	ErrFailed  = errors.New("the engine keeps dying on this request")
	ErrTooLong = errors.New("the prompt is too long")
	ErrNoTools = errors.New("the model's chat template does not write calls between <tool_call> and </tool_call>, as those of Qwen and Hermes do; use such a model, or vLLM")
)

// Tokenizer turns text into a model's tokens and back. Any goroutine may use it.
type Tokenizer interface {
	Describe() Description
	Encode(text string) ([]kv.Token, error)
	// EncodeChat applies the chat template, up to where the assistant's reply starts.
	EncodeChat(chat Chat) ([]kv.Token, error)
	// Piece returns a token's bytes, which may be part of a character, and whether
	// it ends a reply. It is called between steps, so it must not wait.
	Piece(token kv.Token) (text string, ends bool)
}

// Description is what clients are told about an engine, and held to.
type Description struct {
	Name string
	// Vocabulary is one more than the highest token.
	Vocabulary kv.Token
	// Temperature is for requests that give none.
	Temperature float64
	// Rounds is set if its results depend, in their last bits, on how tokens are batched.
	Rounds bool
	// Replies is how the model writes them in a chat.
	Replies ReplyFormat
}
