package conformance

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/internal/launch"
	"github.com/kvhost/kvhost/sdk/internal/pb"
	"github.com/kvhost/kvhost/sdk/internal/seal"
)

// The cases that interrupt calls, by a cancellation or a kill.

// cancel cancels calls and waits for them to end. It returns how long that took.
func (t *trial) cancel(calls ...*call) time.Duration {
	batch := &pb.Batch{}
	for _, c := range calls {
		if c.reply == nil {
			c.cancelled = true
			batch.Cancels = append(batch.Cancels, c.id)
		}
	}
	began := time.Now()
	t.send(batch)
	t.await(calls...)
	return time.Since(began)
}

// expectTrueResults checks calls that may have been cancelled at any point, and makes up for the stores.
func (t *trial) expectTrueResults(calls ...*call) {
	t.flush()
	var claimed, others []*chunk
	for _, c := range calls {
		t.expectRightBytes(c)
		if c.op != opStore {
			continue
		}
		for i, chunk := range c.chunks {
			if c.reply.Error == nil && c.reply.Outcomes[i] == stored {
				claimed = append(claimed, chunk)
			} else {
				others = append(others, chunk)
			}
		}
	}
	if len(claimed) > 0 {
		t.expectOutcomes(t.load(claimed...))
	}
	if len(others) > 0 {
		t.expectWholeOrAbsent(others...)
		t.expectStorable(others)
	}
}

const (
	inFlightChunks = 4
	inFlightBytes  = 1 << 20
)

// aim catches calls of one kind in the middle of their work. The suite cannot see into a
// connector, so it times a call, and then interrupts others like it at points spread over
// that time. A call that ends sooner corrects the estimate.
type aim struct {
	usual time.Duration
	shots int
}

// partWay sends calls and returns part of the way through one, or the first time at their end.
func (t *trial) partWay(a *aim, calls ...*call) (began time.Time) {
	batch := t.batch(calls...)
	// Timed from before the send. After it, a pause of ours would make the call seem instant,
	// and every later cancellation would come too soon.
	sent := time.Now()
	t.send(batch)
	began = time.Now()
	for _, c := range calls {
		c.onEnd = func() {
			if took := c.ended.Sub(sent); a.usual == 0 || c.complete() && took < a.usual {
				a.usual = took
			}
		}
	}
	if a.usual == 0 {
		t.await(calls...)
		return began
	}
	// Steps of the golden ratio spread any number of points evenly.
	a.shots++
	_, fraction := math.Modf(float64(a.shots) * math.Phi)
	t.awaitFor(time.Duration(fraction*float64(a.usual)), calls...)
	return began
}

// cancelInFlight looks for a transfer that goes on after its reply. That shows once twice the
// usual time has passed: a load has written over the filler, or a store has kept it as its value.
func (t *trial) cancelInFlight(a *aim, calls ...*call) {
	began := t.partWay(a, calls...)
	if len(t.current.open) > 0 {
		t.step = fmt.Sprintf("after %s was cancelled %v into its work", callNumbers(calls), time.Since(began).Round(time.Microsecond))
		t.cancel(calls...)
		t.pause(time.Until(began.Add(2*time.Duration(len(calls))*a.usual + 10*time.Millisecond)))
	}
	t.audit()
}

func callNumbers(calls []*call) string {
	if len(calls) == 1 {
		return fmt.Sprintf("call %d", calls[0].id)
	}
	return fmt.Sprintf("each of calls %d to %d", calls[0].id, calls[len(calls)-1].id)
}

// cancelMany tries many times, since a write that comes before the suite has read the
// reply goes unseen, and on a busy machine that is common.
func (t *trial) cancelMany(next func() *call, check func(*call)) {
	const fewestRounds, usualRounds = 9, 32
	t.session() // Its start is not timed.
	var a aim
	for round, goOn := 0, t.budget(usualRounds); round < fewestRounds || goOn(round); round++ {
		c := next()
		t.cancelInFlight(&a, c)
		check(c)
	}
	t.pause(afterglow)
}

// complete reports whether a load or a store moved all of its chunks.
func (c *call) complete() bool {
	return c.reply.Error == nil && !slices.ContainsFunc(c.reply.Outcomes, func(o pb.Outcome) bool { return o != loaded && o != stored })
}

func cancelLoads(t *trial) {
	chunks := t.equalChunks(inFlightChunks, inFlightBytes)
	t.keep(chunks...)
	t.cancelMany(func() *call { return newCall(opLoad, chunks...) }, t.expectRightBytes)
	t.audit()
	t.expectPresent(chunks...)
}

