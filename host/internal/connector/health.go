package connector

import (
	"context"
	"errors"
	"fmt"
	"slices"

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
	s.record(op.String(), fmt.Errorf("a %v %w", op, ErrTimedOut))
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
// would never learn that it is back.
func (s *Session) probe(plugin *Plugin) {
	if !plugin.Spec().Role.Loads() || !slices.ContainsFunc(s.health(), func(h sdk.Health) bool { return h.Down }) {
		return
	}
	outcomes, err := plugin.Lookup(context.Background(), []sdk.Chunk{{}})
	if err == nil && outcomes[0] != sdk.Pending {
		s.record(client.OpLookup.String(), nil)
	}
}
