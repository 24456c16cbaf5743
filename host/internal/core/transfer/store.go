package transfer

import (
	"slices"

	"github.com/kvhost/kvhost/host/internal/core/source"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
	"github.com/kvhost/kvhost/sdk/supervise"
)

type stores struct {
	// waiting stores have no slots yet, and pin their blocks.
	waiting      []*waitingStore
	waitingBytes int
	// keys are those that wait or are in a job.
	keys     map[sdk.Key]bool
	receipts map[sdk.Key][]*Receipt
	slots    slots
	speed    source.Source
	breaker  supervise.Breaker
}

type waitingStore struct {
	chunks []Chunk
	// lookup, while it is not nil, is finding out which chunks the connector lacks.
	lookup *Lookup
}

// Store sends chunks whose blocks hold computed KV, and takes over the slice. The
// tracker pins the blocks until it has copied them or dropped the store, so their
// request is free to end.
func (t *Tracker) Store(chunks []Chunk) { t.queueStore(chunks) }

// StoreIfAbsent is Store for chunks that the connector may well have. It looks them
// up first, and drops them if there is no answer: that is not a miss.
func (t *Tracker) StoreIfAbsent(chunks []Chunk) {
	store := t.queueStore(chunks)
	if store == nil || !t.config.Role.Loads() {
		return
	}
	keys := make([]sdk.Chunk, len(store.chunks))
	for i, chunk := range store.chunks {
		keys[i] = sdk.Chunk{Key: chunk.Key, Group: chunk.Group, Position: chunk.Position}
	}
	store.lookup = t.lookups.Start(keys, t.canLookUp())
}

func (t *Tracker) queueStore(chunks []Chunk) *waitingStore {
	if !t.up || t.paused || t.storesAreShut() {
		t.Counts.Dropped += int64(len(chunks))
		return nil
	}
	chunks = slices.DeleteFunc(chunks, func(chunk Chunk) bool { return t.stores.keys[chunk.Key] })
	if len(chunks) == 0 {
		return nil
	}
	for _, chunk := range chunks {
		t.pinner.Pin(chunk.Group, chunk.Blocks)
		t.stores.keys[chunk.Key] = true
		t.stores.waitingBytes += chunk.Bytes
	}
	store := &waitingStore{chunks: chunks}
	t.stores.waiting = append(t.stores.waiting, store)
	return store
}

// storesAreShut reports whether their breaker is open, with no probe under way to close it.
func (t *Tracker) storesAreShut() bool {
	return t.stores.breaker.IsOpen(t.now) && t.count(client.OpStore, sent) == 0
}

// Storing reports whether a store of a key waits or runs.
func (t *Tracker) Storing(key sdk.Key) bool { return t.stores.keys[key] }

// DropStore drops the newest waiting chunk that matches, to free its blocks, and
// reports whether there was one. A prompt's end goes first: it is no use without its start.
func (t *Tracker) DropStore(matches func(Chunk) bool) bool {
	for _, store := range slices.Backward(t.stores.waiting) {
		for i, chunk := range slices.Backward(store.chunks) {
			if matches(chunk) {
				store.chunks = slices.Delete(store.chunks, i, i+1)
				t.discard(chunk)
				t.Counts.Dropped++
				t.removeEmptyStores()
				return true
			}
		}
	}
	return false
}

func anyChunk(Chunk) bool { return true }

// dropAllStores drops those that have not been sent.
func (t *Tracker) dropAllStores() {
	for len(t.stores.waiting) > 0 {
		t.DropStore(anyChunk)
	}
	for _, j := range slices.Clone(t.jobs) {
		if j.stage == staged {
			t.Counts.Dropped += int64(len(j.Chunks))
			t.close(j)
		}
	}
}

// discard lets go of a waiting chunk that will not be stored.
func (t *Tracker) discard(chunk Chunk) {
	t.pinner.Unpin(chunk.Group, chunk.Blocks)
	t.stores.waitingBytes -= chunk.Bytes
	t.forgetStore(chunk.Key)
}

func (t *Tracker) removeEmptyStores() {
	t.stores.waiting = slices.DeleteFunc(t.stores.waiting, func(store *waitingStore) bool {
		if len(store.chunks) > 0 {
			return false
		}
		t.Withdraw(store.lookup)
		return true
	})
}

func (t *Tracker) flushStores() {
	for _, store := range t.stores.waiting {
		if store.lookup != nil && store.lookup.Done() {
			t.keepAbsent(store)
		}
	}
	for _, store := range t.stores.waiting {
		if store.lookup != nil {
			continue
		}
		t.deleteUnreadable(store.chunks)
		if !t.beingDeleted(store.chunks) && !t.startCopies(store) {
			break
		}
	}
	t.removeEmptyStores()
	for limit := t.config.MaxWaitingStoreBytes; limit > 0 && t.stores.waitingBytes > limit; {
		t.DropStore(anyChunk)
	}

	for _, j := range t.jobs {
		if j.stage != staged {
			continue
		}
		if !t.hasTurn(&t.stores.speed, true) {
			break
		}
		if !t.stores.breaker.Allow(t.now) {
			if t.storesAreShut() {
				t.dropAllStores()
			}
			break
		}
		j.flight = t.stores.speed.Send(t.now, totalBytes(j.Chunks))
		t.send(j, t.jobDeadline())
	}
}

