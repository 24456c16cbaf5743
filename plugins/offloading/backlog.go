package offloading

import (
	"context"
	"slices"
	"sync"

	"github.com/kvhost/kvhost/plugins/internal/memory"
	"github.com/kvhost/kvhost/plugins/offloading/internal/disk"
	"github.com/kvhost/kvhost/sdk"
)

const (
	// The backlog pins at most this share of the memory tier's size, and this much.
	backlogShare    = 8
	maxBacklogBytes = 256 << 20
	// maxBatches bounds the goroutines that write it.
	maxBatches = 64
)

// backlog holds the stores that have been answered from memory and are not yet
// on disk. With a limit of zero it takes none.
type backlog struct {
	limit int

	mu      sync.Mutex
	bytes   int
	batches []*batch
}

// A batch is the part of the backlog that one call left.
type batch struct {
	backlog *backlog
	bytes   int
	chunks  []sdk.Chunk
	values  []*memory.Value
	written chan struct{}
}

// reserve returns a batch with room for chunks, or nil.
func (b *backlog) reserve(chunks []sdk.Chunk) *batch {
	bytes := 0
	for _, chunk := range chunks {
		bytes += len(chunk.Value)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if bytes == 0 || b.bytes+bytes > b.limit || len(b.batches) == maxBatches {
		return nil
	}
	reserved := &batch{backlog: b, bytes: bytes, written: make(chan struct{})}
	b.bytes += bytes
	b.batches = append(b.batches, reserved)
	return reserved
}

// add takes over the pin on value.
func (b *batch) add(chunk sdk.Chunk, value *memory.Value) {
	chunk.Value = nil // The slot goes back to the host.
	b.chunks, b.values = append(b.chunks, chunk), append(b.values, value)
}

// start writes the batch in the background, if there is one.
func (b *batch) start(tier *disk.Tier, r *request, writers int) {
	if b == nil {
		return
	}
	go func() {
		disk.Spread(context.Background(), len(b.values), 1, writers, func(i int) {
			tier.Store(context.Background(), r.disk, b.chunks[i], b.values[i].Parts()...)
			b.values[i].Release()
		})
		b.backlog.release(b)
	}()
}

func (b *backlog) release(done *batch) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.bytes -= done.bytes
	b.batches = slices.DeleteFunc(b.batches, func(other *batch) bool { return other == done })
	close(done.written)
}

// wait returns when all that is in the backlog now has been written.
func (b *backlog) wait(ctx context.Context) error {
	b.mu.Lock()
	batches := slices.Clone(b.batches)
	b.mu.Unlock()
	for _, batch := range batches {
		select {
		case <-batch.written:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
