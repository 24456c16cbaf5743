package sdk_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/kvhost/kvhost/sdk"
)

// mapStore is a whole connector. It keeps chunks in a map, until that is full.
type mapStore struct {
	mu     sync.Mutex
	values map[sdk.Key][]byte
	limit  int
}

func (s *mapStore) Lookup(_ context.Context, chunks []sdk.Chunk) ([]sdk.Outcome, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	outcomes := make([]sdk.Outcome, len(chunks))
	for i, chunk := range chunks {
		outcomes[i] = sdk.Miss
		if s.values[chunk.Key] != nil {
			outcomes[i] = sdk.Hit
		}
	}
	return outcomes, nil
}

func (s *mapStore) Load(_ context.Context, chunks []sdk.Chunk) ([]sdk.Result, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	results := make([]sdk.Result, len(chunks))
	for i, chunk := range chunks {
		results[i].Outcome = sdk.Missing
		if value := s.values[chunk.Key]; value != nil {
			copy(chunk.Value, value)
			results[i].Outcome = sdk.Loaded
		}
	}
	return results, nil
}

func (s *mapStore) Store(_ context.Context, chunks []sdk.Chunk) ([]sdk.Outcome, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.values)+len(chunks) > s.limit {
		return nil, fmt.Errorf("%w: max_chunks is %d", sdk.ErrFull, s.limit)
	}
	for _, chunk := range chunks {
		// Value is the host's memory again once Store returns.
		s.values[chunk.Key] = slices.Clone(chunk.Value)
	}
	return nil, nil // All stored.
}

func (s *mapStore) Delete(_ context.Context, keys []sdk.Key) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range keys {
		delete(s.values, key)
	}
	return nil
}

// This is the main function of a connector. Build it as kvhost-connector-map, put
// it on PATH, and a host finds it as `connector.name: map`.
func Example() {
	type options struct {
		MaxChunks int `json:"max_chunks" doc:"how many chunks to keep"`
	}
	open := func(_ context.Context, _ sdk.Env, o options) (sdk.Connector, error) {
		return &mapStore{values: map[sdk.Key][]byte{}, limit: o.MaxChunks}, nil
	}
	sdk.Serve(sdk.NewPlugin("map", "Keeps chunks in a map.", options{MaxChunks: 1000}, open))
}

// A connector is a plain Go value, so a test can call it without a host.
func ExampleConnector() {
	ctx := context.Background()
	var connector sdk.Connector = &mapStore{values: map[sdk.Key][]byte{}, limit: 1}
	first := sdk.Chunk{Key: sdk.Key{1}, Value: []byte("kv")}
	second := sdk.Chunk{Key: sdk.Key{2}, Value: []byte("kv")}

	fmt.Println(connector.Store(ctx, []sdk.Chunk{first}))
	fmt.Println(connector.Store(ctx, []sdk.Chunk{second}))
	fmt.Println(connector.Lookup(ctx, []sdk.Chunk{first, second}))
	// Output:
	// [] <nil>
	// [] full: max_chunks is 1
	// [hit miss] <nil>
}

func ExampleDecodeOptions() {
	options := struct {
		Memory  sdk.Size      `json:"memory"`
		Timeout time.Duration `json:"timeout"`
		Dir     sdk.Path      `json:"dir"`
	}{Timeout: time.Second}

	err := sdk.DecodeOptions(map[string]any{"memory": "1.5GiB", "dir": "kv"}, &options, "/etc/kvhost")
	fmt.Println(options, err)
	fmt.Println(sdk.DecodeOptions(map[string]any{"memroy": 1}, &options, ""))
	// Output:
	// {1536MiB 1s /etc/kvhost/kv} <nil>
	// memroy: unknown key; did you mean "memory"?
}

// A prompt of 1,000 tokens has three whole chunks of 256. Under the default retention a
// recurrent group stores only the state after the last, and full attention all three.
func ExampleReach_ChunkMask() {
	for _, kind := range []sdk.GroupKind{sdk.Full, sdk.Recurrent} {
		reach := sdk.Reach{Kind: kind, BlockTokens: 256, Alignment: 256, Boundaries: []sdk.Tokens{1000}}
		mask := reach.ChunkMask(0, 3, 1)
		fmt.Println(kind, mask.Has(0), mask.Has(1), mask.Has(2))
	}
	// Output:
	// full true true true
	// recurrent false false true
}
