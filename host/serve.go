package host

import (
	"context"
	"fmt"
	"net"

	"github.com/kvhost/kvhost/host/internal/engine/llama"
	"github.com/kvhost/kvhost/host/internal/engine/synthetic"
	"github.com/kvhost/kvhost/host/internal/enginecore"
	"github.com/kvhost/kvhost/host/internal/serve/api"
)

// Serve answers OpenAI-compatible requests until ctx ends, and then drains. It calls
// ready once the engine and the connector have started.
func Serve(ctx context.Context, o Options, ready func(address net.Addr, model string)) error {
	// A bad address is told at once, but while a model loads, probes are refused and not kept waiting.
	listener, err := o.listen(ctx)
	if err != nil {
		return err
	}
	_ = listener.Close()
	asRead := o
	var model *llama.Engine
	if o.Config.Model.Path != "" {
		if model, err = o.loadModel(ctx); err != nil {
			return err
		}
		defer model.Close()
	}
	parts := enginecore.Options{Config: o.Config, Engine: model, Tokenizer: model, OutlastOutage: true}
	if model != nil {
		// In the keys, the weights stand for whatever name they are served under.
		o.Config.Model.Name = model.Identity()
	}
	if parts.Layout, parts.Target, err = o.prepare(); err != nil {
		return err
	}
	o.warnOfShortPools(parts.Layout)
	if model == nil {
		var unmap func()
		if parts.Memory, unmap, err = mapPools(parts.Layout); err != nil {
			return err
		}
		defer unmap()
		served := &synthetic.Served{Engine: synthetic.New(o.Config.Model, parts.Layout, parts.Memory)}
		if o.Config.Synthetic.Paced {
			served.Pace = o.Config.Replay
		}
		parts.Engine = served
		parts.Tokenizer = synthetic.Tokenizer{}
		parts.Instant = !o.Config.Synthetic.Paced
	} else if parts.Memory, err = model.Start(ctx, o.Config, parts.Layout); err != nil {
		return startError(ctx, err)
	}
	if listener, err = o.listen(ctx); err != nil {
		return err
	}
	defer listener.Close()
	if o.Config.KVEvents.Enabled() {
		if parts.Events, err = enginecore.OpenEvents(parts); err != nil {
			return inputError{err}
		}
		defer parts.Events.Close()
	}
	s, err := api.New(ctx, api.Options{
		Options: parts, ReadConfig: asRead.rereader(parts.Layout.LargestChunkBytes(), nil), AccessLog: o.AccessLog,
		Describe: describeServer(o.Config, parts.Config.Model.Name, listener.Addr()),
	})
	if err != nil {
		return startError(ctx, err)
	}
	if o.Record != nil {
		stop := s.Record(o.Record)
		defer stop()
	}
	ctx, stopReloading := context.WithCancel(ctx)
	defer stopReloading()
	s.Control().Listen()
	go o.reloadOnSignal(ctx, s.Control())
	ready(listener.Addr(), parts.Config.Model.Name)
	return s.Serve(ctx, listener)
}

func (o Options) listen(ctx context.Context) (net.Listener, error) {
	listener, err := api.Listen(ctx, o.Config.Server.Listen)
	if err != nil {
		return nil, inputError{fmt.Errorf("server.listen: %w; choose another address with --listen", err)}
	}
	return listener, nil
}

// loadModel also completes the configuration with what the model decides.
func (o *Options) loadModel(ctx context.Context) (*llama.Engine, error) {
	model, err := llama.Load(ctx, o.Config, o.logger())
	if err != nil {
		return nil, startError(ctx, err)
	}
	if o.Config, err = model.Configure(o.Config, machineMemory()); err != nil {
		_ = model.Close()
		return nil, inputError{err}
	}
	return model, nil
}
