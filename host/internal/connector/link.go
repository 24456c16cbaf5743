// Package connector does the talking for the ledger: it keeps the connector's process
// and window alive, carries out orders, and brings back events.
package connector

import (
	"context"
	"sync"
	"time"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk/client"
	"github.com/kvhost/kvhost/sdk/supervise"
)

// Link joins a ledger to a connector. Its methods belong to the goroutine that
// owns the ledger. Drive it with either Pump or Sync, not both.
type Link struct {
	// Observe, if set, hears from any goroutine how each call of Send's ended.
	Observe func(op client.Op, took time.Duration, reply client.Reply)

	target Target
	ledger *transfer.Ledger
	memory *kv.Memory
	keeper *supervise.Keeper[*Plugin]
	// current is the start that the ledger knows of; nil while it is down.
	current *Plugin
	// calls can cancel each call that has not ended.
	calls  map[transfer.ID]context.CancelFunc
	copies sync.WaitGroup
	// awaitedRestart is set once Sync has waited out the present outage.
	awaitedRestart bool
	violations     int64
	errorsLogged   int64

	mu     sync.Mutex
	events []func()
	wake   chan struct{}
}

// Open starts the connector and keeps it running until Close.
func Open(ctx context.Context, target Target, transfers *transfer.Ledger, memory *kv.Memory) (*Link, error) {
	l := &Link{
		target: target, ledger: transfers, memory: memory,
		calls: map[transfer.ID]context.CancelFunc{}, wake: make(chan struct{}, 1),
	}
	first, err := l.start(ctx)
	if err != nil {
		return nil, err
	}
	l.keeper = supervise.Keep(first, l.start, target.Env.Logger.Named(target.Spec.ID))
	l.deliver()
	return l, nil
}

func (l *Link) start(ctx context.Context) (*Plugin, error) {
	p, err := l.target.Start(ctx)
	if err != nil {
		return nil, err
	}
	l.Do(func() {
		l.drop()
		l.current, l.awaitedRestart = p, false
		l.ledger.Up()
	})
	go func() {
		<-p.Done()
		l.doFrom(p, l.drop)
	}()
	return p, nil
}

// drop forgets a start whose process is gone, and unmaps its window.
func (l *Link) drop() {
	if l.current == nil {
		return
	}
	l.copies.Wait()
	l.ledger.Down()
	for id := range l.calls {
		l.forget(id)
	}
	l.violations += l.current.Violations()
	_ = l.current.window.Close()
	l.current = nil
}

func (l *Link) forget(id transfer.ID) {
	l.calls[id]()
	delete(l.calls, id)
}

// Do queues an event for the owner's goroutine, and ends a Wait. Any goroutine may call it.
func (l *Link) Do(event func()) {
	l.mu.Lock()
	l.events = append(l.events, event)
	l.mu.Unlock()
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// doFrom queues an event that counts only while its start is the current one.
func (l *Link) doFrom(p *Plugin, event func()) {
	l.Do(func() {
		if l.current == p {
			event()
		}
	})
}

// deliver hands the ledger what has happened and only then the time, so that a
// reply that waited for us is never taken for a late one.
func (l *Link) deliver() {
	now := time.Now()
	l.mu.Lock()
	events := l.events
	l.events = nil
	l.mu.Unlock()
	for _, event := range events {
		event()
	}
	l.ledger.Tick(now)
}

// Plugin returns the connector's running process, or nil while it is down.
func (l *Link) Plugin() *Plugin { return l.current }

// Await returns the connector's process, waiting for a restart if need be. Any
// goroutine may call it, and make calls that need no slots.
func (l *Link) Await(ctx context.Context) (*Plugin, error) { return l.keeper.Await(ctx) }

// Events receives when there may be something to Pump.
func (l *Link) Events() <-chan struct{} { return l.wake }

// Restarts returns how many times the connector has been started again.
func (l *Link) Restarts() int { return l.keeper.Restarts() }

// Violations returns how many replies broke the contract.
func (l *Link) Violations() int64 {
	if l.current == nil {
		return l.violations
	}
	return l.violations + l.current.Violations()
}

// Close stops the connector, giving it its stop_timeout to flush.
func (l *Link) Close() error {
	err := l.keeper.Stop()
	l.deliver()
	l.drop()
	return err
}

// Wait blocks until there may be an event for the ledger, or its next deadline.
func (l *Link) Wait(ctx context.Context) {
	var due <-chan time.Time
	if deadline, ok := l.ledger.NextDeadline(); ok {
		// Never at once: Settle leaves a pending lookup overdue while other calls run.
		due = time.After(max(time.Until(deadline), time.Millisecond))
	}
	select {
	case <-l.wake:
	case <-due:
	case <-ctx.Done():
	}
}
