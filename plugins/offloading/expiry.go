package offloading

import (
	"context"
	"sync"
	"time"
)

// sweepPeriod is how long an expired chunk may stay. It is not served meanwhile.
func sweepPeriod(ttl time.Duration) time.Duration {
	return min(max(ttl/10, 100*time.Millisecond), time.Minute)
}

// longestVisit is longer than a command such as `kvhost check` keeps a connector open.
const longestVisit = 2 * time.Minute

// startSweeps drops expired chunks even if no call ever comes, until stop is called.
//
// It begins with the first request, or after longestVisit. So a command that only opens
// the directory, perhaps with another ttl, takes nothing from the hosts that use it.
func (c *connector) startSweeps() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var sweepers sync.WaitGroup
	// Each tier has its own, so that a hung disk keeps nothing in memory.
	repeat := func(sweep func()) {
		sweepers.Go(func() {
			select {
			case <-c.inUse:
			case <-time.After(longestVisit):
			case <-ctx.Done():
			}
			for ticks := time.Tick(sweepPeriod(c.ttl)); ctx.Err() == nil; {
				sweep()
				select {
				case <-ticks:
				case <-ctx.Done():
				}
			}
		})
	}
	if c.ttl > 0 && c.memory != nil {
		repeat(c.memory.Expire)
	}
	if c.ttl > 0 && c.disk != nil {
		repeat(func() { c.disk.Expire(ctx) })
	}
	return func() {
		cancel()
		sweepers.Wait()
	}
}
