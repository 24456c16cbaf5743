package steploop

import (
	"context"
	"errors"
	"time"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/engine/synthetic"
)

// World is all that is around an engine on a virtual clock: the arrivals and the link.
type World interface {
	Now() time.Time
	// Settle does all that is due and takes no time, and reports whether anything happened.
	Settle(ctx context.Context) bool
	// Advance moves the clock to the next event, but not past a limit other than zero. It
	// reports false if there is neither.
	Advance(ctx context.Context, limit time.Time) bool
}

// ErrStalled is what a virtual clock returns in place of sleeping for ever.
var ErrStalled = errors.New("the scheduler has requests but nothing to run and nothing to wait for; this is a bug in kvhost")

// Virtual drives the synthetic engine on a clock that jumps from one event to the next.
type Virtual struct {
	Engine *synthetic.Engine
	Cost   config.Replay
	World  World
}

// Release implements [Driver].
func (v *Virtual) Release(step *kv.Step) { v.Engine.Release(step) }

// Run implements [Driver].
func (v *Virtual) Run(ctx context.Context, step *kv.Step, beside func()) ([]kv.Token, time.Duration, error) {
	took := synthetic.StepTime(v.Cost, step.Work)
	tokens := v.Engine.Run(step)
	v.Pass(ctx, took, beside)
	return tokens, took, nil
}

// Pass lets some time go by, and calls react after each event.
func (v *Virtual) Pass(ctx context.Context, duration time.Duration, react func()) {
	end := v.World.Now().Add(duration)
	for {
		for v.World.Settle(ctx) {
			react()
		}
		if !v.World.Now().Before(end) || ctx.Err() != nil {
			return
		}
		v.World.Advance(ctx, end)
	}
}

// Sleep implements [Driver].
func (v *Virtual) Sleep(ctx context.Context, deadline time.Time) error {
	if v.World.Settle(ctx) {
		return nil
	}
	if !v.World.Advance(ctx, deadline) {
		return ErrStalled
	}
	v.World.Settle(ctx)
	return nil
}
