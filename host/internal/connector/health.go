package connector

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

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
func (s *Session) recordSeals(verified []bool) {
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

// probe looks up a key that nothing has, if a store is down. Otherwise an idle host
// would never learn that it is back. Only an answer in time counts, as for a request.
func (s *Session) probe(plugin *Plugin) {
	if !plugin.Spec().Role.Loads() || !slices.ContainsFunc(s.health(), func(h sdk.Health) bool { return h.Down }) {
		return
	}
	sent := time.Now()
	outcomes, err := plugin.Lookup(context.Background(), []sdk.Chunk{{}})
	if err == nil && outcomes[0] != sdk.Pending && time.Since(sent) < plugin.Spec().LookupTimeout {
		s.record(client.OpLookup.String(), nil)
	}
}