func cancelStores(t *trial) {
	next := func() *call { return newCall(opStore, t.equalChunks(inFlightChunks, inFlightBytes)...) }
	var stores []*call
	t.cancelMany(next, func(c *call) {
		t.expectTrueResults(c)
		t.cleanUp()
		// The seals are enough from here on.
		for _, chunk := range c.chunks {
			chunk.value = nil
		}
		stores = append(stores, c)
	})
	// A transfer may have been later still.
	t.step = "after its store was cancelled"
	for _, c := range stores {
		if c.cancelled {
			t.expectWholeOrAbsent(c.chunks...)
		}
	}
}

// cancelLarge cancels transfers of one chunk, so long that the rest of one outlasts a reply's way
// to the suite. There need be no room for it, so only bytes are judged.
//
// From memory, even such a load ends within one time slice, and a busy machine may run
// nothing else until then. So it is also loaded by several calls at once, which last longer.
func cancelLarge(t *trial) {
	const usualRounds, together = 8, 4
	t.traits()
	t.largeSlots = together
	fits := t.tryValue(realisticValue) == "" || t.tryValue(fittingValue) == ""
	if !fits {
		t.discard()
	}
	t.skipUnless(fits, fmt.Sprintf("it did not keep a value of %v", sdk.Size(fittingValue)))

	large := t.newChunks(t.maxValue - seal.Bytes)
	var stores, loads aim
	for round, goOn := 0, t.budget(usualRounds); goOn(round); round++ {
		t.cancelInFlight(&stores, newCall(opStore, large...))
		t.tryFlush()
		load := newCall(opLoad, large...)
		t.partWay(&loads, load)
		t.await(load)
		t.expectRightBytes(load)
		if !load.complete() {
			t.do(newCall(opStore, large...))
			t.tryFlush()
		}
		for _, n := range []int{1, together} {
			calls := split(opLoad, slices.Repeat(large, n), 1)
			t.rewind()
			t.cancelInFlight(&loads, calls...)
			for _, c := range calls {
				t.expectRightBytes(c)
			}
		}
		t.cleanUp()
	}
	t.stored[large[0]] = true // A store that was cancelled may have landed since.
}

// killStores kills the process in the middle of a store or of its background work. The
// next must find each value whole or absent, and be able to store it.
func killStores(t *trial) {
	// On a busy machine most kills come between two chunks, when the process gives up its core.
	const usualRounds = 40
	t.needOwnProcess()
	t.skipUnless(t.traits().Persistent, "it did not declare persistent")
	var stores aim
	for round, goOn := 0, t.budget(usualRounds); goOn(round); round++ {
		chunks := t.equalChunks(inFlightChunks, inFlightBytes)
		began := t.partWay(&stores, newCall(opStore, chunks...))
		into := time.Since(began)
		t.kill()
		t.step = fmt.Sprintf("after a process was killed %v into a store of that key", into.Round(time.Microsecond))
		t.generation = uint64(round + 1)
		t.session().special = true
		t.expectWholeOrAbsent(chunks...)
		if t.traits().Shared {
			t.awaitRelease(chunks)
		}
		t.expectStorable(chunks)
		t.cleanUp()
	}
}

// cancelGrace cancels calls that would take a remote store several seconds. Only a
// connector that overstays twice fails, since once may be a stall of the machine.
func cancelGrace(t *trial) {
	const keys = 256
	grace := launch.Grace(t.Spec.JobTimeout, sdk.Env{})
	// To end a long call in time, a connector may kill its client and be down for a while.
	t.session().special = true
	for _, op := range []pb.Op{opLookup, opLoad, opStore} {
		// On a busy machine, a call may still be queued after the shorter head start.
		for _, headStart := range []time.Duration{20 * time.Millisecond, 300 * time.Millisecond} {
			attempt := func() (*call, time.Duration) {
				c := newCall(op, t.smallChunks(keys)...)
				t.send(t.batch(c))
				t.awaitFor(headStart, c)
				return c, t.cancel(c)
			}
			if c, took := attempt(); !c.cancelled {
				break
			} else if took <= grace {
				continue
			}
			if c, took := attempt(); took > grace {
				t.fail(fmt.Sprintf("%v, then its cancellation", c), fmt.Sprintf("a reply within the grace of %v", grace),
					fmt.Sprintf("one after %v; a host would have killed the process", took.Round(time.Millisecond)))
			}
		}
	}
}
