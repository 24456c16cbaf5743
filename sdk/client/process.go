package client

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os/exec"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/internal/launch"
	"github.com/kvhost/kvhost/sdk/internal/pb"
	"github.com/kvhost/kvhost/sdk/internal/wire"
)

// Process is one start of a connector. Its methods are safe for concurrent use.
//
// Every call ends exactly once, and only when the connector can no longer touch
// its slots: because it replied, or because it and all that it started are gone.
// An attached plugin cannot be killed, so give each attachment a new window.
type Process struct {
	spec        sdk.Spec
	grace       time.Duration
	dir         string
	description Description
	opened      *pb.Opened
	plugin      *launch.Plugin
	stream      pb.Connector_SessionClient
	window      []byte
	logger      hclog.Logger
	notify      sdk.Notifier // nil unless notices were asked for and declared
	outbox      *wire.Outbox[*pb.Batch]
	done        chan struct{}
	violations  atomic.Int64
	worked      atomic.Bool

	mu       sync.Mutex
	lastID   uint64
	open     map[uint64]*part // nil once the process is gone
	cause    error
	stopping bool
	lockstep lockstep
	health   []sdk.Health
	// violationLoggedAt is when a breach of the contract was last logged.
	violationLoggedAt time.Time
}

var errStopped = errors.New("it was stopped")

// run reads replies until the stream ends, then reaps the process and fails the
// calls that it left open.
func (p *Process) run() {
	go func() {
		if p.outbox.Drain(p.transmit) == nil {
			_ = p.stream.CloseSend()
		}
	}()
	err := p.receive()
	p.outbox.Close()

	p.mu.Lock()
	stopping, killed := p.stopping, p.cause != nil
	p.mu.Unlock()
	switch {
	case stopping && errors.Is(err, io.EOF):
		p.plugin.Shutdown()
		err = errStopped
	case !killed:
		err = p.lost(err)
	}
	p.plugin.Kill()
	p.notify.Cleared("")

	p.mu.Lock()
	if p.cause == nil {
		p.cause = err
	}
	open := p.open
	p.open = nil
	p.mu.Unlock()
	close(p.done)
	for _, id := range slices.Sorted(maps.Keys(open)) {
		p.finish(open[id], nil, p.goneError())
	}
}

// lost explains a broken stream by how the process ended, if it did.
func (p *Process) lost(err error) error {
	const exitLag = 200 * time.Millisecond
	select {
	case <-p.plugin.Exited():
		return cmp.Or(p.plugin.ExitError(), errors.New("it exited"))
	case <-time.After(exitLag):
	}
	// On a busy machine it may be dead and not yet reaped; then it has a status.
	p.plugin.Kill()
	exit := p.plugin.ExitError()
	if status, ok := errors.AsType[*exec.ExitError](exit); ok && status.Exited() {
		return exit
	}
	return fmt.Errorf("its stream ended: %w", err)
}

func (p *Process) goneError() error {
	return &classError{sdk.ErrUnavailable, fmt.Sprintf("connector %q is gone: %v", p.spec.ID, p.Err())}
}

// Done is closed when the process and all that it started are gone.
func (p *Process) Done() <-chan struct{} { return p.done }

// Err says why the process is gone or going; nil while it runs.
func (p *Process) Err() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.cause
}

// PID returns the process id, or 0 for an attached plugin.
func (p *Process) PID() int { return p.plugin.PID() }

// Worked reports whether a load or a store has succeeded.
func (p *Process) Worked() bool { return p.worked.Load() }

// Violations returns how many replies broke the contract.
func (p *Process) Violations() int64 { return p.violations.Load() }

// Kill ends the process for the given cause. It does not wait for Done.
func (p *Process) Kill(cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.cause == nil {
		p.cause = cause
		go p.plugin.Kill()
	}
}

// Stop lets the connector end its calls and flush, and kills it if that takes
// longer than its stop_timeout. It returns nil if the connector closed cleanly.
func (p *Process) Stop() error {
	p.mu.Lock()
	p.stopping = true
	if !p.lockstep.busy {
		p.outbox.Close() // Otherwise the end of the last turn does.
	}
	p.mu.Unlock()
	overdue := time.AfterFunc(p.spec.StopTimeout, func() {
		p.Kill(fmt.Errorf("it was killed because it did not stop within its stop_timeout of %v", p.spec.StopTimeout))
	})
	defer overdue.Stop()
	<-p.done
	if err := p.Err(); !errors.Is(err, errStopped) {
		return fmt.Errorf("connector %q: %w", p.spec.ID, err)
	}
	return nil
}
