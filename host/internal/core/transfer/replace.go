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
	t.lookups.latency = 0
	t.lookups.sliceKeys = leastSliceKeys
	t.lookups.lastSource = ""
	t.stores.speed = source{}
	clear(t.sources)
}
