// Package mooncake is the connector for Mooncake Store, a cache that pools the
// memory of many machines.
//
// Mooncake's wheel exports no C interface, so its client runs in a Python sidecar
// that maps the transfer window. This package sends it keys and offsets.
package mooncake

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/kvhost/kvhost/sdk"
)

const (
	keyRoot = "kvhost/"
	// Transfers go in small batches, because one cannot be cancelled and fails as a
	// whole if it outlasts its lease.
	batchChunks = 128
	batchBytes  = 32 << 20
	// longestWrite is how long a reset allows for another host's batch to be written.
	longestWrite = time.Second

	segmentSource = "segment"
)

// Plugin returns the connector, ready for [sdk.Serve].
func Plugin() sdk.Plugin {
	return sdk.NewPlugin("mooncake", "Shares chunks between hosts through a Mooncake Store.", defaults, open)
}

type connector struct {
	connection *connection
	// lender is nil unless this host lends a segment. That has a process of its own, since
	// the segment dies with its process, and ending a transfer early kills the other one.
	lender *connection
	window []byte
	erased atomic.Int64
	// prefix starts every key of the namespace. It is hashed so that any text can
	// be a namespace, and none is the start of another.
	prefix string
	traits sdk.Traits
}

func open(ctx context.Context, env sdk.Env, o options) (sdk.Connector, error) {
	s, warnings, err := o.resolve(thisMachine(), env.MaxValueBytes)
	if err != nil {
		return nil, err
	}
	for _, warning := range warnings {
		env.Logger.Warn(warning)
	}
	namespace := sha256.Sum256([]byte(env.Namespace))
	c := &connector{
		window: env.Window, prefix: fmt.Sprintf("%s%x/", keyRoot, namespace[:16]),
		traits: sdk.Traits{Concurrency: o.Concurrency, Shared: true, Persistent: s.SegmentBytes == 0},
	}
	caller, lender := s.split()
	if lender.SegmentBytes > 0 {
		lending := launcher{python: o.interpreter(env.Dir), lendsSegment: true, env: env}
		lending.env.Logger = env.Logger.Named(segmentSource)
		if c.lender, err = openConnection(ctx, lending, lender); err != nil {
			return nil, err
		}
	}
	c.connection, err = openConnection(ctx, launcher{python: o.interpreter(env.Dir), transfers: o.Concurrency, env: env}, caller)
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *connector) Lookup(ctx context.Context, chunks []sdk.Chunk) ([]sdk.Outcome, error) {
	if len(chunks) == 0 {
		return nil, nil
	}
	codes, err := c.connection.call(ctx, request{Op: "exists", Keys: c.names(chunks)})
	if err != nil {
		return nil, err
	}
	outcomes := slices.Repeat([]sdk.Outcome{sdk.Miss}, len(codes))
	for i, code := range codes {
		if code > 0 {
			outcomes[i] = sdk.Hit
		}
	}
	return outcomes, nil
}

func (c *connector) Load(ctx context.Context, chunks []sdk.Chunk) ([]sdk.Result, error) {
	codes, err := c.transfer(ctx, "get", chunks)
	if len(codes) == 0 {
		return nil, err
	}
	if err := c.getDamagedAgain(ctx, chunks, codes); err != nil {
		return nil, err
	}
	results := make([]sdk.Result, len(chunks))
	for i, code := range codes {
		switch {
		case code == status(len(chunks[i].Value)):
			results[i].Outcome = sdk.Loaded
		case code.absent():
			results[i].Outcome = sdk.Missing
		default:
			sdk.FailChunk(ctx, chunks[i].Key, cmp.Or(code.err(), fmt.Errorf("the value has %d bytes, and its slot %d", code, len(chunks[i].Value))))
		}
	}
	return results, nil
}

// getDamagedAgain updates the statuses of values whose seals are wrong. A removal frees a value
// even while it is read, and the read then succeeds with whatever has taken its place.
// One that is wrong twice is damaged in the store, and is left for the host to reject.
func (c *connector) getDamagedAgain(ctx context.Context, chunks []sdk.Chunk, codes []status) error {
	var damaged []sdk.Chunk
	var places []int
	for i, code := range codes {
		if code == status(len(chunks[i].Value)) && !sdk.Verify(chunks[i].Key, chunks[i].Value) {
			damaged = append(damaged, chunks[i])
			places = append(places, i)
		}
	}
	again, err := c.transfer(ctx, "get", damaged)
	for i, code := range again {
		codes[places[i]] = code
	}
	return err
}

