package bench

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

const (
	lookupKeys = 16
	// A round makes this many lookups, or as many as it can in lookupSpan.
	roundLookups = 200
	lookupSpan   = time.Second
)

// round is one pass over the working set, under keys of its own.
type round struct {
	copy, store, load time.Duration
	lookups           []time.Duration
	stored, loaded    int // chunks
}

func randomKey() (key sdk.Key) {
	rand.Read(key[:])
	return key
}

func (s *session) play(ctx context.Context) (r round, err error) {
	r.copy = s.copyPlainly()
	for i := range s.chunks {
		c := &s.chunks[i]
		c.key, c.stored, c.loaded = randomKey(), false, false
		clear(c.destination)
	}
	s.offered = true
	if r.store, err = s.storeAll(ctx); err != nil {
		return r, err
	}
	if r.lookups, err = s.timeLookups(ctx); err != nil {
		return r, err
	}
	if s.BeforeLoads != nil {
		if err := s.BeforeLoads(ctx); err != nil {
			return r, err
		}
	}
	if r.load, err = s.runJobs(ctx, s.load); err != nil {
		return r, err
	}
	for _, c := range s.chunks {
		if c.stored {
			r.stored++
		}
		if c.loaded {
			r.loaded++
		}
		if c.loaded && !bytes.Equal(c.source, c.destination) {
			return r, fmt.Errorf("chunk %v passed its seal with wrong bytes; this is a bug in kvhost", c.key)
		}
	}
	return r, s.forget(ctx)
}

// copyPlainly is the yardstick. It moves the very memory that stores read and
// loads write, so the processor's caches help it as much as they help them.
func (s *session) copyPlainly() time.Duration {
	began := time.Now()
	for _, c := range s.chunks {
		copy(c.destination, c.source)
	}
	return time.Since(began)
}

// storeAll includes the flush, or a connector could look fast by putting work off.
func (s *session) storeAll(ctx context.Context) (time.Duration, error) {
	began := time.Now()
	_, err := s.runJobs(ctx, s.store)
	if err == nil {
		err = s.call(ctx, client.OpFlush, s.process.Flush)
	}
	return time.Since(began), err
}

// runJobs spreads the chunks over jobs, each with its own part of the window, and
// stops at the first error.
func (s *session) runJobs(ctx context.Context, job func(context.Context, []chunk, []sdk.Chunk) error) (time.Duration, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	batches := slices.Collect(slices.Chunk(s.chunks, s.jobLength))
	var taken atomic.Int64
	var lanes sync.WaitGroup
	began := time.Now()
	for part := range slices.Chunk(s.env.Window, s.jobLength*s.stride) {
		lanes.Go(func() {
			for n := taken.Add(1); n <= int64(len(batches)) && ctx.Err() == nil; n = taken.Add(1) {
				slots := withoutValues(batches[n-1])
				for i := range slots {
					slots[i].Value = part[i*s.stride:][:s.env.MaxValueBytes]
				}
				if err := job(ctx, batches[n-1], slots); err != nil {
					fail(err)
				}
			}
		})
	}
	lanes.Wait()
	return time.Since(began), context.Cause(ctx)
}

func withoutValues(batch []chunk) []sdk.Chunk {
	keys := make([]sdk.Chunk, len(batch))
	for i, c := range batch {
		keys[i] = sdk.Chunk{Key: c.key, Position: sdk.Chunks(i)}
	}
	return keys
}

func (s *session) store(ctx context.Context, batch []chunk, slots []sdk.Chunk) error {
	for i, slot := range slots {
		client.Gather(slot.Key, slot.Value, batch[i].source)
	}
	return s.call(ctx, client.OpStore, func(ctx context.Context) error {
		outcomes, err := s.process.Store(ctx, slots)
		for i, outcome := range outcomes {
			batch[i].stored = outcome == sdk.Stored
		}
		if errors.Is(err, sdk.ErrFull) || errors.Is(err, sdk.ErrTooLarge) {
			return nil
		}
		return err
	})
}

func (s *session) load(ctx context.Context, batch []chunk, slots []sdk.Chunk) error {
	for _, slot := range slots {
		client.Spoil(slot.Value)
	}
	return s.call(ctx, client.OpLoad, func(ctx context.Context) error {
		results, err := s.process.Load(ctx, slots)
		for i, result := range results {
			c := &batch[i]
			if c.loaded = result.Outcome == sdk.Loaded; c.loaded && !client.Scatter(c.key, slots[i].Value, c.destination) {
				err = cmp.Or(err, fmt.Errorf("chunk %v came back with wrong bytes", c.key))
			}
		}
		return err
	})
}

// timeLookups makes one lookup at a time, of keys that were offered.
func (s *session) timeLookups(ctx context.Context) (took []time.Duration, _ error) {
	for first := time.Now(); len(took) == 0 || len(took) < roundLookups && time.Since(first) < lookupSpan; {
		keys := make([]sdk.Chunk, lookupKeys)
		for i := range keys {
			keys[i] = sdk.Chunk{Key: s.chunks[(len(took)*lookupKeys+i)%len(s.chunks)].key, Position: sdk.Chunks(i)}
		}
		began := time.Now()
		if err := s.call(ctx, client.OpLookup, func(ctx context.Context) error { return s.lookup(ctx, keys) }); err != nil {
			return nil, err
		}
		took = append(took, time.Since(began))
	}
	return took, nil
}

// lookup asks again while a key is pending, until lookup_timeout, as a host does.
func (s *session) lookup(ctx context.Context, keys []sdk.Chunk) error {
	for deadline := time.Now().Add(s.spec.LookupTimeout); ; time.Sleep(time.Millisecond) {
		outcomes, err := s.process.Lookup(ctx, keys)
		if !slices.Contains(outcomes, sdk.Pending) || time.Now().After(deadline) || ctx.Err() != nil {
			return err
		}
	}
}
