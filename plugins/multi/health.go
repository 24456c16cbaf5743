package multi

import (
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/supervise"
)

// Health shows the failures that the other children hide from the host.
func (m *multi) Health() []sdk.Health {
	var all []sdk.Health
	for _, c := range m.children {
		all = append(all, c.health()...)
	}
	return all
}

// health returns what multi has seen of the child, followed by what it says of its own stores.
func (c *child) health() []sdk.Health {
	all := []sdk.Health{c.keeper.Health(c.monitor.Health())}
	if p, running := c.keeper.Current(); running {
		all = supervise.MergeHealth(all[0], p.Health())
	}
	for i := range all {
		all[i].Source = c.source(all[i].Source)
	}
	return all
}
