package enginecore

import (
	"slices"

	"github.com/kvhost/kvhost/host/internal/control"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/sdk"
)

// writeReceipt passes on what a request that has ended got from the cache.
func (c *Core) writeReceipt(g *Generation) {
	r, layout := g.request, c.options.Layout
	if c.options.Observe == nil || g.result.OutputTokens <= 0 {
		return
	}
	// Only a group of full attention has every chunk.
	group := max(slices.IndexFunc(layout.Groups, func(g kv.Group) bool { return g.Kind == sdk.Full }), 0)
	keys := make([]sdk.Key, layout.WholeChunks(r.PromptTokens))
	for i := range keys {
		keys[i] = r.Sequence.Key(group, layout.ChunkEnd(sdk.Chunks(i)))
	}
	c.options.Observe(control.Request{
		ID: g.id, Arrived: r.Arrived, PromptTokens: r.PromptTokens, OutputTokens: g.result.OutputTokens,
		LocalHit: r.LocalHit, ExternalHit: r.ExternalHit, Offered: r.Offered, Waited: r.Waited, Avoided: r.Avoided,
		Keys: keys, ChunkTokens: layout.ChunkTokens, NoLoad: r.MaxLoad != nil && *r.MaxLoad < r.ExternalHit+layout.ChunkTokens,
	})
}
