package conformance

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kvhost/kvhost/sdk/internal/pb"
)

// The cases about a store that goes away and comes back. It may come back empty.

func (t *trial) needOutages() {
	t.skipUnless(t.StopStore != nil, "it needs --stop-store and --start-store")
	t.traits()
}

// whileDown starts the store again however f ends.
func (t *trial) whileDown(f func()) {
	if err := t.StopStore(t.ctx); err != nil {
		t.abortOn(fmt.Errorf("stopping the store: %w", err))
	}
	defer func() {
		if err := t.StartStore(context.WithoutCancel(t.ctx)); err != nil {
			t.abortOn(fmt.Errorf("starting the store again: %w", err))
		}
	}()
	t.step = "while the store was down"
	f()
	t.step = "after the store had come back"
}

// reportsDown asks whether the connector's health names a store that is down.
func (t *trial) reportsDown() bool {
	if !t.traits().CanStats {
		return false
	}
	c := newCall(opStats)
	t.do(c)
	return slices.ContainsFunc(c.reply.Health, (*pb.Health).GetDown)
}

func downAtTheStart(t *trial) {
	t.needOutages()
	t.discard()
	var opened *pb.Opened
	t.whileDown(func() {
		const expected = "an error with store_down, so that a server starts without it and tries again"
		switch opened = t.open(t.Spec, t.report.Namespace); {
		case opened.Error == nil && !t.reportsDown():
			t.fail("Open", expected, "Opened without an error, and no store that is down in its health")
		case opened.Error != nil && !opened.StoreDown:
			t.fail("Open", expected, describeError(opened.Error)+", without store_down")
		}
	})
	if opened.Error != nil {
		t.kill()
	}
	t.recover("after the store had come back")
	t.useEveryConnection()
}

// useEveryConnection makes enough calls at once to fill a pool, or to find a dead connection in one.
func (t *trial) useEveryConnection() []*chunk {
	chunks := t.smallChunks(64)
	t.succeed(split(opLookup, chunks, 2)...)
	t.keepAll(split(opStore, chunks, 2)...)
	loads := split(opLoad, chunks, 2)
	t.do(loads...)
	for _, load := range loads {
		t.expectOutcomes(load)
	}
	return chunks
}

func downMidway(t *trial) {
	t.needOutages()
	t.session().special = true
	old := slices.DeleteFunc(t.useEveryConnection(), func(c *chunk) bool { return c.declined })
	var store, removal *call
	var admitted bool
	t.whileDown(func() {
		reads := []*call{newCall(opLookup, old...), newCall(opLoad, old...)}
		store, removal = newCall(opStore, t.smallChunks(4)...), newCall(opDelete, old[0])
		// Enough for a leak on the path of errors to empty a pool.
		t.failCleanly(slices.Concat(reads, split(opLookup, old, 1), split(opLoad, old, 1), split(opStore, t.smallChunks(64), 1))...)
		t.failCleanly(store, removal)
		if t.traits().CanFlush {
			flush := newCall(opFlush)
			t.failCleanly(flush)
			admitted = flush.reply.Error != nil
		}
		if admitted = admitted || t.reportsDown(); admitted {
			return
		}
		for _, c := range reads {
			if i := slices.IndexFunc(c.reply.Outcomes, func(o pb.Outcome) bool { return o == miss || o == missing }); i >= 0 {
				t.fail(c.about(i), "the key, a failure, or a store that is down in its health", c.outcome(i))
			}
		}
	})

	began := time.Now()
	t.recover("after the store had come back")
	if took := time.Since(began); took > brief {
		t.result.Note = fmt.Sprintf("calls worked only %v after the store had come back", took.Round(time.Second))
	}
	t.useEveryConnection()
	if store.complete() && !admitted {
		t.step = "after it had answered STORED for the key while the store was down"
		t.expectPresent(store.chunks...)
	}
	if removal.reply.Error == nil && !admitted {
		t.step = "after it had deleted the key without an error while the store was down"
		t.expectAbsent(old[0])
	}
}

// failCleanly makes calls that may fail or, until they are cancelled, hang.
func (t *trial) failCleanly(calls ...*call) {
	t.send(t.batch(calls...))
	t.awaitFor(brief, calls...)
	t.cancel(calls...)
	for _, c := range calls {
		if e := c.reply.Error; e != nil && e.Class != pb.ErrorClass_ERROR_CLASS_UNAVAILABLE {
			t.fail(c, fmt.Sprintf("any error to be %v", pb.ErrorClass_ERROR_CLASS_UNAVAILABLE), describeError(e))
		}
		t.expectRightBytes(c)
	}
}

// downWhileIdle leaves the connector with a pool of connections that it does not know to be dead.
func downWhileIdle(t *trial) {
	t.needOutages()
	t.session().special = true
	t.useEveryConnection()
	t.whileDown(func() {})
	t.useEveryConnection()
}
