// Package connector is the one path between the host and a connector. A Session joins a
// transfer tracker to the connector's process and window: it carries out the tracker's
// calls and copies, and brings back what became of them.
//
// serve, replay, bench and the tier all use it, and differ only in its Options.
package connector

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// Memory is where an engine keeps the KV that is stored and loaded.
type Memory interface {
	// Block returns a block's bytes. Any goroutine may call it.
	Block(group int, block kv.Block) []byte
}

// Link carries calls to one start of a connector. A [*Plugin] is one.
type Link interface {
	Send(hints []sdk.Chain, calls ...*client.Call)
	Cancel(call *client.Call)
	Window() []byte
	// Concurrency is how many loads and stores it runs at once; at least 1.
	Concurrency() int
	// Violations counts its replies that broke the contract. Any goroutine may call it.
	Violations() int64
	// Release follows its end, once nothing touches the window any more.
	Release()
}

// Copier runs the copies between memory and the window.
type Copier interface {
	// Start has run called, now or on another goroutine, to copy a job's chunks.
	Start(job transfer.Job, run func())
	// Wait returns once every copy has ended.
	Wait()
}

// goroutines gives each copy its own.
type goroutines struct{ sync.WaitGroup }

func (g *goroutines) Start(_ transfer.Job, run func()) { g.Go(run) }

// Options is what a session is made of. All but Tracker and Memory may be left out.
type Options struct {
	Tracker *transfer.Tracker
	Memory  Memory
	Logger  hclog.Logger
	// Clock is the wall clock by default. It is read wherever a call ends.
	Clock  func() time.Time
	Copier Copier
	// Wrap puts something between the session and each start of the connector.
	Wrap func(*Plugin) Link
	// Observe hears, from any goroutine, how each call ended.
	Observe func(op client.Op, took time.Duration, reply client.Reply)
	// Notice, if set, asks a connector that declares [sdk.Traits.Notices] for them, and
	// hears each during a Pump. The end of a process clears every source.
	Notice func(sdk.Notice)
}

// Session belongs to the goroutine that owns its tracker, unless a method says
// otherwise. Until Start or Connect it has no connector, and only keeps the time.
type Session struct {
	options Options
	tracker *transfer.Tracker
	// connector is nil until Start.
	connector atomic.Pointer[supervised]

	// link is the start that the tracker knows of; nil while the connector is down.
	link  Link
	calls map[transfer.ID]*client.Call
	// violations are those of earlier starts.
	violations int64
	drained    bool

	mu     sync.Mutex
	events []func()
	wake   chan struct{}

	observer observer
	notices  notices
}

// New returns a session without a connector.
func New(options Options) *Session {
	if options.Clock == nil {
		options.Clock = time.Now
	}
	if options.Copier == nil {
		options.Copier = &goroutines{}
	}
	if options.Wrap == nil {
		options.Wrap = func(p *Plugin) Link { return p }
	}
	if options.Logger == nil {
		options.Logger = hclog.NewNullLogger()
	}
	s := &Session{options: options, tracker: options.Tracker, calls: map[transfer.ID]*client.Call{}, wake: make(chan struct{}, 1)}
	s.deliver()
	return s
}

// Connect makes a link the current one. Any goroutine may call it.
func (s *Session) Connect(link Link) {
	s.Do(func() {
		s.drop()
		s.link = link
		s.tracker.Up(len(link.Window()), link.Concurrency())
	})
}

// Disconnect follows the end of a link's process. Any goroutine may call it.
func (s *Session) Disconnect(link Link) { s.doFrom(link, s.drop) }

// drop forgets the current link.
func (s *Session) drop() {
	if s.link == nil {
		return
	}
	// A copy still reads the window and writes blocks, and both are about to be given back.
	s.options.Copier.Wait()
	s.tracker.Down()
	clear(s.calls)
	s.violations += s.link.Violations()
	s.link.Release()
	s.link = nil
}

// Link returns the current link, or nil while the connector is down.
func (s *Session) Link() Link { return s.link }

// Do queues an event for the next Pump. Any goroutine may call it.
func (s *Session) Do(event func()) {
	s.mu.Lock()
	s.events = append(s.events, event)
	s.mu.Unlock()
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// doFrom queues an event that counts only while its link is the current one: the
// tracker has ended every job of an earlier one.
func (s *Session) doFrom(link Link, event func()) {
	s.Do(func() {
		if s.link == link {
			event()
		}
	})
}

// deliver hands the tracker what has happened and only then the time, so that a
// reply that waited for us is never taken for a late one.
func (s *Session) deliver() (delivered bool) {
	now := s.options.Clock()
	s.mu.Lock()
	events := s.events
	s.events = nil
	s.mu.Unlock()
	for _, event := range events {
		event()
	}
	s.tracker.Tick(now)
	return len(events) > 0
}

// Pump takes in what has happened and then sends, without waiting. It reports whether
// there was any event.
func (s *Session) Pump() bool {
	delivered := s.deliver()
	s.Send()
	return delivered
}

// Events receives when there may be something to Pump.
func (s *Session) Events() <-chan struct{} { return s.wake }

// HasEvents reports whether a Pump would take anything in.
func (s *Session) HasEvents() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.events) > 0
}

// Alarm returns a channel that receives at a deadline, or never if that is zero.
func Alarm(deadline time.Time) <-chan time.Time {
	if deadline.IsZero() {
		return nil
	}
	return time.After(time.Until(deadline))
}

// PumpUntil pumps on the wall clock until a condition holds or ctx ends.
func (s *Session) PumpUntil(ctx context.Context, done func() bool) {
	s.Pump()
	for !done() && ctx.Err() == nil {
		select {
		case <-s.wake:
		case <-Alarm(s.tracker.NextDeadline()):
		case <-ctx.Done():
		}
		s.Pump()
	}
}

// Drain cancels all loads, and lets the last stores end for up to the connector's
// stop_timeout. What has not been sent by then is dropped.
func (s *Session) Drain() {
	if s.drained {
		return
	}
	s.drained = true
	ctx, cancel := context.WithTimeout(context.Background(), s.Spec().StopTimeout)
	defer cancel()
	s.tracker.AbandonLoads()
	s.PumpUntil(ctx, s.tracker.Idle)
	s.tracker.Pause()
}

// Close stops the connector, which has its stop_timeout to finish the calls that it has.
func (s *Session) Close() error {
	c := s.connector.Load()
	if c == nil {
		return nil
	}
	err := c.keeper.Stop()
	s.deliver()
	s.drop()
	s.Publish()
	return err
}
