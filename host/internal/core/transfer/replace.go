package transfer

import "time"

// Replaced prepares a paused and idle tracker for another connector. What it has learnt
// of the old one's speed and failures says nothing about that.
func (t *Tracker) Replaced(lookupTimeout, jobTimeout time.Duration) {
	t.config.LookupTimeout = lookupTimeout
	t.config.JobTimeout = jobTimeout
	t.lookups.breaker.Succeed(t.now)
	t.loads.breaker.Succeed(t.now)
	t.stores.breaker.Succeed(t.now)
	clear(t.sources)
}

// JobTimeout returns how long a load or a store may take.
func (t *Tracker) JobTimeout() time.Duration { return t.config.JobTimeout }

// LookupTimeout returns how long a lookup may take.
func (t *Tracker) LookupTimeout() time.Duration { return t.config.LookupTimeout }
