package purge

import (
	"context"
	"sync"
	"time"
)

const progressInterval = 5 * time.Second

// followProgress tells the user how a long erasure goes, until stop.
func (j *Job) followProgress(ctx context.Context, erased func(context.Context) int64) (stop func()) {
	if j.Progress == nil {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	var following sync.WaitGroup
	following.Go(func() {
		for {
			select {
			case <-time.After(progressInterval):
				if now := erased(ctx); ctx.Err() == nil {
					j.Progress(max(now, 0))
				}
			case <-ctx.Done():
				return
			}
		}
	})
	return func() {
		cancel()
		following.Wait()
	}
}
