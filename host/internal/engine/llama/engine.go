// Package llama is the engine for GGUF models. llama.cpp runs in kvhost-llama, a
// supervised process, and attends over cells of its own. The pools hold a copy of
// every whole block: a request's hit is copied in when it joins the batch, and what
// it computes is copied out after each step. So the prefix cache outlives the process.
package llama

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/engine"
	"github.com/kvhost/kvhost/host/internal/engine/llama/protocol"
	"github.com/kvhost/kvhost/sdk/client"
	"github.com/kvhost/kvhost/sdk/supervise"
)

// Engine implements [engine.Engine] and [engine.Tokenizer], once it has been started.
type Engine struct {
	settings config.Llama
	program  string
	logger   hclog.Logger
	load     protocol.Load
	model    protocol.Model
	start    protocol.Start
	// ropeFactors follows scheduler.max_model_len.
	ropeFactors protocol.RopeFactors
	// maxModelLen is the context, and longestText the most bytes that could fit into it.
	maxModelLen, longestText int

	pools  *client.Window
	keeper *supervise.Keeper[*process]
	// sequences describes what stepping, the process of the last step, holds.
	stepping  *process
	sequences *sequences

	mu sync.Mutex
	// restartable ends when a restart fails, and is renewed when one succeeds.
	restartable context.Context
	markDown    context.CancelCauseFunc
}

// Load starts the engine's process and loads the model. The caller must Close it.
func Load(ctx context.Context, c config.Config, logger hclog.Logger) (*Engine, error) {
	if err := checkGGUF(c.Model.Path); err != nil {
		return nil, fmt.Errorf("model.path: %w", err)
	}
	program, err := findProgram(c.Llama.Path)
	if err != nil {
		return nil, err
	}
	template, err := readTemplate(c.Llama.ChatTemplate)
	if err != nil {
		return nil, fmt.Errorf("llama.chat_template: %w", err)
	}
	e := &Engine{settings: c.Llama, program: program, logger: logger.Named("llama"), load: protocol.Load{
		Version: protocol.Version, Path: c.Model.Path, KVType: c.Llama.KVType, ChatTemplate: template,
		Threads: cmp.Or(c.Llama.Threads, runtime.GOMAXPROCS(0)), GPULayers: c.Llama.GPULayers,
	}}
	e.markRestartable()
	e.stepping, e.model, err = e.launch(ctx)
	return e, err
}

func (e *Engine) launch(ctx context.Context) (p *process, model protocol.Model, err error) {
	if p, err = spawn(e.program, e.logger); err != nil {
		return nil, model, fmt.Errorf("starting %s: %w", e.program, err)
	}
	if err = p.call(ctx, e.settings.StartTimeout, protocol.CallLoad, e.load, &model); err != nil {
		return nil, model, errors.Join(fmt.Errorf("loading %s: %w", e.load.Path, err), p.Stop())
	}
	return p, model, nil
}

// Start makes the pools for a configuration from Configure, and from then on keeps
// the process running.
func (e *Engine) Start(ctx context.Context, c config.Config, layout *kv.Layout) (memory *kv.Memory, err error) {
	if e.pools, err = client.NewWindow(layout.PoolBytes()); err != nil {
		return nil, err
	}
	e.sequences = newSequences(layout)
	e.start = protocol.Start{
		Cells: int(c.Cache.Blocks) * int(c.Cache.BlockTokens), Slots: c.Scheduler.MaxNumSeqs,
		BatchTokens: int(c.Scheduler.MaxNumBatchedTokens), PoolsPath: e.pools.Path(),
		RopeFactors: e.ropeFactors,
	}
	e.maxModelLen = int(c.Scheduler.MaxModelLen)
	for _, piece := range e.model.Vocabulary {
		e.longestText = max(e.longestText, len(piece.Text)*e.maxModelLen)
	}
	if err := e.stepping.call(ctx, e.settings.StartTimeout, protocol.CallStart, e.start, nil); err != nil {
		return nil, err
	}
	e.keeper = supervise.Keep(e.stepping, e.restart, e.logger)
	return layout.MemoryOver(e.pools.Bytes()), nil
}

func (e *Engine) restart(ctx context.Context) (*process, error) {
	p, model, err := e.launch(ctx)
	if err == nil {
		if model.Identity != e.model.Identity {
			err = fmt.Errorf("%s or llama.cpp has changed, so the cached KV does not fit it; restart kvhost", e.load.Path)
		} else {
			err = p.call(ctx, e.settings.StartTimeout, protocol.CallStart, e.start, nil)
		}
		if err != nil {
			_ = p.Stop()
		}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if err != nil {
		e.markDown(engine.ErrDown)
		return nil, err
	}
	e.markRestartable()
	return p, nil
}

func (e *Engine) markRestartable() {
	if e.restartable == nil || e.restartable.Err() != nil {
		e.restartable, e.markDown = context.WithCancelCause(context.Background())
	}
}

func (e *Engine) whileRestartable() context.Context {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.restartable
}

// await waits for one restart, but for no more once that has failed.
func (e *Engine) await(ctx context.Context) (*process, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(e.whileRestartable(), cancel)()
	p, err := e.keeper.Await(ctx)
	if err != nil {
		return nil, engine.ErrDown
	}
	return p, nil
}

// Release implements [engine.Engine].
func (e *Engine) Release(step *kv.Step) {
	for _, retired := range step.Retired {
		e.sequences.free(retired.Sequence)
	}
}

// Run implements [engine.Engine].
func (e *Engine) Run(ctx context.Context, step *kv.Step, sampling []engine.Sampling) (samples []engine.Sample, err error) {
	p, err := e.await(ctx)
	if err != nil {
		return nil, err
	}
	if p != e.stepping {
		e.stepping = p
		if e.sequences.clear() > 0 {
			return nil, errors.New("the engine was restarted")
		}
	}
	if err := p.call(ctx, e.settings.StepTimeout, protocol.CallStep, e.sequences.plan(step, sampling), &samples); err != nil {
		// What it holds after a refused step is not known.
		return nil, errors.Join(err, p.Stop())
	}
	return samples, nil
}

// Status implements [engine.Engine].
func (e *Engine) Status() engine.Status {
	status := engine.Status{Restarts: int64(e.keeper.Restarts()), Down: e.whileRestartable().Err() != nil}
	if p, running := e.keeper.Current(); running {
		status.PID = p.PID()
	}
	return status
}

// Close stops the process and unmaps the pools.
func (e *Engine) Close() (err error) {
	if e.keeper != nil {
		err = e.keeper.Stop()
	} else {
		err = e.stepping.Stop()
	}
	if e.pools != nil {
		err = errors.Join(err, e.pools.Close())
	}
	return err
}
