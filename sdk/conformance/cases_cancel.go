package conformance

import (
	"fmt"
	"slices"
	"time"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/internal/launch"
	"github.com/kvhost/kvhost/sdk/internal/pb"
)

// The cases about cancellation.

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

// expectTrueResults checks calls that may have been cancelled at any point.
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
	}
}

const (
	inFlightChunks = 4
	inFlightBytes  = 1 << 20
)

// cancelInFlight catches calls in the middle of their work. The suite cannot see
// into a connector, so it times a call, and then cancels others like it at points
// spread over that time. A call that ends sooner corrects the estimate. A transfer
// that goes on after its reply shows once twice that time has passed: a load has
// written over the filler, or a store has kept the filler as its value.
func (t *trial) cancelInFlight(next func() *call, check func(*call)) {
	// A write that comes before the suite has read the reply goes unseen. On a busy
	// machine that is common, so each point is tried several times.
	const points, usualRounds = 8, 4 * 8
	t.session() // Its start is not timed.
	usual := t.Timeout
	goOn := t.budget(usualRounds)
	for round := 0; round <= points || goOn(round); round++ {
		c := next()
		t.send(t.batch(c))
		began := time.Now()
		if round == 0 {
			t.await(c)
		} else {
			t.awaitFor(usual*time.Duration(2*(round%points)+1)/(2*points), c)
			t.step = fmt.Sprintf("after call %d was cancelled %v into its work", c.id, time.Since(began).Round(time.Microsecond))
			t.cancel(c)
		}
		if round == 0 || c.complete() {
			usual = min(usual, c.ended.Sub(began))
		}
		if c.cancelled {
			t.pause(time.Until(began.Add(2*usual + 10*time.Millisecond)))
		}
		t.audit()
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
	t.cancelInFlight(func() *call { return newCall(opLoad, chunks...) }, t.expectRightBytes)
	t.audit()
	t.expectPresent(chunks...)
}

func cancelStores(t *trial) {
	next := func() *call { return newCall(opStore, t.equalChunks(inFlightChunks, inFlightBytes)...) }
	var stores []*call
	t.cancelInFlight(next, func(c *call) {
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
