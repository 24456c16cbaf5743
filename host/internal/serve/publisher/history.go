package publisher

import "sync"

// history is the one queue that all subscribers and replays read, each at its own pace.
// Adding to it never waits: a reader that is too slow finds the oldest batches gone.
type history struct {
	mostBatches, mostBytes int

	mu sync.Mutex
	// first is the sequence number of batches[0].
	first   uint64
	batches [][]byte
	bytes   int
	// snapshot, if set, amounts to all batches up to the one numbered snapshotAt.
	snapshot   []byte
	snapshotAt uint64
	// grown is closed, and replaced, when a batch is added.
	grown chan struct{}
}

func (h *history) add(batch []byte) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.batches = append(h.batches, batch)
	h.bytes += cap(batch)
	for len(h.batches) > 1 && (len(h.batches) > h.mostBatches || h.bytes > h.mostBytes) {
		h.bytes -= cap(h.batches[0])
		h.batches[0] = nil
		h.batches = h.batches[1:]
		h.first++
	}
	if h.snapshotAt+1 < h.first {
		h.snapshot = nil
	}
	close(h.grown)
	h.grown = make(chan struct{})
}

// overwrite puts one batch in the place of all that are kept, which keep their numbers.
func (h *history) overwrite(batch []byte) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for i := range h.batches {
		h.batches[i] = batch
	}
	h.bytes = len(h.batches) * cap(batch)
	h.snapshot = nil
}

// next returns the number that the next batch will have, and a channel that is closed once it is there.
func (h *history) next() (uint64, <-chan struct{}) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.first + uint64(len(h.batches)), h.grown
}

// read returns the batch with a number below next or, if that is no longer among the
// latest so many, the oldest that is.
func (h *history) read(wanted uint64, latest int) (sequence uint64, batch []byte) {
	h.mu.Lock()
	defer h.mu.Unlock()
	sequence = max(wanted, h.oldest(latest))
	return sequence, h.batches[sequence-h.first]
}

func (h *history) oldest(latest int) uint64 { return h.first + uint64(max(len(h.batches)-latest, 0)) }

// keepSnapshot takes a batch that amounts to all so far, of which there is at least one.
func (h *history) keepSnapshot(batch []byte) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.snapshot = batch
	h.snapshotAt = h.first + uint64(len(h.batches)) - 1
}

// readSnapshot returns no batch unless all that follow it are among the latest so many.
func (h *history) readSnapshot(latest int) (sequence uint64, batch []byte) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.snapshotAt+1 < h.oldest(latest) {
		return 0, nil
	}
	return h.snapshotAt, h.snapshot
}
