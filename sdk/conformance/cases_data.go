package conformance

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/internal/pb"
	"github.com/kvhost/kvhost/sdk/internal/seal"
)

// The cases about what comes back.

func sizes(t *trial) {
	var payloads []int
	for _, length := range []int{seal.Bytes + 1, 255, 256, 4095, 4096, 4097, seal.LargeBytes - 1, seal.LargeBytes, 512 << 10} {
		payloads = append(payloads, length-seal.Bytes)
	}
	for range 8 {
		payloads = append(payloads, 1+t.random.IntN(1<<t.random.IntN(19)))
	}
	t.roundTrip(t.newChunks(payloads...)...)

	largest := newCall(opStore, t.newChunks(largestValue-seal.Bytes)...)
	if t.do(largest); largest.failedWith(pb.ErrorClass_ERROR_CLASS_TOO_LARGE) {
		t.result.Note = fmt.Sprintf("it refuses a value of %v as too large", sdk.Size(largestValue))
		return
	}
	t.insist(largest)
	t.expectPresent(largest.chunks...)
}

// inGroups returns n chunks for each of three groups, at the same positions.
func (t *trial) inGroups(n int) []*chunk {
	var all []*chunk
	for group, payload := range []int{2048, 300, 70 << 10} {
		for _, c := range t.equalChunks(n, payload) {
			c.group = uint32(group)
			all = append(all, c)
		}
	}
	return all
}

func groups(t *trial) {
	chunks := t.inGroups(6)
	t.roundTrip(chunks...)
	t.random.Shuffle(len(chunks), func(i, j int) { chunks[i], chunks[j] = chunks[j], chunks[i] })
	t.expectPresent(chunks...)
}

// similarKeys differ in one byte, which may be one that text or paths cannot hold.
func similarKeys(t *trial) {
	base := t.smallChunks(1)[0].key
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

func lookupAgrees(t *trial) {
	chunks := t.smallChunks(12)
	t.expectOutcomes(t.lookup(chunks...), chunks...)
	t.keep(chunks[:8]...)
	for range 3 {
		t.expectOutcomes(t.lookup(chunks...), chunks[8:]...)
		t.expectOutcomes(t.load(chunks[:8]...))
	}

	// A chunk counts although the one before it is not there.
	t.keep(chunks[10])
	t.expectOutcomes(t.load(chunks[10]))
	t.expectOutcomes(t.lookup(chunks...), chunks[8], chunks[9], chunks[11])
}

func partialLoad(t *trial) {
	chunks := t.smallChunks(9)
	absent := []*chunk{chunks[0], chunks[3], chunks[4], chunks[8]}
	t.keepAll(newCall(opStore, chunks[1:3]...), newCall(opStore, chunks[5:8]...))
	t.expectOutcomes(t.load(chunks...), absent...)
	t.expectOutcomes(t.load(absent...), absent...)
}

func repeatedKeys(t *trial) {
	const payload = 100 << 10
	first := t.equalChunks(8, payload)
	second := t.rivals(first, payload)
	expectEither := func(load *call) {
		t.expectNoError(load)
		for i, value := range load.values {
			switch outcome := load.reply.Outcomes[i]; {
			case outcome == missing && (first[i].declined || second[i].declined):
			case outcome != loaded:
				t.fail(load.about(i), loaded.String()+", since the key was stored twice", outcome)
			case !bytes.Equal(value, second[i].value) && !bytes.Equal(value, first[i].value):
				t.fail(load.about(i), "either of the two values that were stored, whole", "neither; against the first, "+first[i].mismatch(value))
			}
		}
	}
	t.keep(first[:4]...)
	t.keepAll(newCall(opStore, second...), newCall(opStore, first[4:]...))
	expectEither(t.load(first...))

	loads := []*call{newCall(opLoad, first...), newCall(opLoad, first...)}
	t.succeed(newCall(opStore, first...), loads[0], newCall(opStore, second...), loads[1])
	t.flush()
	for _, load := range append(loads, t.load(first...)) {
		expectEither(load)
	}
}

// declining offers chunks only once, so a connector's first word must be true.
func declining(t *trial) {
	store := newCall(opStore, t.smallChunks(32)...)
	t.do(store)
	t.expectStored(store)
	t.flush()
	t.expectPresent(store.chunks...)
}

func masks(t *trial) {
	chunks := t.inGroups(6)
	position := uint64(1000)
	for i, c := range chunks {
		position += 1 + uint64(i%2+t.random.IntN(3))
		c.position = position
	}
	t.roundTrip(chunks...)
	// Without the masks, they are the same chunks.
	for _, c := range chunks {
		t.expectOutcomes(t.load(c))
	}
}

func hintsAlone(t *trial) {
	chunks := t.inGroups(4)
	s := t.session()
	s.chains++
	t.send(&pb.Batch{Hints: []*pb.Chain{{Id: s.chains, Runs: encodeRuns(chunks, nil)}}})
	t.expectAbsent(chunks...)
}

// offer makes stores for which there may be no room.
func (t *trial) offer(stores ...*call) {
	t.do(stores...)
	for _, c := range stores {
		t.kept(c)
	}
}

// kept returns the chunks that a store kept, if there was room for any.
func (t *trial) kept(store *call) (chunks []*chunk) {
	if store.failedWith(pb.ErrorClass_ERROR_CLASS_FULL) {
		return nil
	}
	t.expectNoError(store)
	for i, outcome := range store.reply.Outcomes {
		switch outcome {
		case failed:
			t.fail(store.about(i), fmt.Sprintf("%v, or without room %v or %v", stored, declined, pb.ErrorClass_ERROR_CLASS_FULL), failed)
		case stored:
			chunks = append(chunks, store.chunks[i])
		}
	}
	return chunks
}

func (t *trial) noteAllFitted() {
	t.result.Note = fmt.Sprintf("all %v fitted; to test eviction, lower the capacity or raise --pressure", t.Pressure)
}

func pressure(t *trial) {
	const valueBytes, perRound = 256 << 10, 8
	t.needOwnStore()
	var all []*chunk
	for len(all)*valueBytes < int(t.Pressure) {
		fresh := t.equalChunks(perRound, valueBytes-seal.Bytes)
		all = append(all, fresh...)
		// A load runs beside the stores that may evict its chunks.
		reload := newCall(opLoad, all[t.random.IntN(len(all)-perRound+1):][:perRound]...)
		t.send(t.batch(reload))
		t.offer(split(opStore, fresh, perRound/2)...)
		t.await(reload)
		t.expectRightBytes(reload)
		for _, c := range fresh {
			c.value = nil
		}
	}
	t.flush()

	t.noteAllFitted()
	for round := range slices.Chunk(all, perRound) {
		if evicted := t.expectWholeOrAbsent(round...); len(evicted) > 0 {
			t.result.Note = ""
			t.expectOutcomes(t.lookup(evicted...), evicted...)
		}
	}
	// Deleting gives the room back.
	t.cleanUp()
	t.flush()
	t.roundTrip(t.equalChunks(perRound, valueBytes-seal.Bytes)...)
}
