package mooncake

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/supervise"
)

const (
	dialTimeout = 2 * time.Second
	// openTimeout is how long Open waits for a store that neither answers nor refuses.
	openTimeout = 10 * time.Second
	firstRetry  = 100 * time.Millisecond
	lastRetry   = 2 * time.Second
)

var errConnecting = errors.New("still connecting")

// connection keeps a sidecar connected to the store. Mooncake takes seconds to fail a
// call to a dead master, so after the first such failure calls fail at once,
// until a probe in the background succeeds.
type connection struct {
	settings settings
	logger   hclog.Logger
	sidecars *supervise.Keeper[*sidecar]
	lost     chan struct{} // wakes maintain
	stop     context.CancelFunc
	stopped  chan struct{}

	role          sdk.Role
	maxValueBytes int
	triedLongest  bool // Only maintain uses it.

	mu     sync.Mutex
	up     *sidecar // nil during an outage
	outage error
	// problem and tooLong are what the probes with a small and a long value found wrong.
	// Calls go on meanwhile: one full or dead holder does not make the others useless.
	problem, tooLong error
	lastError        error
	lastErrorAt      time.Time
}

// openConnection fails if the sidecar cannot run. A store that is down only gets a warning.
func openConnection(ctx context.Context, launch launcher, s settings) (*connection, error) {
	first, err := launch.start(ctx)
	if err != nil {
		return nil, err
	}
	logger := launch.env.Logger.With("master", s.Master)
	c := &connection{
		settings: s, logger: logger, sidecars: supervise.Keep(first, launch.start, logger.Named("sidecar")),
		lost: make(chan struct{}, 1), stopped: make(chan struct{}),
		role: launch.env.Role, maxValueBytes: launch.env.MaxValueBytes,
	}
	c.set(nil, errConnecting)
	ctx, c.stop = context.WithCancel(ctx)
	tried := make(chan struct{})
	go func() {
		defer close(c.stopped)
		c.maintain(ctx, sync.OnceFunc(func() { close(tried) }))
	}()
	select {
	case <-tried:
	case <-ctx.Done():
	case <-time.After(openTimeout):
		logger.Warn("Mooncake has not answered yet; there are no hits until it does", "waited", openTimeout)
	}
	return c, nil
}

// maintain connects, waits for trouble and connects again, until ctx ends. It
// calls tried after each attempt.
func (c *connection) maintain(ctx context.Context, tried func()) {
	backoff := supervise.Backoff{First: firstRetry, Longest: lastRetry}
	var warned string
	for {
		s, err := c.sidecars.Await(ctx)
		if err == nil {
			err = c.connect(ctx, s)
		}
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			c.set(nil, err)
			if err.Error() != warned {
				warned = err.Error()
				c.logger.Warn("Mooncake is down; there are no hits until it returns", "cause", err)
			}
			tried()
			select {
			case <-time.After(backoff.Next()):
			case <-ctx.Done():
			}
			continue
		}

		c.set(s, nil)
		if warned != "" {
			c.logger.Warn("Mooncake is back")
		}
		backoff.Reset()
		warned = ""
		tried()
		select {
		case <-c.lost:
		case <-c.reprobe():
		case <-s.Done():
			c.set(nil, errors.New("the sidecar is restarting"))
		case <-ctx.Done():
		}
	}
}

// connect sets the sidecar's client up, if that is still to do, and probes the store.
func (c *connection) connect(ctx context.Context, s *sidecar) error {
	settings := c.settings
	local, err := reach(ctx, settings)
	if err != nil {
		return err
	}
	settings.LocalHostname = cmp.Or(settings.LocalHostname, local)
	codes, err := s.call(ctx, request{Op: "connect", Settings: &settings}, longestStart)
	switch {
	case err != nil:
		return err
	case codes[0] != 0:
		return fmt.Errorf("the client could not be set up (Mooncake status %d); check master_server_address, "+
			"metadata_server, protocol and device_name, or read Mooncake's own log at log level debug", codes[0])
	case settings.SegmentBytes > 0:
		return nil // It makes no calls, so that nothing is ever a reason to kill it.
	}
	return c.examine(ctx, s)
}

// call makes one request of the store.
func (c *connection) call(ctx context.Context, r request) ([]status, error) {
	s, outage := c.state()
	if s == nil {
		return nil, fmt.Errorf("%w: %w", sdk.ErrUnavailable, outage)
	}
	// Mooncake takes seconds to give up on a master, long after a lookup's deadline.
	r.answered = c.noticeLostMaster
	codes, err := s.call(ctx, r, cmp.Or(r.limit, s.callLimit))
	if i := slices.IndexFunc(codes, status.lostMaster); i >= 0 {
		return nil, codes[i].err()
	}
	return codes, err
}

func (c *connection) noticeLostMaster(codes []status) {
	if slices.ContainsFunc(codes, status.lostMaster) {
		c.set(nil, errors.New("the master stopped answering"))
		select {
		case c.lost <- struct{}{}:
		default:
		}
	}
}

func (c *connection) state() (up *sidecar, outage error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.up, c.outage
}

func (c *connection) set(up *sidecar, outage error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.up = up
	c.outage = outage
	if outage != nil && !errors.Is(outage, errConnecting) {
		c.lastError, c.lastErrorAt = outage, time.Now()
	}
}

func (c *connection) health() sdk.Health {
	c.mu.Lock()
	defer c.mu.Unlock()
	current := cmp.Or(c.outage, c.problem, c.tooLong)
	return sdk.Health{Down: current != nil, LastError: cmp.Or(current, c.lastError), LastErrorAt: c.lastErrorAt}
}

// reprobe returns when to probe again, or nil if the last probe worked.
func (c *connection) reprobe() <-chan time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.problem == nil {
		return nil
	}
	return time.After(lastRetry)
}

func (c *connection) close() error {
	if c == nil {
		return nil
	}
	c.stop()
	<-c.stopped
	return c.sidecars.Stop()
}
