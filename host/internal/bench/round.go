package bench

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk"
)

const (
	lookupKeys = 16
	// A round times this many single calls of each kind, or as many as it can in singleCallSpan.
	singleCalls    = 200
	singleCallSpan = 250 * time.Millisecond
)

// round is one pass over the working set, under keys of its own.
type round struct {
	copy, store, load time.Duration
	// lookups and singleLoads were made one at a time.
	lookups, singleLoads []time.Duration
	stored, loaded       int // chunks
}

func randomKey() (key sdk.Key) {
	rand.Read(key[:])
	return key
}

// fitToTime returns how many chunks the connector stores in about the round time.
func (r *rig) fitToTime(ctx context.Context, most int) (int, error) {
	const growth = 4
	for count := r.Jobs; r.RoundTime > 0 && count < most; count *= growth {
		_, took, err := r.storeAll(ctx, count)
		if err == nil {
			err = r.forget(ctx)
		}
		if err != nil || took*growth > r.RoundTime {
			return min(max(int(float64(count)*float64(r.RoundTime)/float64(max(took, 1))), count), most), err
		}
	}
	return most, nil
}

func (r *rig) play(ctx context.Context, count int) (result round, err error) {
	result.copy = r.copyPlainly(count)
	clear(r.memory.destinations[:count*r.memory.size])
	if result.stored, result.store, err = r.storeAll(ctx, count); err != nil {
		return result, err
	}
	if result.lookups, err = r.timeSingly(ctx, r.lookUp); err != nil {
		return result, err
	}
	if r.BeforeLoads != nil {
		if err := r.BeforeLoads(ctx); err != nil {
			return result, err
		}
	}
	if result.loaded, result.load, err = r.loadAll(ctx); err != nil {
		return result, err
	}
	if result.singleLoads, err = r.timeSingly(ctx, r.loadOne); err != nil {
		return result, err
	}
	return result, r.forget(ctx)
}

// copyPlainly is the yardstick. It moves the very memory that stores read and
// loads write, so the processor's caches help it as much as they help them.
func (r *rig) copyPlainly(count int) time.Duration {
	began := time.Now()
	for i := range count {
		copy(r.memory.Block(0, r.memory.destination(i)), r.memory.Block(0, r.memory.source(i)))
	}
	return time.Since(began)
}

// jobs splits the round's chunks evenly over the jobs, with their blocks on one side.
func (r *rig) jobs(block func(i int) kv.Block) [][]transfer.Chunk {
	chunks := slices.Clone(r.chunks)
	for i := range chunks {
		chunks[i].Blocks = []kv.Block{block(i)}
	}
	return slices.Collect(slices.Chunk(chunks, r.chunksInJob(sdk.Size(r.memory.size), len(chunks))))
}

// storeAll includes the flush, or a connector could look fast by putting work off.
func (r *rig) storeAll(ctx context.Context, count int) (stored int, took time.Duration, err error) {
	outcomes := make([]sdk.Outcome, count)
	r.chunks = make([]transfer.Chunk, count)
	for i := range r.chunks {
		r.chunks[i] = transfer.Chunk{Key: randomKey(), Position: sdk.Chunks(i), Bytes: r.memory.size, Accepted: &outcomes[i]}
	}
	jobs := r.jobs(r.memory.source)
	began := time.Now()
	for _, job := range jobs {
		r.tracker.Store(job)
	}
	if err := r.await(ctx, r.tracker.Idle); err != nil {
		return 0, 0, err
	}
	if err := r.flush(ctx); err != nil {
		return 0, 0, fmt.Errorf("a flush failed: %w", err)
	}
	took = time.Since(began)
	for _, outcome := range outcomes {
		if outcome == sdk.Stored {
			stored++
		}
	}
	return stored, took, nil
}

func (r *rig) flush(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, r.target.Spec.JobTimeout)
	defer cancel()
	plugin, err := r.session.Await(ctx)
	if err != nil {
		return err
	}
	return plugin.Flush(ctx)
}

// loadAll starts only a few loads ahead, since each has a deadline from its start.
func (r *rig) loadAll(ctx context.Context) (loaded int, took time.Duration, err error) {
	jobs := r.jobs(r.memory.destination)
	var loads []*transfer.Load
	began := time.Now()
	err = r.await(ctx, func() bool {
		unfinished := 0
		for _, load := range loads {
			if !load.Done() {
				unfinished++
			}
		}
		for ; unfinished < 2*r.Jobs && len(loads) < len(jobs) && r.session.Link() != nil; unfinished++ {
			loads = append(loads, r.tracker.StartLoad(jobs[len(loads)], transfer.LoadOptions{}))
		}
		r.session.Send()
		return unfinished == 0
	})
	took = time.Since(began)
	for _, load := range loads {
		for _, n := range load.TakeVerified() {
			i := int(load.Chunks[n].Position)
			if !bytes.Equal(r.memory.Block(0, r.memory.source(i)), r.memory.Block(0, r.memory.destination(i))) {
				return 0, 0, fmt.Errorf("chunk %v passed its seal with wrong bytes; this is a bug in kvhost", load.Chunks[n].Key)
			}
			loaded++
		}
	}
	return loaded, took, err
}

// timeSingly makes one call at a time.
func (r *rig) timeSingly(ctx context.Context, call func(ctx context.Context, n int) error) ([]time.Duration, error) {
	var took []time.Duration
	for first := time.Now(); len(took) == 0 || len(took) < singleCalls && time.Since(first) < singleCallSpan; {
		began := time.Now()
		if err := call(ctx, len(took)); err != nil {
			return nil, err
		}
		took = append(took, time.Since(began))
	}
	return took, nil
}

func (r *rig) lookUp(ctx context.Context, n int) error {
	keys := make([]sdk.Chunk, lookupKeys)
	for i := range keys {
		keys[i] = sdk.Chunk{Key: r.chunks[(n*lookupKeys+i)%len(r.chunks)].Key, Position: sdk.Chunks(i)}
	}
	lookup := r.tracker.StartLookup(keys, 0)
	defer r.tracker.Withdraw(lookup)
	return r.await(ctx, lookup.Done)
}

func (r *rig) loadOne(ctx context.Context, n int) error {
	i := n % len(r.chunks)
	chunk := r.chunks[i]
	chunk.Blocks = []kv.Block{r.memory.destination(i)}
	return r.await(ctx, r.tracker.StartLoad([]transfer.Chunk{chunk}, transfer.LoadOptions{}).Done)
}

func (r *rig) forget(ctx context.Context) error {
	r.deleteChunks()
	if err := r.await(ctx, r.tracker.Idle); err != nil {
		return err
	}
	r.chunks = nil
	return nil
}
