package tier

import (
	"cmp"
	"context"
	"sync/atomic"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/control"
	"github.com/kvhost/kvhost/sdk"
)

// About is the part of a [Hello] that only an operator needs. Each field may be left out.
type About struct {
	// Engine is its name as users write it, and Model the one that it serves.
	Engine string `json:"engine"`
	Model  string `json:"model"`
	// Instance lets the engine's other processes find this one's socket.
	Instance string `json:"instance"`
	// LocalTokens is how many its own pool holds.
	LocalTokens sdk.Tokens `json:"local_tokens"`
	// Restarts is how many tiers the engine has had before this one.
	Restarts int64 `json:"restarts"`
}

// Describe returns what an operator is told of the engine. model is as the user configured it.
func (h Hello) Describe(model config.Model) control.Engine {
	identity, revision := h.identify(model)
	e := control.Engine{
		Name: cmp.Or(h.Engine, "an engine"), Model: h.Model, Instance: h.Instance, Restarts: h.Restarts, ChunkTokens: h.ChunkTokens,
		Hybrid: newLayout(h).isHybrid(), LocalTokens: h.LocalTokens,
		Identity: map[string]any{"": identity, "weights": revision, "model.name": model.Name, "model.revision": model.Revision},
	}
	if h.ChunkTokens > 0 && h.MostChunkBytes == 0 && len(h.Groups) <= 1 {
		e.KVBytesPerToken = h.RowBytes / int(h.ChunkTokens)
	}
	return e
}

// Operate lets this user's commands reach the tier, until Serve ends. It completes the options.
func (t *Tier) Operate(ctx context.Context, o control.Options) {
	// What belongs to the tier's goroutine is read from a copy.
	type figures struct {
		speed    control.Speed
		handOffs handOffCounts
	}
	var latest atomic.Pointer[figures]
	o.Publish = func() {
		latest.Store(&figures{control.Speed{Step: t.speed.Step(), PrefillRate: t.speed.PrefillRate(), OvertakenTokens: t.overtaken}, t.handOffs})
	}
	o.Speed = func() control.Speed { return latest.Load().speed }
	o.Samples = func() control.Samples { return latest.Load().handOffs.samples() }
	o.Session = t.session
	o.Publish()
	t.session.Publish()
	t.control = control.New(ctx, o)
	t.control.Listen()
	t.pushesMetrics = o.Engine.Instance == ""
}

func (t *Tier) engineMetrics() control.Samples {
	if !t.pushesMetrics {
		return nil
	}
	return t.control.EngineSamples("")
}

func (c handOffCounts) samples() (out control.Samples) {
	for outcome, n := range map[string]int64{"stored": c.Stored, "lost": c.Lost, "loaded": c.Loaded, "recomputed": c.Recomputed} {
		out.Counter("kvhost_handoffs", "Prompts that were handed to a decoder or taken from a prefiller, by how that went.", n, "outcome", outcome)
	}
	return out
}
