package connector

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
	"github.com/kvhost/kvhost/sdk/supervise"
)

// ErrDamaged is the last error of a connector that has loaded wrong bytes.
var ErrDamaged = errors.New("a loaded chunk did not match its seal")

// record tells the monitor how a call ended. The death of a process is the keeper's to
// report, and not that of each call that it had.
func (s *Session) record(kind string, err error) {
	if c := s.connector.Load(); c != nil && (err == nil || s.runningPlugin() != nil) {
		c.monitor.Record(kind, err)
	}
}

func (s *Session) recordTimeout(op client.Op) {
	err := fmt.Errorf("a %v %w after connector.job_timeout, %v", op, ErrTimedOut, s.tracker.JobTimeout())
	if op == client.OpLookup {
		err = fmt.Errorf("a lookup %w after %v, and chunks without an answer are neither loaded nor stored; "+
			"raise connector.lookup_timeout, or set connector.role to producer if this host only stores", ErrTimedOut, s.tracker.LookupTimeout())
	}
	s.record(op.String(), err)
}

// recordSeals counts as a kind of call of its own, since the load itself has succeeded.
func (s *Session) recordSeals(chunks []transfer.Chunk, verified []bool) {
	for i, sound := range verified {
		if !sound {
			s.tell(func(w Watcher) { w.Damaged(chunks[i].Key) })
		}
	}
	if slices.Contains(verified, false) {
		s.record("verify", ErrDamaged)
	} else if len(verified) > 0 {
		s.record("verify", nil)
	}
}

// health returns the state of the connector as a whole, and then of each store that it names.
func (s *Session) health() []sdk.Health {
	c := s.connector.Load()
	if c == nil {
		return nil
	}
	var reported []sdk.Health
	if plugin, running := c.keeper.Current(); running {
		reported = plugin.Health()
	}
	return supervise.MergeHealth(c.keeper.Health(c.monitor.Health()), reported)
}

// FailedSince reports whether a store is down, or has failed since a time. Any goroutine may call it.
func (s *Session) FailedSince(t time.Time) bool {
	return slices.ContainsFunc(s.health(), func(h sdk.Health) bool {
		return (h.Down || h.LastErrorAt.After(t) && !sdk.IsRefusal(h.LastError)) && !errors.Is(h.LastError, ErrDamaged)
	})
}

// idleProbeInterval is how long a watched connector may go without a call.
const idleProbeInterval = 5 * time.Second

// probe looks up a key that nothing has, if a store is down or idle. Otherwise an idle host
// would never learn that it is back, or gone. Only an answer in time counts, as for a request.
// A producer is not probed: the contract sends it no lookups, and its key may allow only writes.
func (s *Session) probe(plugin *Plugin) {
	o, spec := &s.observer, plugin.Spec()
	down := slices.ContainsFunc(s.health(), func(h sdk.Health) bool { return h.Down })
	idle := o.watcher.Load() != nil && time.Since(time.Unix(0, o.lastReply.Load())) > idleProbeInterval
	if !spec.Role.Loads() || !down && !idle || o.probing.Swap(true) {
		return
	}
	silence := time.AfterFunc(spec.JobTimeout, func() {
		s.record(client.OpLookup.String(), fmt.Errorf("a lookup %w after connector.job_timeout, %v", ErrTimedOut, spec.JobTimeout))
	})
	defer o.probing.Store(false)
	defer silence.Stop()
	sent := time.Now()
	// As for Stats, a deadline could get the plugin killed.
	outcomes, err := plugin.Lookup(context.Background(), []sdk.Chunk{{}})
	o.lastReply.Store(time.Now().UnixNano())
	if err != nil && plugin.Err() == nil || err == nil && outcomes[0] != sdk.Pending && time.Since(sent) < spec.LookupTimeout {
		s.record(client.OpLookup.String(), err)
	}
}
