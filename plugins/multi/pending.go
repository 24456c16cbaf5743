package multi

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/kvhost/kvhost/sdk"
)

var errStuck = errors.New("a key was still pending at its lookup_timeout")

func isPending(result sdk.Result) bool { return result.Outcome == sdk.Pending }

func isDecided(result sdk.Result) bool { return !isPending(result) }

// pendingWatch holds a child that answers Pending to its lookup timeout. It
// follows one key at a time, which is enough to notice a child that never decides.
type pendingWatch struct {
	mu    sync.Mutex
	key   sdk.Key
	since time.Time // zero if no key is followed
}

func (w *pendingWatch) stuck(chunks []sdk.Chunk, results []sdk.Result, now time.Time, timeout time.Duration) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	// Past twice the timeout, the host has given up on the key.
	if age := now.Sub(w.since); age < 2*timeout {
		i := slices.IndexFunc(chunks, func(chunk sdk.Chunk) bool { return chunk.Key == w.key })
		if i < 0 {
			return false
		}
		if isPending(results[i]) {
			if age < timeout {
				return false
			}
			w.since = time.Time{}
			return true
		}
	}
	w.since = time.Time{}
	if i := slices.IndexFunc(results, isPending); i >= 0 {
		w.key = chunks[i].Key
		w.since = now
	}
	return false
}
