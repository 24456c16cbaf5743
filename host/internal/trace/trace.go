// Package trace supplies the requests of a replay: from files in the formats that
// docs/reference/replay.md lists, or from a generated chat workload. It also records them.
package trace

import "time"

// mooncakeTokensPerID is how many tokens each hash id stands for in Mooncake's traces.
const mooncakeTokensPerID = 512

// Record is one request. A trace holds no text, only which prompts start alike.
type Record struct {
	// Line counts from 1.
	Line int
	// Timestamp is the arrival, from the trace's own origin. It may go back a little.
	Timestamp time.Duration
	// InputLength is at least 1; OutputLength may be 0.
	InputLength, OutputLength int
	// HashIDs name the prompt's successive runs of TokensPerID tokens. The last may
	// be partial. Records with several ids all have the same TokensPerID.
	HashIDs     []uint64
	TokensPerID int
}

// Source yields records in order.
type Source interface {
	// Next returns io.EOF after the last record.
	Next() (Record, error)
}

// Tokens makes up a prompt of InputLength tokens. Equal leading ids give equal
// prefixes, and different ids differ within their first two tokens. The ids must
// cover the prompt, as they do in every record from a Source. The slice has room
// for that many more tokens.
func (r Record) Tokens(room int) []uint32 {
	tokens := make([]uint32, r.InputLength, r.InputLength+room)
	for start := 0; start < len(tokens); start += r.TokensPerID {
		id := r.HashIDs[start/r.TokensPerID]
		run := tokens[start:min(start+r.TokensPerID, len(tokens))]
		// The id's two halves take turns, each moved on by an odd stride.
		const stride = 0x9e3779b1
		this, next := uint32(id), uint32(id>>32)
		for i := range run {
			run[i] = this
			this, next = next, this+stride
		}
	}
	return tokens
}
