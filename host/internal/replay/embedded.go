package replay

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// embedded is a connector in this process. Each call has ended by the time that it
// is sent, so nothing contains the connector's faults: it is for one that is built
// in, never waits and does no work in the background.
type embedded struct {
	connector sdk.Connector
	spec      sdk.Spec
	window    *client.Window
}

func openEmbedded(ctx context.Context, plugin sdk.Plugin, target connector.Target) (*embedded, error) {
	window, err := client.NewWindow(target.WindowBytes)
	if err != nil {
		return nil, err
	}
	env := target.Env
	env.Window = window.Bytes()
	opened, err := plugin.Open(ctx, env, target.Spec.Options)
	if err != nil {
		_ = window.Close()
		return nil, fmt.Errorf("connector %q: %w", plugin.Name(), err)
	}
	return &embedded{connector: opened, spec: target.Spec, window: window}, nil
}

func (e *embedded) SendInOrder(hints []sdk.Chain, calls ...*client.Call) {
	if hinter, ok := e.connector.(sdk.Hinter); ok {
		for _, chain := range hints {
			hinter.Hint(chain)
		}
	}
	for _, call := range calls {
		results, err := e.run(context.Background(), call)
		call.Done(client.Reply{Results: results, Err: err})
	}
}

func (e *embedded) run(ctx context.Context, call *client.Call) ([]sdk.Result, error) {
	locator, locates := e.connector.(sdk.Locator)
	var outcomes []sdk.Outcome
	var err error
	switch {
	case call.Op == client.OpLoad:
		return e.connector.Load(ctx, call.Chunks)
	case call.Op == client.OpLookup && locates:
		return locator.Locate(ctx, call.Chunks)
	case call.Op == client.OpLookup:
		outcomes, err = e.connector.Lookup(ctx, call.Chunks)
	case call.Op == client.OpStore:
		outcomes, err = e.connector.Store(ctx, call.Chunks)
	default:
		// A session deletes only what fails its seal, which a plan takes for a fault.
		return nil, fmt.Errorf("a connector in this process takes no %v", call.Op)
	}
	results := make([]sdk.Result, len(call.Chunks))
	for i := range results {
		results[i].Outcome = sdk.Stored
		if outcomes != nil {
			results[i].Outcome = outcomes[i]
		}
	}
	return results, err
}

func (e *embedded) Concurrency() int {
	var traits sdk.Traits
	if declarer, ok := e.connector.(sdk.TraitsDeclarer); ok {
		traits = declarer.Traits()
	}
	return cmp.Or(traits.Concurrency, 1)
}

func (e *embedded) Release() {
	if closer, ok := e.connector.(io.Closer); ok {
		_ = closer.Close() // It has nothing that outlasts it.
	}
	_ = e.window.Close()
}

func (e *embedded) Window() []byte    { return e.window.Bytes() }
func (e *embedded) Spec() sdk.Spec    { return e.spec }
func (*embedded) Cancel(*client.Call) {}
func (*embedded) Violations() int64   { return 0 }
func (*embedded) Err() error          { return nil }
