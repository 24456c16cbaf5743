package tier

import (
	"time"

	"github.com/kvhost/kvhost/host/internal/core/race"
	"github.com/kvhost/kvhost/sdk"
)

// An engine answers a prefiller's request before its stores have ended, so the decoder may
// ask before the chunks are there. It asks again until it has them all, for as long as our
// own prefiller would have held its answer back, and then takes what there is.

// handOff is a request's part in moving a prompt from a prefiller to a decoder.
type handOff struct {
	Prefills bool `json:"prefills"`
	Decodes  bool `json:"decodes"`
	// Seconds is how long the prefiller took. A decoder may never compute enough to be measured.
	Seconds float64 `json:"seconds"`
	// Peer is the HOST:PORT that the request named, if any.
	Peer string `json:"peer"`

	// storing counts a prefiller's open stores, and lost is set once a chunk was not stored.
	storing int
	lost    bool
	// reached is where the last of its stores ends.
	reached sdk.Tokens
	// finished is set once no more stores will come.
	finished bool
}

// handOffCounts are by outcome.
type handOffCounts struct {
	// A prefiller's prompt was Stored whole, or Lost.
	Stored int64 `json:"handoffs_stored"`
	Lost   int64 `json:"handoffs_lost"`
	// A decoder Loaded every whole chunk, or Recomputed some.
	Loaded     int64 `json:"handoffs_loaded"`
	Recomputed int64 `json:"handoffs_recomputed"`
}

// A decoder asks again after this share of its wait so far, so that a long one costs few calls.
const (
	askAgainShare = 8
	leastAskAgain = 2 * time.Millisecond
)

// handOffGrace is a decoder's further credit: one timeout for the stores, and one for its load.
func (t *Tier) handOffGrace(v *visit) time.Duration {
	if !v.handOff.Decodes {
		return 0
	}
	computing := duration(min(v.handOff.Seconds, t.tracker.JobTimeout().Seconds()))
	if t.speed.Measured() {
		computing = t.speed.Time(0, v.prompt)
	}
	return 2 * race.HandOffTimeout(computing, t.tracker.LookupTimeout(), t.tracker.JobTimeout())
}

// wholeChunks returns the end of the last chunk that a prompt's hit can have.
func (t *Tier) wholeChunks(v *visit) sdk.Tokens {
	return max(v.prompt-1, 0) / t.layout.chunkTokens * t.layout.chunkTokens
}

// awaitsHandOff reports whether a decoder's lookup goes on, and asks again if that is due.
func (t *Tier) awaitsHandOff(l *lookup, longest sdk.Tokens) bool {
	wanted := min(t.wholeChunks(l.visit), l.places[len(l.places)-1].end)
	if !l.visit.handOff.Decodes || max(longest, l.from) >= wanted || !t.tracker.CanLoad() {
		return false
	}
	now := t.tracker.Now()
	if l.askAgain.IsZero() {
		l.askAgain = now.Add(max(now.Sub(l.started)/askAgainShare, leastAskAgain))
	} else if !now.Before(l.askAgain) {
		t.ask(l, 0)
	}
	return true
}

// countDecoder follows a request's first step, which starts after a hit of so many tokens.
func (t *Tier) countDecoder(v *visit, hit sdk.Tokens) {
	switch {
	case !v.handOff.Decodes:
	case hit >= t.wholeChunks(v):
		t.handOffs.Loaded++
	default:
		t.handOffs.Recomputed++
	}
	v.handOff.Decodes = false
}

// countPrefiller counts a hand-off once its request and its stores have all ended.
func (t *Tier) countPrefiller(v *visit) {
	switch h := v.handOff; {
	case !h.Prefills || !h.finished || h.storing > 0:
	case h.lost || h.reached < t.wholeChunks(v) || !t.isShared():
		t.handOffs.Lost++
	default:
		t.handOffs.Stored++
	}
}

// isShared reports whether another host could load what this one stores.
func (t *Tier) isShared() bool {
	traits := t.traits()
	return t.spec.Role.Stores() && (traits.Shared || traits.PeerAddress != "")
}