func (c *connector) Store(ctx context.Context, chunks []sdk.Chunk) ([]sdk.Outcome, error) {
	codes, err := c.transfer(ctx, "put", chunks)
	outcomes := make([]sdk.Outcome, len(chunks))
	var refusal error
	for i, code := range codes {
		switch problem := code.storeErr(); {
		case problem == nil:
			outcomes[i] = sdk.Stored
			c.connection.noteStored(len(chunks[i].Value))
		case sdk.IsRefusal(problem):
			outcomes[i] = sdk.Declined
			refusal = problem
		default:
			sdk.FailChunk(ctx, chunks[i].Key, problem)
			err = cmp.Or(err, problem)
		}
	}
	if slices.Contains(outcomes, sdk.Stored) {
		return outcomes, nil
	}
	return outcomes, cmp.Or(err, refusal)
}

// transfer returns the statuses of the chunks that it got to before any error.
func (c *connector) transfer(ctx context.Context, op string, chunks []sdk.Chunk) ([]status, error) {
	var all []status
	for batch := range batches(chunks) {
		r := request{Op: op, Keys: c.names(batch)}
		for _, chunk := range batch {
			r.Offsets, r.Sizes = append(r.Offsets, c.offset(chunk.Value)), append(r.Sizes, len(chunk.Value))
		}
		codes, err := c.connection.call(ctx, r)
		if err != nil {
			return all, err
		}
		all = append(all, codes...)
	}
	return all, nil
}

// largestBatch returns the most bytes that batches puts together.
func largestBatch(maxValueBytes int) int {
	return max(min(batchChunks*maxValueBytes, batchBytes), maxValueBytes)
}

// batches splits chunks in order. A repeated key starts a new batch, because
// Mooncake would report success for both but fill only the last slot.
func batches(chunks []sdk.Chunk) iter.Seq[[]sdk.Chunk] {
	return func(yield func([]sdk.Chunk) bool) {
		start, bytes, seen := 0, 0, map[sdk.Key]bool{}
		for i, chunk := range chunks {
			if i > start && (i-start == batchChunks || bytes+len(chunk.Value) > batchBytes || seen[chunk.Key]) {
				if !yield(chunks[start:i]) {
					return
				}
				start, bytes = i, 0
				clear(seen)
			}
			bytes += len(chunk.Value)
			seen[chunk.Key] = true
		}
		if start < len(chunks) {
			yield(chunks[start:])
		}
	}
}

func (c *connector) Delete(ctx context.Context, keys []sdk.Key) error {
	if len(keys) == 0 {
		return nil
	}
	r := request{Op: "remove"}
	for _, key := range keys {
		r.Keys = append(r.Keys, c.name(key))
	}
	_, err := c.remove(ctx, r)
	return err
}

// Reset removes twice. The master passes over keys that are being written, and does not
// say so; by the second time those writes have ended.
func (c *connector) Reset(ctx context.Context) error {
	removeAll := func() error {
		removed, err := c.remove(ctx, request{Op: "remove_matching", Pattern: "^" + c.prefix, limit: longestStart})
		c.erased.Add(removed)
		return err
	}
	if err := removeAll(); err != nil {
		return err
	}
	select {
	case <-time.After(longestWrite):
		return removeAll()
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *connector) remove(ctx context.Context, r request) (counted int64, err error) {
	codes, err := c.connection.call(ctx, r)
	for _, code := range codes {
		counted += int64(max(code, 0))
		if !code.absent() {
			err = cmp.Or(err, code.err())
		}
	}
	return counted, err
}

func (c *connector) Stats(context.Context) ([]sdk.Stat, error) {
	connected := sdk.Stat{Name: "connected", Gauge: true}
	if up, _ := c.connection.state(); up != nil {
		connected.Value = 1
	}
	restarts := c.connection.sidecars.Restarts()
	if c.lender != nil {
		restarts += c.lender.sidecars.Restarts()
	}
	return []sdk.Stat{connected, {Name: sdk.StatRestarts, Value: int64(restarts)}, {Name: sdk.StatErasedChunks, Value: c.erased.Load()}}, nil
}

func (c *connector) Health() []sdk.Health {
	all := []sdk.Health{c.connection.health()}
	if c.lender != nil {
		segment := c.lender.health()
		segment.Source = segmentSource
		all = append(all, segment)
	}
	return all
}

func (c *connector) Traits() sdk.Traits { return c.traits }

func (c *connector) Close() error { return errors.Join(c.connection.close(), c.lender.close()) }

func (c *connector) name(key sdk.Key) string { return c.prefix + key.String() }

func (c *connector) names(chunks []sdk.Chunk) []string {
	names := make([]string, len(chunks))
	for i, chunk := range chunks {
		names[i] = c.name(chunk.Key)
	}
	return names
}

// offset returns where a slot starts in the window. The sidecar checks its bounds.
func (c *connector) offset(slot []byte) int {
	return int(uintptr(unsafe.Pointer(unsafe.SliceData(slot))) - uintptr(unsafe.Pointer(unsafe.SliceData(c.window))))
}
