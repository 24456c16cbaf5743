package enginecore

import (
	"maps"
	"time"

	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/host/internal/core/scheduler"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/host/internal/engine"
	"github.com/kvhost/kvhost/sdk"
)

// Status is the loop's state as of its latest step.
type Status struct {
	Requests                  scheduler.Counts
	Waiting, Holding, Running int
	HeldBlocks                sdk.Blocks
	// Usage is the held fraction of the fullest pool.
	Usage  float64
	Engine engine.Status

	// Transfers has its bytes summed up here, instead of by group.
	Transfers                transfer.Counts
	StoredBytes, LoadedBytes int64
	// Plugin is nil while the connector is down, or if there is none.
	Plugin               *connector.Plugin
	Resting              bool
	Restarts, Violations int64

	// Stalled is how long there has been work that did not advance.
	Stalled  time.Duration
	advanced time.Time
}

// Status never waits for the loop, so it also describes one that is stuck.
func (l *Loop) Status() Status {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := l.status
	s.Engine = l.options.Engine.Status()
	if !s.advanced.IsZero() {
		s.Stalled = max(time.Since(s.advanced), 0)
	}
	return s
}

func (l *Loop) publish() {
	s := Status{
		Requests: l.scheduler.Counts, HeldBlocks: l.pools.Held(),
		Transfers: l.ledger.Counts, Resting: l.ledger.Resting(), advanced: l.advanced,
	}
	s.Waiting, s.Holding, s.Running = l.scheduler.Queues()
	for group, p := range l.pools {
		s.Usage = max(s.Usage, float64(p.Held())/float64(p.Held()+p.Free()))
		s.StoredBytes += s.Transfers.StoredBytes[group]
		s.LoadedBytes += s.Transfers.LoadedBytes[group]
	}
	s.Transfers.StoredBytes, s.Transfers.LoadedBytes = nil, nil
	if l.link != nil {
		s.Plugin, s.Restarts, s.Violations = l.link.Plugin(), int64(l.link.Restarts()), l.link.Violations()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	// The map is copied only when a load has changed it.
	if s.Transfers.LoadedBytesBySource = l.status.Transfers.LoadedBytesBySource; s.LoadedBytes != l.status.LoadedBytes {
		s.Transfers.LoadedBytesBySource = maps.Clone(l.ledger.Counts.LoadedBytesBySource)
	}
	l.status = s
}
