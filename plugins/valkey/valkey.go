// Package valkey is the connector for Valkey and Redis, as one server or a cluster.
//
// A chunk is one hash, so the server evicts and expires it whole. Its value is cut into
// fields of pieceBytes, because a server runs one command at a time: no command of ours
// keeps its other clients waiting for more than one piece, however large the chunk.
//
// A store fills a hash of its own and then renames it, unless the chunk is there by then.
// So a chunk is whole or absent, and does not change while it exists. It can still be
// deleted and stored again between two reads of a load, which the load sees by its id.
package valkey

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/kvhost/kvhost/sdk"
)

// Plugin returns the connector, ready for [sdk.Serve].
func Plugin() sdk.Plugin {
	return sdk.NewPlugin("valkey", "Shares chunks between hosts through Valkey or Redis.", defaults, open)
}

const (
	keyPrefix = "kvhost:"

	// A chunk's fields, beside its pieces, which are named 0, 1, 2 and so on.
	idField        = "id"
	piecesField    = "pieces"
	namespaceField = "namespace"
	tenantField    = "tenant"

	pieceBytes = 512 << 10
	// piecesPerTrip trades round trips against what the server must buffer for one client.
	piecesPerTrip = 4

	concurrentJobs = 8
)

type store struct {
	sdk.Connector
	client redis.UniversalClient
	ttl    time.Duration
	// namespace is a digest of the host's.
	namespace string
	erased    atomic.Int64
}

func open(ctx context.Context, env sdk.Env, o options) (sdk.Connector, error) {
	client, err := o.connect(ctx, env)
	if err != nil {
		return nil, err
	}
	digest := sha256.Sum256([]byte(env.Namespace))
	s := &store{client: client, ttl: o.TTL, namespace: fmt.Sprintf("%x", digest[:16])}
	// The client goes on with a cancelled command until its deadline, so it must never see a slot.
	s.Connector = sdk.KeyByKey(s, o.Parallel)
	if err := s.check(ctx, env); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *store) Close() error { return s.client.Close() }

func (s *store) Traits() sdk.Traits {
	return sdk.Traits{Concurrency: concurrentJobs, Persistent: true, Shared: true}
}

func (s *store) Stats(context.Context) ([]sdk.Stat, error) {
	return []sdk.Stat{{Name: sdk.StatErasedChunks, Value: s.erased.Load()}}, nil
}

func nameOf(key sdk.Key) string { return keyPrefix + key.String() }

// Lookup asks for all keys in one round trip to each server. TOUCH counts as a use, so
// the server keeps a hit until its load.
func (s *store) Lookup(ctx context.Context, chunks []sdk.Chunk) ([]sdk.Outcome, error) {
	pipeline := s.client.Pipeline()
	replies := make([]*redis.IntCmd, len(chunks))
	for i, chunk := range chunks {
		replies[i] = pipeline.Touch(ctx, nameOf(chunk.Key))
	}
	err := untilCancelled(ctx, func() error { return execute(ctx, pipeline) })
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	// In a cluster, the servers that are up still answer.
	if err != nil && !slices.ContainsFunc(replies, func(reply *redis.IntCmd) bool { return reply.Err() == nil }) {
		return nil, err
	}
	outcomes := make([]sdk.Outcome, len(chunks))
	for i, reply := range replies {
		switch found, err := reply.Result(); {
		case err != nil:
			outcomes[i] = sdk.Pending
		case found > 0:
			outcomes[i] = sdk.Hit
		default:
			outcomes[i] = sdk.Miss
		}
	}
	return outcomes, nil
}

func (s *store) Has(ctx context.Context, key sdk.Key) (bool, error) {
	found, err := s.client.Touch(ctx, nameOf(key)).Result()
	return found > 0, classify(err)
}

func (s *store) Remove(ctx context.Context, key sdk.Key) error {
	return classify(s.client.Unlink(ctx, nameOf(key)).Err())
}

// execute sends a pipeline, and returns the first error that is not an absent value.
func execute(ctx context.Context, pipeline redis.Pipeliner) error {
	replies, err := pipeline.Exec(ctx)
	for _, reply := range replies {
		if err := reply.Err(); err != nil && !errors.Is(err, redis.Nil) {
			return classify(err)
		}
	}
	if errors.Is(err, redis.Nil) {
		return nil
	}
	return classify(err)
}

// untilCancelled returns when work does, or when ctx ends, which the client does not notice.
func untilCancelled(ctx context.Context, work func() error) error {
	done := make(chan error, 1)
	go func() { done <- work() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// classify gives an error the class that tells the host what to do.
func classify(err error) error {
	switch {
	case redis.IsOOMError(err):
		return fmt.Errorf("%w: %w", sdk.ErrFull, err)
	case redis.IsAuthError(err), redis.IsPermissionError(err):
		return fmt.Errorf("%w: %w", sdk.ErrDenied, err)
	}
	return err
}
