package host

import (
	"context"
	"fmt"
	"net"

	"github.com/kvhost/kvhost/host/internal/loop"
	"github.com/kvhost/kvhost/host/internal/server"
	"github.com/kvhost/kvhost/host/internal/synthetic"
)

// Serve answers OpenAI-compatible requests from the synthetic engine until ctx
// ends, and then drains. It calls ready once the connector has started.
func Serve(ctx context.Context, o Options, ready func(net.Addr)) error {
	layout, target, err := o.prepare()
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", o.Config.Server.Listen)
	if err != nil {
		return inputError{fmt.Errorf("server.listen: %w; choose another address with --listen", err)}
	}
	defer listener.Close()
	memory := layout.NewMemory()
	s, err := server.New(ctx, loop.Options{
		Config: o.Config, Layout: layout, Memory: memory, Target: target,
		Engine: synthetic.Writer{Engine: synthetic.New(o.Config.Model, layout, memory)}, Tokenizer: synthetic.Tokenizer{},
	})
	if err != nil {
		return startError(ctx, err)
	}
	ready(listener.Addr())
	return s.Serve(ctx, listener)
}
