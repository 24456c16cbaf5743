// Package lookup keeps the keys that requests have asked the connector about, and who waits
// for each. Requests share a key until it is answered.
//
// Keys go to the connector in slices, the heads of all prompts first, and each slice has the
// lookup timeout to itself. Slices grow while they are answered quickly. So a store that is
// slow for each key still answers a long prompt, and one that hangs part of the way leaves
// a prefix.
package lookup

import "github.com/kvhost/kvhost/sdk"

// Lookup is one request's interest in a list of keys. A nil Lookup has no answers.
type Lookup struct {
	chunks []sdk.Chunk
	// answers are sdk.Hit, sdk.Miss, or neither while there is none.
	answers    []sdk.Result
	unanswered int
	// givenUp is set once no more of its keys will be sent.
	givenUp   bool
	withdrawn bool
}

// Done reports whether every key has an answer, or has been given up on.
func (l *Lookup) Done() bool { return l == nil || l.unanswered == 0 || l.givenUp }

// Answered returns how many keys have an answer. Late ones count, even after Done.
func (l *Lookup) Answered() int {
	if l == nil {
		return 0
	}
	return len(l.chunks) - l.unanswered
}

// Hit reports whether the connector said that it has the i-th key.
func (l *Lookup) Hit(i int) bool { return l.answer(i).Outcome == sdk.Hit }

// Miss reports whether it said that it lacks the key. Without an answer, a key is neither.
func (l *Lookup) Miss(i int) bool { return l.answer(i).Outcome == sdk.Miss }

// Source returns where the connector said that a hit is; empty if it did not say.
func (l *Lookup) Source(i int) string { return l.answer(i).Source }

func (l *Lookup) answer(i int) sdk.Result {
	if l == nil || i >= len(l.answers) {
		return sdk.Result{}
	}
	return l.answers[i]
}

// Forget turns the hits on keys that could not be loaded after all into misses.
func (l *Lookup) Forget(keys map[sdk.Key]bool) {
	if l == nil {
		return
	}
	for i, chunk := range l.chunks {
		if keys[chunk.Key] && l.Hit(i) {
			l.answers[i] = sdk.Result{Outcome: sdk.Miss}
		}
	}
}

// Chunks returns the keys that it asked for.
func (l *Lookup) Chunks() []sdk.Chunk { return l.chunks }
