package multi

import (
	"sync"
	"time"
)

const (
	// maxStrikes is how many failures in a row start a rest.
	maxStrikes = 3
	// A rest lasts wasteFactor times as long as the call that failed, and at least
	// twice as long as the rest before it, within these bounds.
	wasteFactor  = 4
	shortestRest = 100 * time.Millisecond
	longestRest  = 30 * time.Second
)

// breaker keeps calls away from a child that keeps failing them. After each rest
// it lets one call through as a probe.
type breaker struct {
	mu      sync.Mutex
	strikes int
	rest    time.Duration // 0 while the child is trusted
	since   time.Time     // calls that began earlier are old news
	until   time.Time
}

func (b *breaker) resting(now time.Time) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return now.Before(b.until)
}

func (b *breaker) admit(now time.Time) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if now.Before(b.until) {
		return false
	}
	if b.rest > 0 {
		b.until = now.Add(b.rest)
	}
	return true
}

// succeed reports whether the call ended a rest.
func (b *breaker) succeed(began time.Time) (recovered bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if began.Before(b.since) {
		return false
	}
	recovered = b.rest > 0
	b.strikes, b.rest, b.until = 0, 0, time.Time{}
	return recovered
}

// fail returns the length of the rest that the call started, if any.
func (b *breaker) fail(began, now time.Time, strikes int) time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	if began.Before(b.since) {
		return 0
	}
	if b.strikes += strikes; b.strikes < maxStrikes {
		return 0
	}
	b.rest = min(max(shortestRest, wasteFactor*now.Sub(began), 2*b.rest), longestRest)
	b.since, b.until = now, now.Add(b.rest)
	return b.rest
}
