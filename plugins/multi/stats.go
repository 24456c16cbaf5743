package multi

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// counts is what multi itself has seen of a child.
type counts struct {
	hits, loadedBytes, storedBytes, refilledChunks, skippedChunks, rejectedChunks atomic.Int64
	failures                                                                      [client.OpStats + 1]atomic.Int64
}

// stats returns multi's figures about the child, followed by the child's own.
func (c *child) stats(ctx context.Context) []sdk.Stat {
	if p, running := c.keeper.Current(); running && p.Supports(client.OpStats) && !c.breakers.isOpen(client.OpLookup) {
		if reply, err := c.call(ctx, client.OpStats, nil, c.spec.JobTimeout); err == nil {
			c.reported.update(p, reply.Stats)
		}
	}
	var breakerOpen int64
	if slices.ContainsFunc([]client.Op{client.OpLookup, client.OpLoad, client.OpStore}, c.breakers.isOpen) {
		breakerOpen = 1
	}
	var failures int64
	for op := range c.counts.failures {
		failures += c.counts.failures[op].Load()
	}
	stats := []sdk.Stat{
		{Name: "hits", Value: c.counts.hits.Load()},
		{Name: "loaded_bytes", Value: c.counts.loadedBytes.Load()},
		{Name: "stored_bytes", Value: c.counts.storedBytes.Load()},
		{Name: "refilled_chunks", Value: c.counts.refilledChunks.Load()},
		{Name: "skipped_chunks", Value: c.counts.skippedChunks.Load()},
		{Name: sdk.StatRejectedChunks, Value: c.counts.rejectedChunks.Load()},
		{Name: "failures", Value: failures},
		{Name: "lookup_failures", Value: c.counts.failures[client.OpLookup].Load()},
		{Name: "load_failures", Value: c.counts.failures[client.OpLoad].Load()},
		{Name: "store_failures", Value: c.counts.failures[client.OpStore].Load()},
		{Name: sdk.StatRestarts, Value: int64(c.keeper.Restarts())},
		{Name: "resting", Value: breakerOpen, Gauge: true},
	}
	for _, stat := range c.reported.all() {
		// Where both count the same thing ours stands, but a child's restarts and
		// rejections are of its own helpers, and come on top.
		switch i := indexOf(stats, stat); {
		case i < 0:
			stats = append(stats, stat)
		case stat.Name == sdk.StatRestarts || stat.Name == sdk.StatRejectedChunks:
			stats[i].Value += stat.Value
		}
	}
	for i := range stats {
		stats[i].Source = c.source(stats[i].Source)
	}
	return stats
}

// reported remembers a child's own figures, so that its counters do not fall
// when it restarts, or vanish while it is down.
type reported struct {
	mu      sync.Mutex
	process *client.Process
	latest  []sdk.Stat // from process
	earlier []sdk.Stat // the counters of the processes before it
}

func (r *reported) update(p *client.Process, stats []sdk.Stat) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if p != r.process {
		r.earlier = slices.DeleteFunc(sum(r.latest, r.earlier), func(stat sdk.Stat) bool { return stat.Gauge })
	}
	r.process = p
	r.latest = stats
}

func (r *reported) all() []sdk.Stat {
	r.mu.Lock()
	defer r.mu.Unlock()
	return sum(r.latest, r.earlier)
}

func sum(a, b []sdk.Stat) []sdk.Stat {
	total := slices.Clone(a)
	for _, stat := range b {
		if i := indexOf(total, stat); i >= 0 {
			total[i].Value += stat.Value
		} else {
			total = append(total, stat)
		}
	}
	return total
}

func indexOf(stats []sdk.Stat, like sdk.Stat) int {
	return slices.IndexFunc(stats, func(stat sdk.Stat) bool {
		return stat.Source == like.Source && stat.Name == like.Name && stat.Tenant == like.Tenant
	})
}
