package transfer

import "time"

const (
	failuresBeforeRest = 8
	firstRest          = 250 * time.Millisecond
	longestRest        = 5 * time.Second
)

// breaker rests one kind of call after it has failed many times in a row. The
// calls after a rest are the probe: one more failure starts a longer rest.
type breaker struct {
	failures int
	rest     time.Duration
	until    time.Time
}

func (b *breaker) resting(now time.Time) bool { return now.Before(b.until) }

func (l *Ledger) record(b *breaker, worked bool) {
	if worked {
		*b = breaker{}
		return
	}
	if b.failures++; b.failures >= failuresBeforeRest && !b.resting(l.now) {
		b.rest = min(max(2*b.rest, firstRest), longestRest)
		b.until = l.now.Add(b.rest)
		l.Counts.Rests++
	}
}

// Resting reports whether any kind of call is being rested.
func (l *Ledger) Resting() bool {
	return l.lookups.breaker.resting(l.now) || l.loads.breaker.resting(l.now) || l.stores.breaker.resting(l.now)
}
