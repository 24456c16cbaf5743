package offloading

import (
	"context"
	"slices"

	"github.com/kvhost/kvhost/plugins/offloading/internal/memory"
	"github.com/kvhost/kvhost/sdk"
)

// memoryOnly is the connector without a disk tier. It has no background work, so
// it is no Flusher, which saves replay a round trip after every call.
type memoryOnly struct {
	memory   *memory.Tier
	requests *requests
}

func newMemoryOnly(tier *memory.Tier, threshold int) *memoryOnly {
	visit := func(r *request, chain []sdk.Chunk) { r.memory = tier.Begin(chain) }
	return &memoryOnly{memory: tier, requests: newRequests(threshold, visit)}
}

func (c *memoryOnly) Traits() sdk.Traits {
	return sdk.Traits{Concurrency: concurrency, DeclinesStores: c.requests.threshold > 1}
}

func (c *memoryOnly) Hint(chain sdk.Chain) { c.requests.hint(chain) }

func (c *memoryOnly) Lookup(_ context.Context, chunks []sdk.Chunk) ([]sdk.Outcome, error) {
	c.requests.lookup(chunks)
	outcomes := slices.Repeat([]sdk.Outcome{sdk.Miss}, len(chunks))
	c.memory.Lookup(chunks, outcomes)
	return outcomes, nil
}

func (c *memoryOnly) Load(ctx context.Context, chunks []sdk.Chunk) ([]sdk.Result, error) {
	r := c.requests.of(chunks)
	return each(ctx, chunks, func(chunk sdk.Chunk) sdk.Result {
		return resultOf(c.memory.Load(r.memory, chunk), memory.Source)
	})
}

func (c *memoryOnly) Store(ctx context.Context, chunks []sdk.Chunk) ([]sdk.Outcome, error) {
	r := c.requests.of(chunks)
	return each(ctx, chunks, func(chunk sdk.Chunk) sdk.Outcome {
		if c.requests.admits(r, chunk.Key) && keep(c.memory, r, chunk) {
			return sdk.Stored
		}
		return sdk.Declined
	})
}

func (c *memoryOnly) Delete(_ context.Context, keys []sdk.Key) error {
	c.memory.Delete(keys)
	return nil
}

func (c *memoryOnly) Reset(context.Context) error {
	c.memory.Reset()
	return nil
}

func (c *memoryOnly) Stats(context.Context) ([]sdk.Stat, error) { return c.memory.Stats(), nil }

func (c *memoryOnly) Close() error { return c.memory.Close() }

// each answers for one chunk after another, until ctx ends.
func each[T any](ctx context.Context, chunks []sdk.Chunk, answer func(sdk.Chunk) T) ([]T, error) {
	answers := make([]T, len(chunks))
	for i, chunk := range chunks {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		answers[i] = answer(chunk)
	}
	return answers, nil
}

// keep offers a chunk to the memory tier, and reports whether it took it.
func keep(tier *memory.Tier, r *request, chunk sdk.Chunk) bool {
	value := tier.Store(r.memory, chunk)
	if value != nil {
		value.Release()
	}
	return value != nil
}

func resultOf(outcome sdk.Outcome, source string) sdk.Result {
	if outcome != sdk.Loaded {
		source = ""
	}
	return sdk.Result{Outcome: outcome, Source: source}
}
