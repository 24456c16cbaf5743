package disk

import (
	"context"
	"sync/atomic"
	"time"
)

// The most calls that one piece of work keeps open at once.
const (
	mostMetadataCalls = 32
	// MostTransfers is for reads and writes of values.
	MostTransfers = 16
)

// Spread calls do for 0 to n-1, lowest first, until ctx ends, and waits for those calls.
//
// A metadata call takes microseconds on a local disk, where more threads only cost time,
// and milliseconds across a network, where only more threads help. So it starts with
// first workers, and adds more, up to most, for as long as calls are slow.
func Spread(ctx context.Context, n, first, most int, do func(i int)) {
	var taken atomic.Int64
	work := func() {
		for ctx.Err() == nil {
			i := int(taken.Add(1)) - 1
			if i >= n {
				return
			}
			do(i)
		}
	}
	most = min(most, n)
	if most <= 1 {
		work()
		return
	}
	ended := make(chan struct{}, most)
	workers := 0
	growTo := func(wanted int) {
		for ; workers < min(wanted, most); workers++ {
			go func() {
				work()
				ended <- struct{}{}
			}()
		}
	}
	growTo(first)
	const growth = 4
	ticks := time.NewTicker(time.Millisecond)
	defer ticks.Stop()
	for finished, before := 0, 0; finished < workers; {
		select {
		case <-ended:
			finished++
		case <-ticks.C:
			now := int(taken.Load())
			if now >= n || workers == most {
				ticks.Stop()
			} else if now-before <= 2*workers {
				growTo(growth * workers)
			}
			before = now
		}
	}
}
