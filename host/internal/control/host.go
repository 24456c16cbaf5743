// Package control is how an operator sees and changes a running host, whether that is
// `kvhost serve` or a tier inside another engine: status, metrics, reload, purge, each
// request's receipt, and recordings of the traffic.
//
// A [Host] stands beside a connector.Session and answers on a Unix socket that only its
// user can reach. serve's admin routes call the same handlers. A [Client] is the other end.
//
// Reading never waits for the engine or the connector. A Host refreshes its figures once a
// second, so they are true while the engine is idle or stuck.
package control

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/sdk"
)

const (
	refreshInterval = time.Second
	// freshWait is how long a person's command waits for figures newer than the last refresh.
	freshWait = time.Second
)

// ErrStopping refuses what would change a host that has begun to stop.
var ErrStopping = errors.New("the host is stopping")

// Engine describes what a host serves. Zero values stand for what is not known.
type Engine struct {
	// Name is as users write it, such as "vLLM".
	Name, Model string
	// Listen is the address of `kvhost serve`.
	Listen string
	// Instance goes into the socket's name, for the engine's other processes to find it by.
	Instance string
	// Restarts is how many of this engine's hosts have ended before this one.
	Restarts int64
	// Identity is all that goes into the keys, as a value that JSON can encode.
	Identity any
	// Hybrid is set if a hit needs more than the chunks of full attention.
	Hybrid                   bool
	KVBytesPerToken          int
	ChunkTokens, LocalTokens sdk.Tokens
}

// Speed is what has been measured of an engine.
type Speed struct {
	Step time.Duration
	// PrefillRate is in tokens a second, for a prompt of 4,096.
	PrefillRate float64
	// OvertakenTokens were computed although the connector had them.
	OvertakenTokens int64
}

// Options is what a host is made of.
type Options struct {
	Engine Engine
	// Config is the one that the session's connector was started with.
	Config  config.Config
	Session *connector.Session
	Logger  hclog.Logger
	// Speed must not block. Any goroutine may call it.
	Speed func() Speed
	// Samples, if set, returns more series for the socket's /metrics. Any goroutine may call it.
	Samples func() Samples
	// Publish, if set, runs on the session's goroutine before each refresh.
	Publish func()
	// ReadConfig, if set, lets the host reload.
	ReadConfig ReadConfig
	// Reloaded, if set, hears of each configuration that a reload has applied.
	Reloaded func(config.Config)
	// Forget empties the engine's own caches for a purge of one salt, or of all. It is nil
	// if they are out of the host's reach.
	Forget func(salt string) error
}

// Host is the operator's side of one session. Any goroutine may call its methods.
type Host struct {
	options Options
	session *connector.Session
	started time.Time
	// running ends when the host begins to stop.
	running context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup
	socket  *socket

	// changing is held during a reload or a purge, which alone write config.
	changing sync.Mutex
	config   config.Config
	// reloadFailure is nil unless the latest reload failed.
	reloadFailure atomic.Pointer[string]
	off           atomic.Pointer[string]
	// pausedAt is when requests last ran without the connector because of a change.
	pausedAt atomic.Pointer[time.Time]

	history    *history
	receipts   receipts
	recordings recordings
	identities identities
	metrics    *metrics
}

// New watches a session, whose goroutine must go on pumping it. Once ctx has ended, the
// host refuses reloads and purges.
func New(ctx context.Context, o Options) *Host {
	h := &Host{options: o, session: o.Session, config: o.Config, started: time.Now(), history: newHistory()}
	h.running, h.stop = context.WithCancel(ctx)
	h.metrics = newMetrics(h)
	h.off.Store(new(""))
	h.pausedAt.Store(&time.Time{})
	if o.Config.Connector.Enabled() {
		h.identities.open(o.Config, o.Engine.Identity)
		h.session.Watch(watcher{h.history, h.metrics})
		h.workers.Go(h.keepFresh)
	}
	return h
}

// Close stops answering, and waits for a reload or a purge. The session must be closed after it.
func (h *Host) Close() {
	if h == nil {
		return
	}
	h.stop()
	h.socket.close()
	h.workers.Wait()
	h.changing.Lock()
	defer h.changing.Unlock()
	h.identities.save(h.session.Snapshot(0))
}

// SetOff says why the cache neither loads nor stores, or with "" that it works again.
func (h *Host) SetOff(reason string) { h.off.Store(&reason) }

func (h *Host) keepFresh() {
	for {
		snapshot := h.refresh(0)
		h.history.setTTL(longestTTL(snapshot.Stats))
		h.identities.save(snapshot)
		select {
		case <-time.After(refreshInterval):
		case <-h.running.Done():
			return
		}
	}
}

// refresh asks the session and the connector for new figures, and waits a while for each.
func (h *Host) refresh(wait time.Duration) connector.Snapshot {
	published := make(chan struct{})
	h.session.Do(func() {
		h.session.Publish()
		if h.options.Publish != nil {
			h.options.Publish()
		}
		close(published)
	})
	select {
	case <-published:
	case <-time.After(wait):
	case <-h.running.Done():
	}
	if wait > 0 {
		h.session.Snapshot(wait) // A call that is under way may bring what was true before now.
	}
	return h.session.Snapshot(wait)
}

// paused runs a change while the connector has no job. Requests go on without it.
func (h *Host) paused(loads connector.Loads, change func() error) error {
	forever := time.Now().AddDate(1, 0, 0)
	h.pausedAt.Store(&forever)
	defer func() { h.pausedAt.Store(new(time.Now())) }()
	defer h.refresh(freshWait)
	defer h.session.Resume()
	if h.session.Pause(h.running, loads) != nil {
		return ErrStopping
	}
	return change()
}

func longestTTL(stats []sdk.Stat) (ttl time.Duration) {
	for _, stat := range stats {
		if stat.Name == "ttl_seconds" {
			ttl = max(ttl, time.Duration(stat.Value)*time.Second)
		}
	}
	return ttl
}
