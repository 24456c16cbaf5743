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

// startSweeps drops expired chunks even if no call ever comes, until stop is called.
func (c *connector) startSweeps(ttl time.Duration) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var sweepers sync.WaitGroup
	// Each tier has its own, so that a hung disk keeps nothing in memory.
	repeat := func(sweep func()) {
		sweepers.Go(func() {
			for ticks := time.Tick(sweepPeriod(ttl)); ; {
				select {
				case <-ticks:
					sweep()
				case <-ctx.Done():
					return
				}
			}
		})
	}
	if ttl > 0 && c.memory != nil {
		repeat(c.memory.Expire)
	}
	if ttl > 0 && c.disk != nil {
		repeat(func() { c.disk.Expire(ctx) })
	}
	return func() {
		cancel()
		sweepers.Wait()
	}
}
