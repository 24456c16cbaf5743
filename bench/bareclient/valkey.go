package main

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"
)

// valkeyClient keeps each value as one string, and reads it straight into place.
func valkeyClient(address string) client {
	const parallel = 16
	ctx := context.Background()
	server := redis.NewClient(&redis.Options{Addr: address, PoolSize: parallel, ReadTimeout: time.Minute})
	return client{
		parallel: parallel,
		put:      func(name string, value []byte) error { return server.Set(ctx, name, value, 0).Err() },
		get:      func(name string, value []byte) error { return server.GetToBuffer(ctx, name, value).Err() },
		remove:   func(name string, _ []byte) error { return server.Unlink(ctx, name).Err() },
	}
}
