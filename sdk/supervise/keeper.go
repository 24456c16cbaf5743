// Package supervise starts processes that cannot outlive their parent, and keeps
// them running; [Backoff] and [Breaker] pace the retries of whatever fails. The
// host uses it for plugins; a connector can use it for its own helpers.
package supervise

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/internal/restart"
)

const (
	firstDelay = 10 * time.Millisecond
	lastDelay  = 5 * time.Second
	// steadyAge is how long a process must live for the back-off to start afresh.
	steadyAge = time.Second
)

// Process is one start of something that a [Keeper] keeps running. If it also
// has a method `Worked() bool`, one that did useful work is restarted without
// back-off however short its life.
type Process interface {
	// Done is closed when the process is gone.
	Done() <-chan struct{}
	// Err says why it is gone.
	Err() error
	// Stop ends it within a deadline of its own and waits for Done.
	Stop() error
}

// Keeper starts a process again, with back-off, whenever it ends.
type Keeper[P Process] struct {
	cancel   context.CancelFunc
	finished chan struct{}

	mu       sync.Mutex
	current  P
	done     <-chan struct{} // current's; nil before the first process
	started  chan struct{}   // closed when current is replaced
	restarts int
	// failure is why the latest start failed; nil once one has succeeded.
	failure error
	// lastError is the latest failed start or end of a process, and when that was.
	lastError   error
	lastErrorAt time.Time
}

// Keep takes over a running process. The context given to start ends with Stop.
func Keep[P Process](first P, start func(context.Context) (P, error), logger hclog.Logger) *Keeper[P] {
	k := &Keeper[P]{current: first, done: first.Done()}
	k.run(start, logger)
	return k
}

// Retry is [Keep] for a process whose first start failed. Until a start succeeds,
// which counts as a restart, the keeper's process is the zero P.
func Retry[P Process](start func(context.Context) (P, error), logger hclog.Logger) *Keeper[P] {
	k := &Keeper[P]{}
	k.run(start, logger)
	return k
}

// RetryAfter is [Retry] with the error of that first start, which is not logged again.
func RetryAfter[P Process](failure error, start func(context.Context) (P, error), logger hclog.Logger) *Keeper[P] {
	k := &Keeper[P]{}
	k.fail(failure)
	k.run(start, logger)
	return k
}

func (k *Keeper[P]) run(start func(context.Context) (P, error), logger hclog.Logger) {
	ctx, cancel := context.WithCancel(context.Background())
	k.cancel, k.finished, k.started = cancel, make(chan struct{}), make(chan struct{})
	go func() {
		defer close(k.finished)
		k.keep(ctx, start, logger)
	}()
}

func (k *Keeper[P]) keep(ctx context.Context, start func(context.Context) (P, error), logger hclog.Logger) {
	backoff := Backoff{First: firstDelay, Longest: lastDelay}
	var delay time.Duration
	for p := k.current; ; {
		if born := time.Now(); k.done != nil {
			select {
			case <-k.done:
			case <-ctx.Done():
				return
			}
			logger.Warn("process ended; restarting it", "cause", p.Err())
			k.ended(p.Err())
			if worker, ok := any(p).(interface{ Worked() bool }); time.Since(born) > steadyAge || ok && worker.Worked() {
				backoff.Reset()
				delay = 0
			}
		}
		for {
			select {
			case <-time.After(delay):
			case <-ctx.Done():
				return
			}
			delay = backoff.Next()
			var err error
			if p, err = start(restart.With(ctx, k.Restarts()+1)); err == nil {
				break
			} else if ctx.Err() == nil && k.fail(err) {
				logger.Warn("restart failed; trying again until it works", "error", err)
			}
		}
		logger.Warn("the process is running again")
		k.mu.Lock()
		k.failure = nil
		k.current, k.done = p, p.Done()
		k.restarts++
		close(k.started)
		k.started = make(chan struct{})
		k.mu.Unlock()
	}
}

// fail notes a failed start, and reports whether it is the first in a row or has another
// cause than the last. Numbers do not count, since ports and ids differ each time.
func (k *Keeper[P]) fail(err error) (isNews bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	cause := func(err error) string { return digits.ReplaceAllString(err.Error(), "") }
	isNews = k.failure == nil || cause(k.failure) != cause(err)
	k.failure = err
	k.lastError = err
	k.lastErrorAt = time.Now()
	return isNews
}

var digits = regexp.MustCompile(`\d+`)

func (k *Keeper[P]) ended(cause error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.lastError = fmt.Errorf("its process ended: %w", cmp.Or(cause, errors.New("it exited")))
	k.lastErrorAt = time.Now()
}

// Health adds what became of the processes to the health of their calls: it is down
// while none runs, and has the later of the two last errors.
func (k *Keeper[P]) Health(calls sdk.Health) sdk.Health {
	_, running := k.Current()
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.lastErrorAt.After(calls.LastErrorAt) || !running && k.lastError != nil {
		calls.LastError = k.lastError
		calls.LastErrorAt = k.lastErrorAt
	}
	calls.Down = calls.Down || !running
	if calls.Down && calls.LastError == nil {
		calls.LastError = errors.New("it is not running")
	}
	return calls
}

// Current returns the latest process, and whether it is still running.
func (k *Keeper[P]) Current() (P, bool) {
	p, running, _ := k.state()
	return p, running
}

// Await returns the running process, waiting for a restart if need be. It fails
// when ctx ends or the keeper is stopped.
func (k *Keeper[P]) Await(ctx context.Context) (P, error) {
	for {
		p, running, started := k.state()
		if running {
			return p, nil
		}
		select {
		case <-started:
		case <-k.finished:
			return p, context.Canceled
		case <-ctx.Done():
			return p, ctx.Err()
		}
	}
}

func (k *Keeper[P]) state() (p P, running bool, started <-chan struct{}) {
	k.mu.Lock()
	defer k.mu.Unlock()
	select {
	case <-k.done:
	default:
		running = k.done != nil
	}
	return k.current, running, k.started
}

// Restarts returns how many times a process has been started again.
func (k *Keeper[P]) Restarts() int {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.restarts
}

// Stop ends the restarts and stops the running process.
func (k *Keeper[P]) Stop() error {
	k.cancel()
	<-k.finished
	if p, running := k.Current(); running {
		return p.Stop()
	}
	return nil
}
