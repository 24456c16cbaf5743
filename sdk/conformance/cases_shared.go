package conformance

import (
	"fmt"
	"slices"
	"time"
)

// The case about a store that processes share.

// inAnotherProcess keeps the current process alive while f opens and uses others.
func (t *trial) inAnotherProcess(f func()) {
	first := t.session()
	t.current = nil
	defer func() {
		t.kill()
		t.current = first
	}()
	f()
	t.discard()
}

// sharedLive asks one process for keys before another stores them, so that neither
// an index read at the start nor a remembered miss gets by.
func sharedLive(t *trial) {
	t.needOwnProcess()
	t.skipUnless(t.traits().Shared, "it did not declare shared")
	early := t.smallChunks(4)
	late := t.smallChunks(4)
	t.keep(early...)
	t.expectAbsent(late...)
	first := t.current
	t.inAnotherProcess(func() {
		refusal := t.open(t.Spec, t.report.Namespace).Error
		t.skipUnless(refusal == nil, fmt.Sprintf("a second process does not open with the same options: %.200q", refusal.GetMessage()))
		t.expectShared(early)
		t.keep(late...)

		// The second stays alive too, since the store may be its memory.
		second := t.current
		t.current = first
		defer func() { t.current = second }()
		t.expectShared(late)
		t.current = second
		t.succeed(newCall(opDelete, late...))
	})
}

// expectShared waits for chunks that another process has stored.
func (t *trial) expectShared(chunks []*chunk) {
	t.step = fmt.Sprintf("up to %v after another process stored and flushed the keys", t.Timeout)
	chunks = slices.DeleteFunc(slices.Clone(chunks), func(c *chunk) bool { return c.declined })
	for deadline := time.Now().Add(t.Timeout); time.Now().Before(deadline); t.pause(20 * time.Millisecond) {
		if !slices.Contains(t.lookup(chunks...).reply.Outcomes, miss) {
			break
		}
	}
	t.expectPresent(chunks...)
	t.step = ""
}
