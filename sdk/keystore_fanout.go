package sdk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
)

// fanOut bounds the requests of one kind that are in flight.
//
// Each call waits for one permit at a time, so calls take turns and a short one
// does not wait for a long one to finish. A request keeps its permit until it
// returns, even if its call has gone.
type fanOut struct {
	permits chan struct{}
	// lastStart is when a request last got a permit.
	lastStart atomic.Pointer[time.Time]
}

// hungAfter is how long requests may hold every permit. Their calls have ended, so
// the host cannot see that they hang, and only a new process gets the permits back.
const hungAfter = time.Minute

func newFanOut(parallel int) *fanOut {
	f := &fanOut{permits: make(chan struct{}, max(parallel, 1))}
	f.lastStart.Store(new(time.Now()))
	return f
}

// run makes a request for each of n keys, and returns their outcomes. Keys that
// have no answer when ctx ends get the outcome unanswered.
func (f *fanOut) run(ctx context.Context, n int, unanswered Outcome, request func(i int) (Outcome, error)) ([]Outcome, error) {
	outcomes := slices.Repeat([]Outcome{unanswered}, n)
	succeeded, err := f.gather(ctx, outcomes, request)
	if errors.Is(err, ErrFatal) || succeeded == 0 && err != nil {
		return nil, err
	}
	if err != nil && ctx.Err() == nil {
		hclog.Default().Debug("some keys of a call failed", "error", err)
	}
	return outcomes, nil
}

// all makes a request for each of n keys, all of which must succeed.
func (f *fanOut) all(ctx context.Context, n int, request func(i int) error) error {
	_, err := f.gather(ctx, make([]Outcome, n), func(i int) (Outcome, error) { return Failed, request(i) })
	return err
}

type answer struct {
	index   int
	outcome Outcome
	err     error
}

// gather fills in outcomes, and returns the first error.
func (f *fanOut) gather(ctx context.Context, outcomes []Outcome, request func(i int) (Outcome, error)) (succeeded int, err error) {
	// With room for all, a request that outlives the call does not block.
	answers := make(chan answer, len(outcomes))
	var started, failed int
	for {
		permits := f.permits
		// After a whole round of failures, the store is down.
		if started == len(outcomes) || failed >= cap(f.permits) {
			if succeeded+failed == started {
				return succeeded, err
			}
			permits = nil
		}
		if ctx.Err() != nil {
			return succeeded, cmp.Or(f.checkHung(), err, fmt.Errorf("the store had not answered: %w", ctx.Err()))
		}
		select {
		case permits <- struct{}{}:
			f.lastStart.Store(new(time.Now()))
			go f.ask(started, request, answers)
			started++
		case a := <-answers:
			outcomes[a.index] = a.outcome
			switch {
			case errors.Is(a.err, ErrFatal):
				return succeeded, a.err
			case a.err != nil:
				err = cmp.Or(err, a.err)
				failed++
			default:
				succeeded++
			}
		case <-ctx.Done():
		}
	}
}

func (f *fanOut) ask(i int, request func(i int) (Outcome, error), answers chan<- answer) {
	a := answer{index: i}
	defer func() {
		if cause := recover(); cause != nil {
			a.err = fmt.Errorf("%w: panic: %v\n%s", ErrFatal, cause, debug.Stack())
		}
		answers <- a
		<-f.permits
	}()
	a.outcome, a.err = request(i)
}

func (f *fanOut) checkHung() error {
	if len(f.permits) < cap(f.permits) || time.Since(*f.lastStart.Load()) < hungAfter {
		return nil
	}
	return fmt.Errorf("%w: all %d requests to the store have hung for %v", ErrFatal, cap(f.permits), hungAfter)
}
