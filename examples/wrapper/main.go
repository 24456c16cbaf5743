// Command wrapper is a connector that wraps another. It keeps only the start of each
// prompt, where system prompts and tool lists are, and so spares a small store the rest.
//
//	connector:
//	  path: ./wrapper
//	  options:
//	    chunks: 16
//	    connector: {name: offloading, options: {memory: 4GiB}}
package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

type options struct {
	Connector sdk.Spec `json:"connector" doc:"the connector to wrap"`
	Chunks    int      `json:"chunks" doc:"how many chunks of each prompt to keep"`
}

var plugin = sdk.NewPlugin("wrapper", "Keeps only the start of each prompt", options{Chunks: 16}, open).WithVersion("0.1.0")

func main() { sdk.Serve(plugin) }

// heads gets every call that it does not define from its child.
type heads struct {
	*client.Child
	chunks sdk.Chunks
}

func open(ctx context.Context, env sdk.Env, o options) (sdk.Connector, error) {
	child, err := client.StartChild(ctx, o.Connector, env, client.ChildOptions{})
	if err != nil {
		return nil, fmt.Errorf("connector: %w", err)
	}
	return &heads{child, sdk.Chunks(o.Chunks)}, nil
}

func (h *heads) Traits() sdk.Traits {
	traits := h.Child.Traits()
	traits.DeclinesStores = true
	return traits
}

func (h *heads) Store(ctx context.Context, chunks []sdk.Chunk) ([]sdk.Outcome, error) {
	isTail := func(c sdk.Chunk) bool { return c.Position >= h.chunks }
	kept, err := h.Child.Store(ctx, slices.DeleteFunc(slices.Clone(chunks), isTail))
	if err != nil {
		return nil, err
	}
	outcomes := make([]sdk.Outcome, len(chunks))
	for i, chunk := range chunks {
		if isTail(chunk) {
			outcomes[i] = sdk.Declined
		} else {
			outcomes[i], kept = kept[0], kept[1:]
		}
	}
	return outcomes, nil
}
