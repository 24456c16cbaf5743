package supervise

import "time"

// Backoff gives the waits between retries: First, and then twice as long each
// time, up to Longest. It reads no clock and adds no jitter, so a simulation can
// use it. It is not safe for concurrent use.
type Backoff struct {
	First, Longest time.Duration

	last time.Duration
}

// Next returns how long to wait before the next try.
func (b *Backoff) Next() time.Duration { return b.nextAtLeast(0) }

func (b *Backoff) nextAtLeast(floor time.Duration) time.Duration {
	b.last = min(max(b.First, 2*b.last, floor), b.Longest)
	return b.last
}

// Reset makes the next wait First again.
func (b *Backoff) Reset() { b.last = 0 }
