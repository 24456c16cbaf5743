package tier

import (
	"cmp"
	"context"
	"sync/atomic"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/control"
)

// About is the part of a [Hello] that only an operator needs. Each field may be left out.
type About struct {
	// Engine is its name as users write it, and Model the one that it serves.
	Engine string `json:"engine"`
	Model  string `json:"model"`
	// Instance lets the engine's other processes find this one's socket.
	Instance string `json:"instance"`
	// Restarts is how many tiers the engine has had before this one.
	Restarts int64 `json:"restarts"`
}

// Describe returns what an operator is told of the engine. model is as the user configured it.
func (h Hello) Describe(model config.Model) control.Engine {
	identity, revision := h.identify(model)
	e := control.Engine{
		Name: cmp.Or(h.Engine, "an engine"), Model: h.Model, Instance: h.Instance, Restarts: h.Restarts, ChunkTokens: h.ChunkTokens,
		Identity: map[string]any{"": identity, "weights": revision, "model.name": model.Name, "model.revision": model.Revision},
	}
	if h.ChunkTokens > 0 && h.MostChunkBytes == 0 {
		e.KVBytesPerToken = h.RowBytes / int(h.ChunkTokens)
	}
	return e
}

// Operate lets this user's commands reach the tier, until Serve ends. It completes the options.
func (t *Tier) Operate(ctx context.Context, o control.Options) {
	var speed atomic.Pointer[control.Speed]
	o.Session = t.session
	o.Speed = func() control.Speed { return *speed.Load() }
	o.Publish = func() {
		speed.Store(&control.Speed{Step: t.speed.Step(), PrefillRate: t.speed.PrefillRate(), OvertakenTokens: t.overtaken})
	}
	o.Publish()
	t.session.Publish()
	t.control = control.New(ctx, o)
	t.control.Listen()
}
