package multi

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/kvhost/kvhost/sdk"
)

// Store sends the chunks to every child, and ends when the last is done with the slots.
//
// Until then the store also takes up one of the calls that the host keeps open. A
// slow child could take up all of those, and all the slots, and so cost a fast child
// its stores. So each child has a backlog of limited size. A store waits for room in
// it, unless another child has already kept the chunks and this one has fallen
// behind; then this one goes without.
func (m *multi) Store(ctx context.Context, chunks []sdk.Chunk) ([]sdk.Outcome, error) {
	began := time.Now()
	startBy := began.Add(m.jobBudget / 2)
	kept, setKept := context.WithCancel(ctx)
	defer setKept()
	shared, setShared := context.WithCancel(ctx)
	defer setShared()
	defer m.unfinished.forget(chunks)
	defer m.lacking.forget(chunks)
	answers := make([][]sdk.Result, len(m.children))
	errs := each(m.children, func(i int, c *child) error {
		write := func(ctx context.Context) error {
			leave, err := c.backlog.enter(ctx, kept, valueBytes(chunks), startBy)
			if err != nil {
				return c.named(err)
			}
			defer leave()
			answers[i], err = c.store(ctx, chunks, startBy)
			// What a producer keeps, this host will never hit.
			if err == nil && c.role == sdk.Both && !slices.ContainsFunc(answers[i], notStored) {
				if setKept(); c.isShared() {
					setShared()
				}
			}
			return err
		}
		switch {
		case !c.stores:
			return nil
		case c.isPrivate():
			return c.skipped(m.unlessOutrun(ctx, shared, began, c, write), chunks)
		}
		return c.skipped(write(ctx), chunks)
	})
	// Stored would promise the chunks to other hosts too (C28).
	for i, c := range m.children {
		if ctx.Err() != nil && c.stores && c.isShared() && (errs[i] != nil || slices.ContainsFunc(answers[i], notStored)) {
			return nil, ctx.Err()
		}
	}
	// An error has one class, so it cannot tell of a full child beside a failing one.
	mixed := slices.ContainsFunc(errs, sdk.IsRefusal) && slices.ContainsFunc(errs, isOutage)
	if err := m.unanimous(errs); err != nil && !mixed {
		return nil, err
	}
	outcomes := make([]sdk.Outcome, len(chunks))
	for i, chunk := range chunks {
		outcomes[i] = joinStores(answers, errs, i)
		if failed := slices.IndexFunc(errs, isFailure); outcomes[i] == sdk.Failed && failed >= 0 {
			sdk.FailChunk(ctx, chunk.Key, errs[failed])
		}
	}
	return outcomes, nil
}

func isOutage(err error) bool { return !sdk.IsRefusal(err) }

// joinStores returns the outcome of one chunk. It has failed only if no child that got
// it is in order; otherwise the host's circuit breaker would shut out that child too.
func joinStores(answers [][]sdk.Result, errs []error, chunk int) sdk.Outcome {
	some := func(outcome sdk.Outcome) bool {
		return slices.ContainsFunc(answers, func(results []sdk.Result) bool {
			return results != nil && results[chunk].Outcome == outcome
		})
	}
	switch {
	case some(sdk.Stored):
		return sdk.Stored
	case some(sdk.Declined) || slices.ContainsFunc(errs, sdk.IsRefusal):
		return sdk.Declined
	case some(sdk.Failed) || slices.ContainsFunc(errs, isFailure):
		return sdk.Failed
	}
	return sdk.Declined
}

func notStored(result sdk.Result) bool { return result.Outcome != sdk.Stored }

const (
	// The backlogs of all children but any one hold at most this many stores, and a
	// quarter of the transfer window. The rest is left for that one, and for loads.
	backlogStores      = concurrency / 2
	backlogWindowShare = 4
)

// backlog limits the stores that are running at one child, or queued for it.
type backlog struct {
	// room counts bytes. A store takes at least smallest of them, which limits the
	// number of stores too, and at most all, so that any store fits an empty backlog.
	room           *semaphore.Weighted
	size, smallest int64
	// The child has fallen behind if its oldest store is older than tolerance, or if
	// its measured lag says that it will be.
	tolerance time.Duration
	speed     *speed

	mu      sync.Mutex
	entered []time.Time
}

// newBacklog returns the backlog of one of several children that store.
func newBacklog(windowBytes, storingChildren int, tolerance time.Duration, speed *speed) *backlog {
	others := max(storingChildren-1, 1)
	size := int64(max(windowBytes/backlogWindowShare/others, 1))
	return &backlog{
		room:      semaphore.NewWeighted(size),
		size:      size,
		smallest:  size*int64(others)/backlogStores + 1,
		tolerance: tolerance,
		speed:     speed,
	}
}

// enter waits for room until startBy or, once kept has ended, until the child has
// fallen behind. A nil backlog has no limit.
func (b *backlog) enter(ctx, kept context.Context, bytes int, startBy time.Time) (leave func(), err error) {
	if b == nil {
		return func() {}, nil
	}
	weight := min(max(int64(bytes), b.smallest), b.size)
	if !b.room.TryAcquire(weight) {
		wait, giveUp := context.WithCancel(ctx)
		defer giveUp()
		stop := context.AfterFunc(kept, func() {
			b.awaitBehind(wait)
			giveUp()
		})
		defer stop()
		if acquire(wait, b.room, weight, startBy) != nil {
			return nil, cmp.Or(ctx.Err(), errBehind)
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	b.entered = append(b.entered, now)
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		i := slices.IndexFunc(b.entered, now.Equal)
		b.entered = slices.Delete(b.entered, i, i+1)
		b.room.Release(weight)
	}, nil
}

// awaitBehind returns when the child has fallen behind, or ctx ends.
func (b *backlog) awaitBehind(ctx context.Context) {
	if b.speed.lag(time.Now()) > b.tolerance {
		return
	}
	for age := b.oldestAge(); age < b.tolerance; age = b.oldestAge() {
		select {
		case <-time.After(b.tolerance - age):
		case <-ctx.Done():
			return
		}
	}
}

func (b *backlog) oldestAge() time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.entered) == 0 {
		return 0
	}
	return time.Since(b.entered[0])
}
