package transfer

import (
	"time"

	"github.com/kvhost/kvhost/host/internal/core/source"
)

// Replaced prepares a paused and idle tracker for another connector. What it has learnt
// of the old one's speed and failures says nothing about that.
func (t *Tracker) Replaced(lookupTimeout, jobTimeout time.Duration) {
	t.config.LookupTimeout = lookupTimeout
	t.config.JobTimeout = jobTimeout
	t.lookups.breaker.Succeed(t.now)
	t.loads.breaker.Succeed(t.now)
	t.stores.breaker.Succeed(t.now)
	t.lookups.Replaced()
	t.stores.speed = source.Source{}
	clear(t.loads.unreadable)
	clear(t.sources)
}