// keepAbsent leaves a store with the chunks that its lookup missed.
func (t *Tracker) keepAbsent(store *waitingStore) {
	outcomes := map[sdk.Key]sdk.Outcome{}
	for i, chunk := range store.lookup.Chunks() {
		if store.lookup.Miss(i) || t.loads.unreadable[chunk.Key] {
			outcomes[chunk.Key] = sdk.Miss
		} else if store.lookup.Hit(i) {
			outcomes[chunk.Key] = sdk.Hit
		}
	}
	t.Withdraw(store.lookup)
	store.lookup = nil
	for i, chunk := range slices.Backward(store.chunks) {
		if outcomes[chunk.Key] == sdk.Miss {
			continue
		}
		if outcomes[chunk.Key] == sdk.Hit {
			t.settleReceipts(chunk.Key, true)
		} else {
			t.Counts.Dropped++
		}
		store.chunks = slices.Delete(store.chunks, i, i+1)
		t.discard(chunk)
	}
}

// deleteUnreadable makes way for fresh copies of the chunks that failed to load, since a
// connector may keep the value that it has.
func (t *Tracker) deleteUnreadable(chunks []Chunk) {
	if len(t.loads.unreadable) == 0 {
		return
	}
	var stale []Chunk
	for _, chunk := range chunks {
		if t.loads.unreadable[chunk.Key] {
			delete(t.loads.unreadable, chunk.Key)
			stale = append(stale, chunk)
		}
	}
	t.Delete(stale)
}

// startCopies moves a store's chunks into the window, and reports whether all had room.
func (t *Tracker) startCopies(store *waitingStore) bool {
	for len(store.chunks) > 0 {
		if t.count(client.OpStore, staged)+t.count(client.OpStore, copying) >= source.MostStagedJobs {
			return false
		}
		size := jobSize{limit: t.bulkJobBytes(&t.stores.speed)}
		for size.chunks < len(store.chunks) && size.fits(store.chunks[size.chunks]) && t.stores.slots.assign(&store.chunks[size.chunks]) {
			size.add(store.chunks[size.chunks])
		}
		if size.chunks == 0 {
			return false
		}
		j := t.newJob(client.OpStore, store.chunks[:size.chunks:size.chunks])
		t.batch.Copies = append(t.batch.Copies, j.Job)
		t.stores.waitingBytes -= size.bytes
		store.chunks = store.chunks[size.chunks:]
	}
	return true
}

// storeCopied stages a store. If an earlier one of the same request is still staged,
// and the two make no more than one job, they are joined to save a round trip.
func (t *Tracker) storeCopied(j *job) {
	j.stage = staged
	if t.paused {
		t.dropAllStores()
		return
	}
	chain := j.Chunks[0].Chain
	for _, earlier := range slices.Backward(t.jobs) {
		if earlier.ID >= j.ID || earlier.stage != staged || earlier.Chunks[0].Chain != chain || chain == 0 {
			continue
		}
		joined := slices.Concat(earlier.Chunks, j.Chunks)
		if len(joined) <= source.MostJobChunks && totalBytes(joined) <= t.bulkJobBytes(&t.stores.speed) {
			earlier.Chunks = joined
			t.remove(j)
		}
		return
	}
}

func (t *Tracker) storeEnded(j *job, reply client.Reply) {
	failed := reply.Err != nil
	for i, result := range reply.Results {
		chunk := j.Chunks[i]
		switch result.Outcome {
		case sdk.Stored:
			t.lookups.Stored(chunk.Key)
			t.settleReceipts(chunk.Key, true)
			t.Counts.StoredBytes[chunk.Group] += int64(chunk.Bytes)
		case sdk.Declined:
			t.Counts.Declined++
		default:
			failed = true
			continue
		}
		if chunk.Accepted != nil {
			*chunk.Accepted = result.Outcome
		}
	}
	switch {
	case j.stage == cancelled: // It was counted when it timed out.
	case failed:
		t.storeFailed(j, reply.Verdict())
	default:
		j.flight.Deliver(t.now, t.config.JobTimeout, totalBytes(j.Chunks))
		t.record(&t.stores.breaker, j.sentAt, reply.Verdict())
	}
	t.close(j)
}

func (t *Tracker) storeFailed(j *job, verdict client.Verdict) {
	t.Counts.StoreFailures++
	t.record(&t.stores.breaker, j.sentAt, verdict)
	if t.stores.breaker.IsOpen(t.now) {
		t.dropAllStores()
	}
}
