package valkey

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/kvhost/kvhost/sdk"
)

const keysPerScan = 1000

func (s *store) Reset(ctx context.Context) error {
	return s.erase(ctx, func(any) bool { return true })
}

func (s *store) DropTenant(ctx context.Context, tenant sdk.Tenant) error {
	return s.erase(ctx, func(label any) bool { return label == tenant.String() })
}

// erase reads the labels of every chunk, and deletes those of the namespace whose tenant is
// chosen. An index would be quicker, but the server could evict it and keep the chunks.
func (s *store) erase(ctx context.Context, chosen func(tenant any) bool) error {
	var unlabelled atomic.Int64
	eraseAmong := func(names []string) error {
		pipeline := s.client.Pipeline()
		labels := make([]*redis.SliceCmd, len(names))
		for i, name := range names {
			labels[i] = pipeline.HMGet(ctx, name, namespaceField, tenantField)
		}
		_, _ = pipeline.Exec(ctx)
		for i, reply := range labels {
			switch label, err := reply.Result(); {
			case isString(err):
				unlabelled.Add(1)
			case err != nil:
				return classify(err)
			case label[0] == s.namespace && chosen(label[1]):
				pipeline.Unlink(ctx, names[i])
			}
		}
		s.erased.Add(int64(pipeline.Len()))
		return execute(ctx, pipeline)
	}
	err := untilCancelled(ctx, func() error {
		return s.forEachServer(ctx, func(ctx context.Context, server *redis.Client) error { return scan(ctx, server, eraseAmong) })
	})
	if err == nil && unlabelled.Load() > 0 {
		return fmt.Errorf("%w: %d chunks from kvhost-connector-valkey name no namespace or tenant, and remain; delete the strings named %s* on the server",
			sdk.ErrDenied, unlabelled.Load(), keyPrefix)
	}
	return err
}

func scan(ctx context.Context, server *redis.Client, visit func(names []string) error) error {
	for cursor := uint64(0); ; {
		names, next, err := server.Scan(ctx, cursor, keyPrefix+"*", keysPerScan).Result()
		if err != nil {
			return classify(err)
		}
		if err := visit(names); err != nil || next == 0 {
			return err
		}
		cursor = next
	}
}
