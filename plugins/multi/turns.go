package multi

import (
	"cmp"
	"context"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/kvhost/kvhost/sdk/client"
)

// turns keeps the jobs that a child cannot start yet inside multi. There they do
// not count against the child's timeout or its speed, and can be dropped at once.
type turns struct {
	// stores is one smaller than jobs, so that a load never waits for stores alone.
	jobs, stores *semaphore.Weighted
}

func newTurns(declaredConcurrency int) *turns {
	jobs := int64(cmp.Or(declaredConcurrency, concurrency))
	return &turns{jobs: semaphore.NewWeighted(jobs), stores: semaphore.NewWeighted(max(jobs-1, 1))}
}

// take waits until the child has room for a load or a store.
func (t *turns) take(ctx context.Context, op client.Op, startBy time.Time) (release func(), err error) {
	if op == client.OpLoad {
		return func() { t.jobs.Release(1) }, acquire(ctx, t.jobs, 1, startBy)
	}
	if err := acquire(ctx, t.stores, 1, startBy); err != nil {
		return nil, err
	}
	if err := acquire(ctx, t.jobs, 1, startBy); err != nil {
		t.stores.Release(1)
		return nil, err
	}
	return func() {
		t.jobs.Release(1)
		t.stores.Release(1)
	}, nil
}

// acquire takes what is free at once, and otherwise waits for it until deadline.
func acquire(ctx context.Context, s *semaphore.Weighted, n int64, deadline time.Time) error {
	if s.TryAcquire(n) {
		return nil
	}
	wait, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	if s.Acquire(wait, n) != nil {
		return cmp.Or(ctx.Err(), errBehind)
	}
	return nil
}
