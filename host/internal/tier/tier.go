// Package tier lends the host's connector to an engine in another process: a
// connector.Session without a scheduler. The engine keeps its KV in rows of shared
// memory, and the tier looks up, stores and loads chunks of them. `kvhost bridge` runs it.
package tier

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/host/internal/control"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/speed"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk"
)

// Tier serves one engine.
type Tier struct {
	spec    sdk.Spec
	keys    kv.RowKeys
	rows    *rows
	tracker *transfer.Tracker
	session *connector.Session
	reports *json.Encoder
	// control is nil until Operate, and then takes what an operator is told.
	control       *control.Host
	pushesMetrics bool
	// mostChunkBytes is 0 where each chunk is one row.
	mostChunkBytes int
	// assumedRate is [Hello.AssumedPrefillRate].
	assumedRate float64

	// weighs is set if a hit is weighed against computing it, at the engine's speed.
	weighs    bool
	speed     speed.Engine
	layout    layout
	overtaken int64
	handOffs  handOffCounts

	// visits are by chain. The engine has yet to hear the credits of those in untold.
	visits, untold map[uint64]*visit
	// reserved is the sum of their rows.
	reserved int

	lookups map[int64]*lookup
	// sources remembers where recent hits are, until the engine loads them.
	sources map[sdk.Key]string
	jobs    []*job
	pinged  bool

	// evictions is nil unless the engine asked for events.
	evictions *evictions
}

// Open maps the rows, for as long as the process lives, and starts the connector. The
// configuration is that of [Hello.Configure].
func Open(ctx context.Context, hello Hello, c config.Config, target connector.Target, reports io.Writer) (*Tier, error) {
	memory, err := mapRows(hello)
	if err != nil {
		return nil, err
	}
	t := newTier(hello, c, target, memory, reports)
	// It may be started twice, to size its window.
	if err := t.reports.Encode(report{Busy: 2 * t.spec.StartTimeout.Seconds(), Connector: c.Connector.Summary()}); err != nil {
		return nil, err
	}
	return t, t.session.StartOrRetry(ctx, target)
}

func newTier(hello Hello, c config.Config, target connector.Target, memory []byte, reports io.Writer) *Tier {
	t := &Tier{
		spec:    target.Spec,
		keys:    kv.NewRowKeys(c.Cache, c.Model.Name, c.Model.Revision, hello.RowBytes),
		rows:    newRows(memory, hello.RowBytes),
		reports: json.NewEncoder(reports),
		weighs:  c.Scheduler.LoadPolicy != config.LoadAlways,
		layout:  newLayout(hello),
		visits:  map[uint64]*visit{},
		untold:  map[uint64]*visit{},
		lookups: map[int64]*lookup{},
		sources: map[sdk.Key]string{},
		pinged:  true,

		mostChunkBytes: hello.MostChunkBytes,
		assumedRate:    hello.AssumedPrefillRate,
	}
	limits := target.TrackerConfig(1)
	// The engine cannot ask for a row back, so a slow connector may pin only half of them.
	limits.MaxWaitingStoreBytes = len(memory) / 2
	t.tracker = transfer.New(limits, t.rows)
	options := connector.Options{Tracker: t.tracker, Memory: t.rows, Logger: target.Env.Logger, Wrap: connector.WithHugePages}
	if hello.Events {
		t.evictions = &evictions{}
		options.Notice = t.evictions.notice
	}
	t.session = connector.New(options)
	return t
}

// Serve answers requests until they or ctx end, and then stops the connector.
func (t *Tier) Serve(ctx context.Context, requests *json.Decoder) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() { stop(t.receive(ctx, requests)) }()
	for ctx.Err() == nil {
		t.session.Pump()
		if err := t.report(); err != nil {
			stop(err)
		}
		t.session.Send() // An answer may have started a probe.
		select {
		case <-t.session.Events():
		case <-connector.Alarm(t.nextDeadline()):
		case <-ctx.Done():
		}
	}
	_ = t.reports.Encode(report{Busy: 2 * t.spec.StopTimeout.Seconds()}) // The engine may be gone.
	err := context.Cause(ctx)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = nil
	}
	for id := range t.lookups {
		t.withdraw(id)
	}
	t.control.Close()
	t.flushBriefly()
	return errors.Join(err, t.session.Close())
}

// flushBriefly sends the stores that are in the window. A healthy connector takes them in
// less than a lookup's timeout, and the engine's end does not wait for any other.
func (t *Tier) flushBriefly() {
	ctx, cancel := context.WithTimeout(context.Background(), min(t.tracker.LookupTimeout(), t.spec.StopTimeout))
	defer cancel()
	t.tracker.AbandonLoads()
	t.session.PumpUntil(ctx, t.tracker.Idle)
	t.tracker.Pause()
	// Calls that are still open time out now, and so are cancelled.
	t.tracker.Tick(t.tracker.Now().Add(t.tracker.JobTimeout()))
	t.session.Send()
}

func (t *Tier) nextDeadline() time.Time {
	next := t.tracker.NextDeadline()
	for _, l := range t.lookups {
		next = transfer.Earlier(next, l.nextDeadline(t.tracker.Now()))
	}
	for _, j := range t.jobs {
		if !j.cancelled {
			next = transfer.Earlier(next, j.deadline)
		}
	}
	return next
}

