package tier

import (
	"time"

	"github.com/kvhost/kvhost/host/internal/control"
	"github.com/kvhost/kvhost/sdk"
)

// receipt is what an engine adds to the tier's own account of a request. The request that
// carries it has a key for each whole chunk of the prompt.
type receipt struct {
	// These come with the op finish.
	ID     string     `json:"id"`
	Output sdk.Tokens `json:"output"`
	NoLoad bool       `json:"no_load"`

	// These come with the op receipt, from an engine that announces no requests. It stands
	// for a lookup that Began at that Unix time, and the loads that followed.
	ChunkTokens sdk.Tokens `json:"chunk_tokens"`
	Offered     sdk.Tokens `json:"offered"`
	Loaded      sdk.Tokens `json:"loaded"`
	Began       float64    `json:"began"`
	Waited      float64    `json:"waited"`
}

// writeReceipt passes on what a request got from the cache, unless it ended in the queue.
func (t *Tier) writeReceipt(v *visit, r request) {
	if t.control == nil || !v.started {
		return
	}
	// What the engine has in its rows, it has without us.
	loaded := max(min(v.loaded, v.hit-v.local), 0)
	t.control.Observe(control.Request{
		ID: r.Receipt.ID, Arrived: v.arrived, PromptTokens: v.prompt, OutputTokens: r.Receipt.Output,
		LocalHit: v.hit - loaded, ExternalHit: loaded, Offered: v.offered,
		Waited: v.account.Waited, Avoided: t.speed.Time(v.hit-loaded, v.hit),
		Keys: r.wrapped, ChunkTokens: t.layout.chunkTokens, NoLoad: r.Receipt.NoLoad, NoRoom: v.shortfall == tooFewRows,
	})
}

func (t *Tier) writeLookupReceipt(r request) {
	if told := r.Receipt; t.control != nil {
		t.control.Observe(control.Request{
			Arrived: time.Unix(0, 0).Add(duration(told.Began)), PromptTokens: sdk.Tokens(len(r.wrapped)) * told.ChunkTokens,
			ExternalHit: told.Loaded, Offered: told.Offered, Waited: duration(told.Waited), Avoided: t.speed.Time(0, told.Loaded),
			Keys: r.wrapped, ChunkTokens: told.ChunkTokens, Partial: true,
		})
	}
}
