package conformance

import (
	"slices"

	"github.com/kvhost/kvhost/sdk/internal/pb"
)

// The cases about ordered batches.

func (t *trial) needOrderedBatches() {
	t.skipUnless(t.traits().OrderedBatches, "it did not declare ordered_batches")
}

func (t *trial) orderedBatch(calls ...*call) *pb.Batch {
	batch := t.batch(calls...)
	batch.Ordered = true
	return batch
}

// orderedSequence sends calls whose answers each depend on the call before, without
// waiting for a reply and without a flush.
func orderedSequence(t *trial) {
	t.needOrderedBatches()
	first := t.equalChunks(8, 100<<10)
	second := t.rivals(first, 100<<10)
	// A connector that declines stores keeps these from now on.
	t.keep(first...)
	t.succeed(newCall(opDelete, first...))

	steps := []struct {
		call   *call
		absent []*chunk
	}{
		{newCall(opLoad, first...), first},
		{newCall(opStore, first...), nil},
		{newCall(opLookup, first...), nil},
		{newCall(opLoad, first...), nil},
		{newCall(opDelete, first...), nil},
		{newCall(opLookup, first...), first},
		{newCall(opStore, second...), nil},
		{newCall(opLoad, second...), nil},
	}
	var calls []*call
	for _, step := range steps {
		calls = append(calls, step.call)
	}
	for batch := range slices.Chunk(calls, 3) {
		t.send(t.orderedBatch(batch...))
	}
	t.await(calls...)
	for _, step := range steps {
		switch c := step.call; {
		case c.op == opStore:
			t.expectStored(c)
		case c.op == opDelete, slices.Contains(c.reply.Outcomes, pending):
			t.expectNoError(c)
		default:
			t.expectOutcomes(c, step.absent...)
		}
	}
}

// orderedCancellation cancels every other call. The rest must run all the same.
func orderedCancellation(t *trial) {
	t.needOrderedBatches()
	chunks := t.smallChunks(8)
	t.keep(chunks...)
	loads := split(opLoad, chunks, 1)
	batch := t.orderedBatch(loads...)
	for i := 0; i < len(loads); i += 2 {
		batch.Cancels = append(batch.Cancels, loads[i].id)
	}
	t.send(batch)
	t.await(loads...)
	for _, c := range loads {
		if slices.Contains(batch.Cancels, c.id) {
			t.expectRightBytes(c)
		} else {
			t.expectOutcomes(c)
		}
	}
}
