package client_test

import (
	"context"
	"fmt"
	"log"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// A host starts a connector, stores one chunk through the transfer window, and loads it back.
func ExampleStart() {
	ctx := context.Background()
	kv := []byte("attention state")
	length, _ := client.SlotFor(len(kv))
	window, err := client.NewWindow(1 << 20)
	if err != nil {
		log.Fatal(err)
	}
	defer window.Close()

	// Here the connector is this test program. A Name would find an installed one.
	spec := sdk.Spec{Path: sdk.Path(self), Args: []string{"scripted"}}
	connector, err := client.Start(ctx, spec, sdk.Env{Window: window.Bytes(), WindowPath: window.Path(), MaxValueBytes: length})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = connector.Stop() }()

	chunk := sdk.Chunk{Key: sdk.Key{31: 1}, Value: window.Bytes()[:length]}
	client.Gather(chunk.Key, chunk.Value, kv)
	fmt.Println(connector.Store(ctx, []sdk.Chunk{chunk}))

	client.Spoil(chunk.Value)
	if _, err := connector.Load(ctx, []sdk.Chunk{chunk}); err != nil {
		log.Fatal(err)
	}
	loaded := make([]byte, len(kv))
	whole := client.Scatter(chunk.Key, chunk.Value, loaded)
	fmt.Println(string(loaded), whole)
	// Output:
	// [stored] <nil>
	// attention state true
}
