// Command kvhost-connector-valkey keeps KV cache in Valkey or Redis, where many hosts can share it.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/kvhost/kvhost/sdk"
)

type options struct {
	URL string        `json:"url" secret:"true" doc:"the server; redis://127.0.0.1:6379 by default"`
	TTL time.Duration `json:"ttl" doc:"how long a chunk is kept; 0 leaves that to the server"`
}

var plugin = sdk.NewPlugin("valkey", "Keeps KV cache in Valkey or Redis", options{URL: "redis://127.0.0.1:6379"}, open)

func main() { sdk.Serve(plugin) }

type store struct {
	*redis.Client
	ttl time.Duration
}

func open(ctx context.Context, env sdk.Env, o options) (sdk.Connector, error) {
	settings, err := redis.ParseURL(o.URL)
	if err != nil { // It would quote the password.
		return nil, errors.New("url: write redis://[USER:PASSWORD@]HOST:PORT[/DB], rediss://... for TLS, or unix://PATH")
	}
	settings.MaxRetries, settings.DialerRetries = -1, 1 // The host decides when to try again.
	// Left alone, go-redis ignores a call's deadline and gives up after a time of its own.
	settings.ContextTimeoutEnabled = true
	settings.ReadTimeout = cmp.Or(settings.ReadTimeout, env.JobTimeout)
	s := store{redis.NewClient(settings), o.TTL}
	if err := s.Ping(ctx).Err(); err != nil {
		return nil, errors.Join(fmt.Errorf("url: cannot use the server at %s: %w", settings.Addr, err), s.Close())
	}
	return s, nil
}

func (store) Traits() sdk.Traits { return sdk.Traits{Persistent: true, Shared: true} }

func (s store) Lookup(ctx context.Context, chunks []sdk.Chunk) ([]sdk.Outcome, error) {
	replies, err := each(ctx, s, chunks, func(p redis.Pipeliner, c sdk.Chunk) { p.Exists(ctx, name(c.Key)) })
	outcomes := make([]sdk.Outcome, len(chunks))
	for i, reply := range replies {
		if outcomes[i] = sdk.Miss; reply.(*redis.IntCmd).Val() > 0 {
			outcomes[i] = sdk.Hit
		}
	}
	return outcomes, err
}

func (s store) Load(ctx context.Context, chunks []sdk.Chunk) ([]sdk.Result, error) {
	replies, err := each(ctx, s, chunks, func(p redis.Pipeliner, c sdk.Chunk) { p.Get(ctx, name(c.Key)) })
	results := make([]sdk.Result, len(chunks))
	for i, reply := range replies {
		if value, err := reply.(*redis.StringCmd).Result(); err == nil {
			copy(chunks[i].Value, value)
			results[i].Outcome = sdk.Loaded
		} else if errors.Is(err, redis.Nil) {
			results[i].Outcome = sdk.Missing
		}
	}
	return results, err
}

func (s store) Store(ctx context.Context, chunks []sdk.Chunk) ([]sdk.Outcome, error) {
	_, err := each(ctx, s, chunks, func(p redis.Pipeliner, c sdk.Chunk) { p.Set(ctx, name(c.Key), c.Value, s.ttl) })
	return nil, err
}

func (s store) Delete(ctx context.Context, keys []sdk.Key) error {
	_, err := each(ctx, s, keys, func(p redis.Pipeliner, key sdk.Key) { p.Unlink(ctx, name(key)) })
	return err
}

func name(key sdk.Key) string { return "kvhost:" + key.String() }

// each runs one command for each item in a single round trip, and gives an error its class.
func each[T any](ctx context.Context, s store, items []T, queue func(redis.Pipeliner, T)) ([]redis.Cmder, error) {
	pipeline := s.Pipeline()
	for _, item := range items {
		queue(pipeline, item)
	}
	replies, err := pipeline.Exec(ctx)
	switch {
	case errors.Is(err, redis.Nil):
		return replies, nil
	case redis.IsOOMError(err):
		return nil, fmt.Errorf("%w: %w", sdk.ErrFull, err)
	case redis.IsAuthError(err), redis.IsPermissionError(err):
		return nil, fmt.Errorf("%w: %w", sdk.ErrDenied, err)
	}
	return replies, err
}
