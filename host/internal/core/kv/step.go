package kv

import "github.com/kvhost/kvhost/sdk"

// Step is what the scheduler asks of an engine. It is valid until the next one.
type Step struct {
	// Retired and Discarded come first: their blocks may be written again in
	// this very step, by the engine or by a load.
	Retired []Work
	// Discarded lists, for each group, the freed blocks that no cache keeps.
	Discarded [][]Block
	Work      []Work
}

// Work is one request's share of a step: compute the KV of the tokens [From, To).
// A retired request has left the batch with the first To tokens computed.
type Work struct {
	Sequence *Sequence
	Tables   []Table
	From, To sdk.Tokens
	// Snapshot is set if the recurrent state at To will be read from its block.
	Snapshot bool
	// MustRepeat asks for the same rounding as if the sequence had resumed at From.
	MustRepeat bool
}

// Samples reports whether the work reaches the last token, and so yields the next.
func (w *Work) Samples() bool { return w.To == w.Sequence.Len() }
