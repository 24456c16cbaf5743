package conformance

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/kvhost/kvhost/sdk/internal/pb"
)

// This file holds the steps that cases are written in.

// succeed makes calls, none of which may fail as a whole.
func (t *trial) succeed(calls ...*call) {
	t.do(calls...)
	for _, c := range calls {
		t.expectNoError(c)
	}
}

func (t *trial) expectNoError(c *call) {
	if c.reply.Error != nil {
		t.fail(c, "a reply without an error", describeError(c.reply.Error))
	}
}

func (c *call) failedWith(class pb.ErrorClass) bool {
	return c.reply.Error != nil && c.reply.Error.Class == class
}

func (t *trial) flush() {
	if t.traits().CanFlush {
		t.succeed(newCall(opFlush))
	}
}

// tryFlush flushes whether or not that works.
func (t *trial) tryFlush() {
	if t.traits().CanFlush {
		t.do(newCall(opFlush))
	}
}

// keep stores chunks in one call, so that they can be expected back.
func (t *trial) keep(chunks ...*chunk) { t.keepAll(newCall(opStore, chunks...)) }

func (t *trial) keepAll(stores ...*call) {
	t.do(stores...)
	t.insist(stores...)
}

// insist takes stores that have ended, asks for what was declined and offers it
// again, as popular prompts would, and flushes.
func (t *trial) insist(stores ...*call) {
	const offers = 8
	anyKept := false
	for _, c := range stores {
		left := t.expectStored(c)
		for offer := 1; offer < offers && len(left) > 0; offer++ {
			again := newCall(opStore, left...)
			t.lookup(left...)
			t.do(again)
			left = t.expectStored(again)
		}
		anyKept = anyKept || len(left) < len(c.chunks)
	}
	t.skipUnless(anyKept, fmt.Sprintf("it declared declines_stores, and declined every chunk %d times", offers))
	t.flush()
}

// expectStored returns the chunks that a store declined.
func (t *trial) expectStored(c *call) (left []*chunk) {
	t.expectNoError(c)
	for i, outcome := range c.reply.Outcomes {
		c.chunks[i].declined = outcome == declined
		switch {
		case outcome == failed:
			t.fail(c.about(i), stored.String(), c.outcome(i))
		case outcome == declined && !t.traits().DeclinesStores:
			t.breach("C15", c.about(i), stored.String()+", since there is room and declines_stores was not declared", outcome)
		case outcome == declined:
			left = append(left, c.chunks[i])
		}
	}
	return left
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
			t.fail(store.about(i), fmt.Sprintf("%v, or without room %v or %v", stored, declined, pb.ErrorClass_ERROR_CLASS_FULL), store.outcome(i))
		case stored:
			chunks = append(chunks, store.chunks[i])
		}
	}
	return chunks
}

// lookup asks until no answer is pending.
func (t *trial) lookup(chunks ...*chunk) *call { return t.lookupAt("", chunks...) }

func (t *trial) lookupAt(peer string, chunks ...*chunk) *call {
	for deadline := time.Now().Add(t.Timeout); ; t.pause(5 * time.Millisecond) {
		c := &call{op: opLookup, chunks: chunks, peer: peer}
		t.succeed(c)
		i := slices.Index(c.reply.Outcomes, pending)
		if i < 0 {
			return c
		}
		if time.Now().After(deadline) {
			t.waitedInVain = true
			t.breach("C11", c.about(i), fmt.Sprintf("%v or %v after asking for %v", hit, miss, t.Timeout), pending)
		}
	}
}

func (t *trial) load(chunks ...*chunk) *call {
	c := newCall(opLoad, chunks...)
	t.do(c)
	return c
}

// expectOutcomes checks a lookup or a load, in which only the absent chunks are
// not there, and the bytes of all that was loaded.
func (t *trial) expectOutcomes(c *call, absent ...*chunk) {
	t.expectNoError(c)
	there, gone := hit, miss
	if c.op == opLoad {
		there, gone = loaded, missing
	}
	for i, outcome := range c.reply.Outcomes {
		if slices.Contains(absent, c.chunks[i]) {
			if outcome != gone {
				t.fail(c.about(i), fmt.Sprintf("%v, since the key should not be there", gone), c.outcome(i))
			}
		} else if outcome != there && (outcome != gone || !c.chunks[i].declined) {
			t.fail(c.about(i), fmt.Sprintf("%v, since the key was stored", there), c.outcome(i))
		}
	}
	t.expectRightBytes(c)
}

// expectRightBytes checks the chunks that a call claims to have loaded, if any.
func (t *trial) expectRightBytes(c *call) {
	if c.op != opLoad || c.reply.Error != nil {
		return
	}
	for i, outcome := range c.reply.Outcomes {
		if outcome != loaded {
			continue
		}
		if wrong, differs := c.chunks[i].mismatch(c.values[i]); differs {
			wrong.seen = fmt.Sprintf("%v, and %s", outcome, wrong.seen)
			t.fail(c.about(i), "the bytes that were stored", wrong)
		}
	}
}

// expectWholeOrAbsent loads chunks that may have been evicted or never kept.
func (t *trial) expectWholeOrAbsent(chunks ...*chunk) (absent []*chunk) {
	c := t.load(chunks...)
	t.expectNoError(c)
	t.expectRightBytes(c)
	for i, outcome := range c.reply.Outcomes {
		switch outcome {
		case failed:
			t.fail(c.about(i), fmt.Sprintf("%v or %v", loaded, missing), c.outcome(i))
		case missing:
			absent = append(absent, chunks[i])
		}
	}
	return absent
}

func (t *trial) expectPresent(chunks ...*chunk) {
	t.expectOutcomes(t.lookup(chunks...))
	t.expectOutcomes(t.load(chunks...))
}

func (t *trial) expectAbsent(chunks ...*chunk) {
	t.expectOutcomes(t.lookup(chunks...), chunks...)
	t.expectOutcomes(t.load(chunks...), chunks...)
}

func (t *trial) roundTrip(chunks ...*chunk) {
	t.keep(chunks...)
	t.expectPresent(chunks...)
}

// cleanUp deletes what the case stored. Whether that works is for another case to judge.
func (t *trial) cleanUp() {
	chunks := slices.Collect(maps.Keys(t.stored))
	for i, c := range chunks {
		chunks[i] = &chunk{key: c.key, position: uint64(i)}
	}
	clear(t.stored)
	if len(chunks) > 0 {
		t.do(split(opDelete, chunks, keysPerCall)...)
	}
}
