package enginecore

import (
	"context"
	"slices"
	"time"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/kvcache"
	"github.com/kvhost/kvhost/host/internal/core/scheduler"
	"github.com/kvhost/kvhost/host/internal/core/speed"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/host/internal/engine"
	"github.com/kvhost/kvhost/sdk"
)

// calibrate measures the engine with a few throwaway prompts. Without that, the first
// request after a restart could not tell how long its load is worth waiting for.
// Prompts grow until one takes long enough to stand out from a step's fixed cost.
func (c *Core) calibrate(ctx context.Context) {
	const longEnough = 50 * time.Millisecond
	// The engine's first step pays for setting itself up, and is not counted.
	err := c.runAlone(ctx, 1, &speed.Engine{})
	if err == nil {
		err = c.runAlone(ctx, 1, c.speed)
	}
	limits := c.options.Config.Scheduler
	longest := min(limits.MaxNumBatchedTokens, limits.MaxModelLen-2)
	for tokens := min(speed.LeastTokens, longest); err == nil && tokens > 0 && tokens <= longest; tokens *= 4 {
		err = c.runAlone(ctx, tokens+1, c.speed)
		if c.speed.Time(0, tokens) >= max(longEnough, c.speed.Step()) {
			break
		}
	}
	if err != nil && ctx.Err() == nil {
		c.options.Target.Env.Logger.Warn("the engine could not be measured at the start", "error", err)
	}
}

// runAlone computes a prompt under a scheduler of its own, so that nothing is cached,
// stored or counted. A prompt that does not fit is left out.
func (c *Core) runAlone(ctx context.Context, tokens sdk.Tokens, measured *speed.Engine) error {
	o := c.options
	o.Config.Connector = config.Connector{Spec: sdk.Spec{Name: config.None}}
	cache := kvcache.New(o.Layout)
	alone := scheduler.New(o.Config, o.Layout, cache, transfer.New(transfer.Config{}, cache), scheduler.Options{Speed: measured})
	prompt := slices.Repeat([]kv.Token{1}, int(tokens))
	alone.Add(&scheduler.Request{Sequence: o.Layout.NewSequence(prompt, kv.Scope{}), PromptTokens: tokens, MaxTokens: 1})
	for {
		step := alone.Schedule()
		started := time.Now()
		o.Engine.Release(step)
		if len(step.Work) == 0 {
			return nil
		}
		output, err := o.Engine.Run(ctx, step, make([]engine.Sampling, 1))
		if err != nil {
			return err
		}
		alone.Complete(engine.Tokens(output), time.Since(started))
	}
}