func (t *Tier) receive(ctx context.Context, requests *json.Decoder) error {
	for {
		var step []request
		if err := requests.Decode(&step); err != nil {
			return err
		}
		for i := range step {
			step[i].Positions = t.layout.positions(step[i])
			r := step[i]
			if err := errors.Join(t.check(r), t.rows.locate(&step[i])); err != nil {
				return fmt.Errorf("%s %d: %w", r.Op, r.ID, err)
			}
			step[i].wrapped = t.wrap(r)
		}
		received := time.Now()
		t.session.Do(func() {
			if ctx.Err() != nil {
				return
			}
			t.tracker.Advance(received)
			for _, r := range step {
				t.handle(r)
			}
		})
	}
}

// wrap returns a request's keys as the connector knows them. A key has one length
// for good, so where lengths differ they are part of it.
func (t *Tier) wrap(r request) []sdk.Key {
	keys := make([]sdk.Key, len(r.Keys))
	for i, name := range r.Keys {
		if t.mostChunkBytes > 0 {
			name = fmt.Appendf(nil, "%d %s", r.Lengths[i], name)
		}
		keys[i] = t.keys.Key(string(name))
	}
	return keys
}

// chunkBytes returns the length of one of a request's chunks.
func (t *Tier) chunkBytes(r request, i int) int {
	if t.mostChunkBytes > 0 {
		return r.Lengths[i]
	}
	return t.rows.size
}

func (t *Tier) check(r request) error {
	isJob := r.Op == "store" || r.Op == "load"
	switch {
	case len(r.Positions) != len(r.Keys),
		len(r.Rows) != len(r.Keys) && (isJob && len(r.Spans) != len(r.Keys) || len(r.Rows) > 0),
		len(r.Groups) != len(r.Keys) && len(r.Groups) > 0,
		len(r.Salts) != len(r.Keys) && len(r.Salts) > 0,
		len(r.Lengths) != len(r.Keys) && t.mostChunkBytes > 0:
		return errors.New("its lists differ in length")
	case slices.ContainsFunc(r.Groups, func(group int) bool { return group < 0 || group >= len(t.layout.groups) }):
		return fmt.Errorf("it names a group outside the %d that there are", len(t.layout.groups))
	case slices.ContainsFunc(r.Lengths, func(bytes int) bool { return bytes <= 0 || bytes > t.mostChunkBytes }):
		return fmt.Errorf("it has a length that is not from 1 to %d", t.mostChunkBytes)
	}
	for i, row := range r.Rows {
		if !t.rows.hold(row, t.chunkBytes(r, i)) {
			return fmt.Errorf("it names a row outside the %d that there are", t.rows.count())
		}
	}
	return nil
}

func (t *Tier) handle(r request) {
	switch r.Op {
	case "lookup":
		t.startLookup(r)
	case "hint":
		t.hint(r)
	case "withdraw":
		t.withdraw(r.ID)
	case "store":
		t.jobs = append(t.jobs, t.store(r))
	case "load":
		t.jobs = append(t.jobs, t.load(r))
	case "cancel", "drain":
		for _, j := range t.jobs {
			j.cancelled = j.cancelled || j.id == r.ID || r.Op == "drain"
		}
	case "arrive":
		t.arrive(r)
	case "overdue":
		t.overdue(r)
	case "start":
		t.start(r)
	case "finish":
		t.finish(r)
	case "receipt":
		t.writeLookupReceipt(r)
	case "off":
		t.control.SetOff(r.Reason)
	case "step":
		t.observeStep(r)
	case "ping":
		t.pinged = true
	}
}

// report tells the engine what has ended, if anything has.
func (t *Tier) report() error {
	r := t.news()
	if t.pinged {
		t.pinged = false
		r.Status = t.status()
	}
	if len(r.Credits)+len(r.Lookups)+len(r.Loading)+len(r.Jobs)+len(r.Evicted) == 0 && r.Status == nil {
		return nil
	}
	return t.reports.Encode(r)
}

func (t *Tier) news() report {
	var r report
	r.Loading, r.Jobs = t.followJobs()
	r.Lookups = t.answerLookups()
	r.Credits = t.takeCredits()
	if t.evictions != nil {
		r.Evicted = t.evictions.take()
	}
	return r
}

// traits returns none while the connector is down.
func (t *Tier) traits() sdk.Traits {
	if plugin, _ := t.session.Link().(*connector.Plugin); plugin != nil {
		return plugin.Traits()
	}
	return sdk.Traits{}
}

// status never waits for the connector, so that its silence is never ours.
func (t *Tier) status() *status {
	t.session.Publish()
	snapshot := t.session.Snapshot(0)
	s := &status{Up: snapshot.Up, Metrics: t.engineMetrics()}
	s.Healthy = snapshot.Up && len(snapshot.Health) > 0 && !snapshot.Health[0].Down
	s.Credit = t.creditRule()
	s.Shares, s.PeerAddress = t.isShared(), t.traits().PeerAddress
	s.LookupTimeout = t.tracker.LookupTimeout().Seconds()
	s.JobTimeout = t.tracker.JobTimeout().Seconds()
	return s
}
