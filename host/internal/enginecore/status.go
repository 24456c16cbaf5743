package enginecore

import (
	"time"

	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/host/internal/core/scheduler"
	"github.com/kvhost/kvhost/host/internal/engine"
	"github.com/kvhost/kvhost/sdk"
)

// Status is the core's state as of its latest step.
type Status struct {
	Requests                  scheduler.Counts
	Waiting, Holding, Running int
	HeldBlocks                sdk.Blocks
	// Usage is the held fraction of the fullest pool.
	Usage  float64
	Engine engine.Status
	// StepTime and PrefillRate are those of [speed.Engine]; 0 until they are measured.
	StepTime    time.Duration
	PrefillRate float64

	// Stalled is how long there has been work that did not advance.
	Stalled  time.Duration
	advanced time.Time
}

// Status never waits for the core, so it also describes one that is stuck.
func (c *Core) Status() Status {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.status
	s.Engine = c.options.Engine.Status()
	if !s.advanced.IsZero() {
		s.Stalled = max(time.Since(s.advanced), 0)
	}
	return s
}

// Connector is [connector.Session.Snapshot].
func (c *Core) Connector(wait time.Duration) connector.Snapshot { return c.session.Snapshot(wait) }

// Session returns the one that the core pumps, for the methods that any goroutine may call.
func (c *Core) Session() *connector.Session { return c.session }

func (c *Core) publish() {
	c.options.Events.announce()
	c.session.Publish()
	s := Status{Requests: c.scheduler.Counts, HeldBlocks: c.cache.Held(), Usage: c.cache.Usage(), advanced: c.advanced}
	s.Waiting, s.Holding, s.Running = c.scheduler.Queues()
	if c.speed != nil {
		s.StepTime = c.speed.Step()
		s.PrefillRate = c.speed.PrefillRate()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.status = s
}
