package conformance

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/internal/pb"
	"github.com/kvhost/kvhost/sdk/internal/seal"
)

// The cases about single calls.

// afterglow is how long the suite watches for what comes after an ending.
const afterglow = 200 * time.Millisecond

// mixedTraffic makes every required call, on keys that are there and keys that are not.
func (t *trial) mixedTraffic() {
	chunks := t.newChunks(1, 63, smallPayload, 4096, 70<<10, 5, smallPayload, 100<<10)
	t.keep(chunks[:5]...)
	t.succeed(slices.Concat(split(opLookup, chunks, 3), split(opLoad, chunks, 3))...)
	t.cleanUp()
}

func sizes(t *trial) {
	var payloads []int
	for _, length := range []int{seal.Bytes + 1, 255, 256, 4095, 4096, 4097, seal.LargeBytes - 1, seal.LargeBytes, 512 << 10} {
		payloads = append(payloads, length-seal.Bytes)
	}
	t.roundTrip(t.newChunks(payloads...)...)
	for kind := range contents {
		var chunks []*chunk
		for i, payload := range []int{smallPayload, smallPayload, 5 * seal.PageBytes, 4 * seal.LargeBytes} {
			chunks = append(chunks, valueOf(t.newKey(), i, keyShape{payload: payload, content: kind}, 0))
			chunks[i].position = uint64(i)
		}
		t.roundTrip(chunks...)
	}

	largest := newCall(opStore, t.newChunks(largestValue-seal.Bytes)...)
	if t.do(largest); largest.failedWith(pb.ErrorClass_ERROR_CLASS_TOO_LARGE) {
		t.result.Note = fmt.Sprintf("it refuses a value of %v as too large", sdk.Size(largestValue))
		return
	}
	t.insist(largest)
	t.expectPresent(largest.chunks...)
}

// similarKeys differ in one byte, which may be one that text or paths cannot hold.
func similarKeys(t *trial) {
	base := t.newKey()
	copy(base[12:], "\x00/\n\xff")
	var chunks []*chunk
	for i := range base {
		key := base
		key[i] ^= 0x20
		chunks = append(chunks, t.newChunk(key, smallPayload))
		chunks[i].position = uint64(i)
	}
	t.roundTrip(chunks...)
	t.expectAbsent(t.newChunk(base, smallPayload))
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

// wrongLength stands for a value that was cut short or overwritten in the store.
// It may well end in failed_recving, after which the session must go on.
func wrongLength(t *trial) {
	chunks := t.equalChunks(3, 8000)
	t.keep(chunks...)
	t.load(chunks[2], t.rivals(chunks[:1], 3000)[0])
	t.load(t.rivals(chunks[1:2], 20000)...)
	t.audit()
	t.roundTrip(t.smallChunks(2)...)
}

func lookupSources(t *trial) {
	t.skipUnless(t.traits().LookupSources, "it did not declare lookup_sources")
	chunks := t.smallChunks(8)
	t.keep(chunks[:6]...)
	lookup := t.lookup(chunks...)
	load := t.load(chunks...)
	t.expectOutcomes(load, chunks[6:]...)
	for i, source := range lookup.reply.Sources {
		served := ""
		if len(load.reply.Sources) > 0 {
			served = load.reply.Sources[i]
		}
		if source != "" && !strings.HasPrefix(served+"/", source+"/") {
			t.fail(lookup.about(i), fmt.Sprintf("the source %q, which the load then gave", served), fmt.Sprintf("%q", source))
		}
	}
}
