package conformance

import (
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/kvhost/kvhost/sdk/internal/pb"
)

// The cases about how calls end, and about the window. Most only provoke: the
// checks are those that every reply gets.

// afterglow is how long the suite watches for what comes after an ending.
const afterglow = 200 * time.Millisecond

// mixedTraffic makes every required call, on keys that are there and keys that are not.
func (t *trial) mixedTraffic() {
	chunks := t.newChunks(1, 63, smallPayload, 4096, 70<<10, 5, smallPayload, 100<<10)
	t.keep(chunks[:5]...)
	t.succeed(slices.Concat(split(opLookup, chunks, 3), split(opLoad, chunks, 3))...)
	t.cleanUp()
}

func results(t *trial) { t.mixedTraffic() }

func oneEnding(t *trial) {
	t.mixedTraffic()
	ended := newCall(opLookup, t.smallChunks(1)...)
	t.do(ended)
	t.send(&pb.Batch{Cancels: []uint64{ended.id}})
	t.pause(afterglow)
	t.stop()
	t.kill()
}

func errorClasses(t *trial) {
	const futureOp, futureField = 1000, 1000
	unknown := newCall(futureOp)
	if t.do(unknown); unknown.reply.Error == nil {
		t.fail(fmt.Sprintf("call %d, with the unknown op %d", unknown.id, futureOp), "an error", "a reply without one")
	}

	lookup := newCall(opLookup, t.smallChunks(2)...)
	batch := t.batch(lookup)
	field := protowire.AppendString(protowire.AppendTag(nil, futureField, protowire.BytesType), "from a later release")
	batch.ProtoReflect().SetUnknown(field)
	batch.Calls[0].ProtoReflect().SetUnknown(field)
	t.send(batch)
	t.await(lookup)
	t.expectNoError(lookup)
	t.roundTrip(t.smallChunks(2)...)
}

func concurrentCalls(t *trial) {
	old, fresh := t.smallChunks(128), t.smallChunks(128)
	t.keepAll(split(opStore, old, 2)...)
	stores, loads := split(opStore, fresh, 2), slices.Concat(split(opLoad, old, 2), split(opLoad, old, 16))
	calls := slices.Concat(stores, loads, split(opLookup, old, 8))
	t.random.Shuffle(len(calls), func(i, j int) { calls[i], calls[j] = calls[j], calls[i] })
	t.succeed(calls...)
	for _, load := range loads {
		t.expectOutcomes(load)
	}
	t.insist(stores...)
	t.expectPresent(fresh...)
}

func bounds(t *trial) {
	chunks := t.newChunks(1, 2, 47, 48, 49, 495, 497, 4079, 4081, 60<<10+1, 64<<10, 200<<10)
	t.keep(chunks...)
	t.succeed(split(opLoad, slices.Concat(chunks, t.smallChunks(2)), 1)...)
}

// wrongLength stands for a value that was cut short or overwritten in the store.
// It may well end in failed_recving, after which the session must go on.
func wrongLength(t *trial) {
	chunks := t.equalChunks(2, 8000)
	t.keep(chunks...)
	t.load(t.rivals(chunks[:1], 3000)...)
	t.load(t.rivals(chunks[1:], 20000)...)
	t.audit()
	t.roundTrip(t.smallChunks(2)...)
}

func readOnlySlots(t *trial) {
	chunks := t.newChunks(1, smallPayload, 70<<10, 500<<10)
	t.keep(chunks...)
	t.succeed(newCall(opStore, chunks...))
}

// lateRead catches a connector that keeps a slot rather than a copy.
func lateRead(t *trial) {
	chunks := t.equalChunks(16, 200<<10)
	t.keepAll(split(opStore, chunks, 1)...)
	t.expectOutcomes(t.load(chunks...))
}

func lateWrite(t *trial) {
	t.mixedTraffic()
	t.pause(afterglow)
	t.stop()
	t.kill()
}
