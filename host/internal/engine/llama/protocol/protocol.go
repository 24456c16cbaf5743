// Package protocol is what the host and kvhost-llama say to each other, by net/rpc
// on a socket that they share. KV does not cross it: both map the pools.
package protocol

import (
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/engine"
)

// Version changes with any message. The two programs must agree on it.
const Version = 3

// SocketFD is the descriptor on which kvhost-llama finds the socket.
const SocketFD = 3

// ChatterPrefix starts the lines of kvhost-llama's standard error that are not errors.
const ChatterPrefix = "info: "

// The calls. Load and Start come first, once each. Steps come one at a time.
const (
	CallLoad     = "Engine.Load"     // Load, Model
	CallStart    = "Engine.Start"    // Start, nothing
	CallStep     = "Engine.Step"     // Step, a sample for each work
	CallTokenize = "Engine.Tokenize" // Prompt, Encoded
)

// Load names the model, and how it is to run.
type Load struct {
	Version            int
	Path, KVType       string
	Threads, GPULayers int
	// ChatTemplate is Jinja that replaces the model's own, unless it is empty.
	ChatTemplate string
}

// Model describes a loaded model.
type Model struct {
	Name string
	// Identity changes with anything that makes its KV bytes incompatible, except
	// Start.RopeFactors.
	Identity       string
	TrainedContext int
	// ShortContext is the longest context for LongRoPE's short factors, or 0 without LongRoPE.
	ShortContext int
	// FullBytes and WindowBytes are per token. Each size is 0 if there are no such layers.
	FullBytes, WindowBytes, StateBytes int
	Window                             int
	Vocabulary                         []Piece
	Replies                            engine.ReplyFormat
}

// Piece is a token's text, and whether it ends a reply.
type Piece struct {
	Text string
	Ends bool
}

// Start sizes llama.cpp's own cache, and names the file of the pools.
type Start struct {
	Cells, Slots, BatchTokens int
	PoolsPath                 string
	// RopeFactors is empty without LongRoPE.
	RopeFactors RopeFactors
}

// RopeFactors names one of a LongRoPE model's two sets of position factors.
type RopeFactors string

// The short factors suit contexts up to Model.ShortContext, and the long ones all others.
const (
	ShortFactors RopeFactors = "short"
	LongFactors  RopeFactors = "long"
)

// Step frees sequences and then computes.
type Step struct {
	Freed []int
	Work  []Work
}

// Work computes Tokens, the first of which is at position From, in a sequence.
type Work struct {
	// Slot is llama.cpp's sequence id, as in llama-server. It has nothing to do with
	// the slots of the transfer window.
	Slot, From int
	Tokens     []kv.Token
	// Shared and Restore together fill an empty sequence up to From. A window may also
	// replace that of a sequence in use.
	Shared  []Share
	Restore Places
	// Save is where the KV that is complete after the step is to be written.
	Save Places
	// Sampling applies if Samples is set.
	Samples  bool
	Sampling engine.Sampling
}

// Share is the positions [From, To) whose full-attention KV another sequence holds.
type Share struct{ Slot, From, To int }

// Places says where in the pools some of a sequence's KV is.
type Places struct {
	Full, Window []Range
	// State is the offset of the recurrent state, or 0 for none.
	State int
}

// Range is the positions [From, To), whose KV lies token after token from Offset.
type Range struct{ From, To, Offset int }

// Prompt is a text or, if it has messages, a chat.
type Prompt struct {
	Text string
	Chat engine.Chat
	// Limit, unless it is 0, lets the tokenizer give up after that many tokens.
	Limit int
}

// Encoded has the tokens of a prompt, unless the tokenizer gave up.
type Encoded struct {
	Tokens  []kv.Token
	TooLong bool
}
