package supervise

import "time"

// Breaker is a circuit breaker: it keeps calls away from something that keeps
// failing them. It opens after Threshold failures in a row. When its time is up it
// is half open: a success closes it, and one more failure opens it for longer.
//
// It is handed the time and reads no clock, so a simulation can use it. It is not
// safe for concurrent use.
//
// Each outcome comes with the time at which its call began. A call that began
// before the breaker last opened says nothing new, and is ignored. A caller that
// does not keep that time can pass the present.
type Breaker struct {
	// Threshold is how many consecutive failures open the breaker.
	Threshold int
	// Backoff says how long it stays open each time.
	Backoff Backoff
	// CostFactor, if set, keeps it open for at least this many times as long as
	// the failed call took, up to Backoff.Longest. With 4, calls that time out
	// take up at most a fifth of the time.
	CostFactor int

	failures   int
	openedAt   time.Time
	openUntil  time.Time // zero while it is closed
	probeUntil time.Time
	probeWait  Backoff // between probes that get no answer
}

// IsOpen reports whether calls should be kept away now.
func (b *Breaker) IsOpen(now time.Time) bool { return now.Before(b.OpenUntil()) }

// OpenUntil returns when IsOpen stops being true, unless another outcome is recorded.
func (b *Breaker) OpenUntil() time.Time {
	if b.probeUntil.After(b.openUntil) {
		return b.probeUntil
	}
	return b.openUntil
}

// Allow reports whether a call may start now; ask it for each call, just before sending.
// A half-open breaker lets one call through, the probe, and is open again until that ends.
// In case no outcome is ever recorded, further probes follow at growing intervals.
func (b *Breaker) Allow(now time.Time) bool {
	if b.IsOpen(now) {
		return false
	}
	if !b.openUntil.IsZero() {
		b.probeUntil = now.Add(b.probeWait.Next())
	}
	return true
}

// Succeed records a success, and reports whether that closed the breaker.
func (b *Breaker) Succeed(began time.Time) (closed bool) {
	if began.Before(b.openedAt) {
		return false
	}
	closed = !b.openUntil.IsZero()
	b.failures = 0
	b.openUntil = time.Time{}
	b.probeUntil = time.Time{}
	b.Backoff.Reset()
	return closed
}

// Fail records a failure, and returns for how long that opened the breaker, or 0.
func (b *Breaker) Fail(began, now time.Time) time.Duration { return b.fail(began, now, 1) }

// Trip is Fail for a failure so costly that it opens the breaker by itself.
func (b *Breaker) Trip(began, now time.Time) time.Duration { return b.fail(began, now, b.Threshold) }

func (b *Breaker) fail(began, now time.Time, failures int) time.Duration {
	if began.Before(b.openedAt) || began.Before(b.openUntil) {
		return 0
	}
	b.failures += failures
	if b.failures < b.Threshold {
		return 0
	}
	wait := b.Backoff.nextAtLeast(time.Duration(b.CostFactor) * now.Sub(began))
	b.openedAt = now
	b.openUntil = now.Add(wait)
	b.probeUntil = time.Time{}
	b.probeWait = Backoff{First: wait, Longest: b.Backoff.Longest}
	return wait
}
