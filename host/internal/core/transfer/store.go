package transfer

import (
	"slices"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

type stores struct {
	waiting []waitingStore
	// waitingBlocks counts, by group, the blocks that waiting stores hold.
	waitingBlocks []int
	// keys are those that wait or are in a job.
	keys    map[sdk.Key]bool
	slots   slots
	breaker breaker
}

type waitingStore struct {
	chain  uint64
	chunks []Chunk
}

// Store offers chunks whose blocks hold computed KV, and takes over the slice. The
// ledger holds the blocks until it has copied them or dropped the store, so their
// request is free to end.
func (l *Ledger) Store(chain uint64, chunks []Chunk) {
	if !l.up || l.paused || l.stores.breaker.resting(l.now) {
		l.Counts.Dropped += int64(len(chunks))
		return
	}
	chunks = slices.DeleteFunc(chunks, func(chunk Chunk) bool { return l.stores.keys[chunk.Key] })
	if len(chunks) == 0 {
		return
	}
	for _, chunk := range chunks {
		l.hold(chunk)
		l.stores.keys[chunk.Key] = true
		l.stores.waitingBlocks[chunk.Group] += len(chunk.Blocks)
	}
	l.stores.waiting = append(l.stores.waiting, waitingStore{chain, chunks})
}

// Storing reports whether a store of a key waits or runs.
func (l *Ledger) Storing(key sdk.Key) bool { return l.stores.keys[key] }

// ShedStores drops the stores that wait for a slot, to free their blocks.
func (l *Ledger) ShedStores() {
	for len(l.stores.waiting) > 0 {
		l.dropNewestStore()
	}
}

func (l *Ledger) flushStores() {
	for len(l.stores.waiting) > 0 {
		first := &l.stores.waiting[0]
		chunks := l.assignSlots(&l.stores.slots, first.chunks)
		if len(chunks) == 0 {
			break
		}
		j := l.open(client.OpStore, chunks)
		j.Chain = first.chain
		l.orders.Copies = append(l.orders.Copies, j.Order)
		for _, chunk := range chunks {
			l.stores.waitingBlocks[chunk.Group] -= len(chunk.Blocks)
		}
		if first.chunks = first.chunks[len(chunks):]; len(first.chunks) == 0 {
			l.stores.waiting = slices.Delete(l.stores.waiting, 0, 1)
		}
	}
	for group, g := range l.layout.Groups {
		for float64(l.stores.waitingBlocks[group]) > l.config.StoreShare*float64(g.PoolBlocks) {
			l.dropNewestStore()
		}
	}
}

// join adds a copied store to the call before it, if that is an unsent store of the
// same request and the two make no more than one job. It saves a round trip.
func (l *Ledger) join(j *job) bool {
	if j.Chain == 0 || len(l.orders.Calls) == 0 {
		return false
	}
	last := &l.orders.Calls[len(l.orders.Calls)-1]
	if last.Chain != j.Chain {
		return false
	}
	chunks, bytes := slices.Concat(last.Chunks, j.Chunks), 0
	for _, chunk := range chunks {
		bytes += chunk.Slot.Length
	}
	if l.stores.slots.fillsJob(len(chunks), bytes) {
		return false
	}
	last.Chunks, l.find(last.ID).Chunks = chunks, chunks
	l.remove(j)
	return true
}

// dropNewestStore drops one chunk. Tails go first: they are no use without heads.
func (l *Ledger) dropNewestStore() {
	last := &l.stores.waiting[len(l.stores.waiting)-1]
	chunk := last.chunks[len(last.chunks)-1]
	if last.chunks = last.chunks[:len(last.chunks)-1]; len(last.chunks) == 0 {
		l.stores.waiting = l.stores.waiting[:len(l.stores.waiting)-1]
	}
	l.release(chunk)
	delete(l.stores.keys, chunk.Key)
	l.stores.waitingBlocks[chunk.Group] -= len(chunk.Blocks)
	l.Counts.Dropped++
}

func (l *Ledger) storeEnded(j *job, results []sdk.Result, err error) {
	defer l.close(j)
	failed := err != nil
	for i := 0; err == nil && i < len(j.Chunks); i++ {
		chunk := j.Chunks[i]
		switch results[i].Outcome {
		case sdk.Stored:
			l.stored(chunk.Key)
			l.Counts.StoredBytes[chunk.Group] += int64(l.payload(chunk))
		case sdk.Declined:
			l.Counts.Declined++
		default:
			failed = true
			continue
		}
		if chunk.Accepted != nil {
			*chunk.Accepted = true
		}
	}
	if failed {
		l.fail(j, err)
	} else if j.stage != cancelled {
		l.record(&l.stores.breaker, true)
	}
}
