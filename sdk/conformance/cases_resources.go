package conformance

import (
	"fmt"
	"slices"
	"time"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/internal/pb"
	"github.com/kvhost/kvhost/sdk/internal/seal"
)

// The cases about what calls use up.

func (t *trial) usage() usage {
	var u usage
	u.add(t.session().plugin.PID())
	return u
}

// everyPath makes n calls on each path that may forget to give something back: hits, misses,
// repeated stores, cancellations, failures and removals. It leaves the store as it was.
func (t *trial) everyPath(n, payload int) {
	tenant := t.newTenant()
	chunks := labelled(tenant, t.equalChunks(n, payload))
	reads := func() []*call { return slices.Concat(split(opLookup, chunks, 1), split(opLoad, chunks, 1)) }
	t.offer(slices.Concat(split(opStore, chunks, 1), split(opStore, chunks[:n/2], 1))...)
	hinted := slices.Concat(split(opLookup, chunks, 1), split(opStore, chunks, 1))
	for _, c := range hinted {
		c.hinted = true
	}
	t.succeed(hinted[:n]...)
	t.offer(hinted[n:]...)
	t.succeed(reads()...)

	for _, calls := range [][]*call{split(opLoad, chunks, 1), split(opLookup, chunks, 1), split(opStore, t.equalChunks(n, payload), 1)} {
		// Once the first has ended, some are under way and the rest are queued.
		t.send(t.batch(calls...))
		t.await(calls[0])
		t.cancel(calls...)
	}

	if t.traits().CanDropTenant && t.random.IntN(2) == 0 {
		t.do(&call{op: opDropTenant, tenant: tenant})
	}
	t.cleanUp()
	t.succeed(reads()...)

	spoiled := t.equalChunks(n, payload)
	t.offer(split(opStore, spoiled, 1)...)
	t.flush()
	t.do(split(opLoad, t.rivals(spoiled, wrongPayload(payload-t.random.IntN(2))), 1)...)
	t.recover("after loads that failed")
	t.cleanUp()

	// A server flushes and asks for statistics for as long as it runs.
	t.flush()
	if t.traits().CanStats {
		t.succeed(newCall(opStats))
	}
}

// recover waits until calls work again, since failures may have opened a circuit breaker.
func (t *trial) recover(after string) {
	probe := t.smallChunks(1)
	deadline := time.Now().Add(t.Timeout)
	for wait := time.Millisecond; ; wait = min(2*wait, time.Second/4) {
		calls := []*call{newCall(opStore, probe...), newCall(opLookup, probe...), newCall(opLoad, probe...)}
		t.do(calls...)
		i := slices.IndexFunc(calls, func(c *call) bool { return c.trouble() != "" })
		if i < 0 {
			return
		}
		if time.Now().After(deadline) {
			t.waitedInVain = true
			t.fail(fmt.Sprintf("%v, %s", calls[i], after), fmt.Sprintf("calls to work again within %v", t.Timeout), calls[i].trouble())
		}
		t.pause(wait)
	}
}

// trouble describes how a call failed, in whole or in part; "" if it did not. Being full is no failure.
func (c *call) trouble() string {
	if c.reply.Error != nil && !c.failedWith(pb.ErrorClass_ERROR_CLASS_FULL) {
		return describeError(c.reply.Error)
	}
	if i := slices.Index(c.reply.Outcomes, failed); i >= 0 {
		return c.outcome(i)
	}
	return ""
}

// resourceLeaks repeats rounds of calls. A pool grows and then levels off, so only a
// count that reaches twenty new highs, with no rest of three rounds, is a leak. A resource
// inside the process, such as a pool's permits, shows when calls begin to fail or hang.
func resourceLeaks(t *trial) {
	const perRound, rounds, leakingHighs, levelRounds = 16, 20, 20, 3
	t.needOwnProcess()
	t.session().special = true
	counts := []struct {
		name string
		of   func(usage) int
		// highs counts the new highs since it was last level, and highRound is the latest.
		highest, highs, highRound int
	}{
		{name: "child processes", of: func(u usage) int { return u.processes - 1 }},
		{name: "open files and sockets", of: func(u usage) int { return u.files }},
		{name: "threads", of: func(u usage) int { return u.threads }},
	}
	first := t.usage()
	goOn := t.budget(rounds)
	for round, suspect := 1, true; suspect || goOn(round-1); round++ {
		t.step = fmt.Sprintf("after %d calls of each kind: hits, misses, cancellations and loads that fail", (round-1)*perRound)
		t.everyPath(perRound, smallPayload)
		now := t.usage()
		suspect = false
		for i := range counts {
			count := &counts[i]
			if count.of(now) > max(count.highest, count.of(first)) {
				count.highest = count.of(now)
				count.highRound = round
				count.highs++
			}
			if round-count.highRound >= levelRounds {
				count.highs = 0
				continue
			}
			suspect = true
			if count.highs == leakingHighs {
				t.step = ""
				t.fail(fmt.Sprintf("%d calls of each kind, which left the store empty", round*perRound),
					"the number of "+count.name+" to level off", fmt.Sprintf("a steady rise from %d to %d", count.of(first), count.of(now)))
			}
		}
	}
}

const (
	soakValue    = 256 << 10
	soakPayload  = soakValue - seal.Bytes
	soakPerRound = 8
)

// soak works a process hard, and empties its store. It must then hold about as much as
// it did when it was new, in about as much memory.
func soak(t *trial) {
	t.needOwnProcess()
	t.discard()
	t.session().special = true
	amount := room
	if t.ownsStore() {
		amount = int(t.Pressure)
	}
	values := max(1, amount/soakValue)
	_, fresh := t.fillUp(values)
	memory := watch{first: t.usage().memory}
	if t.traits().Persistent {
		// The next process has to count what it finds, unfinished stores and all.
		stores := split(opStore, t.equalChunks(2*soakPerRound, soakPayload), 1)
		t.send(t.batch(stores...))
		t.await(stores[0])
		t.kill()
		t.generation = 1
		t.session().special = true
		t.cleanUp()
		t.expectRoom(values, fresh, "a kill while the store was full, and deletes through the next process")
	}
	t.cleanUp()
	if t.mayReset() {
		// A reset comes now, since a later one might hide what the other calls leak.
		t.fillUp(fresh)
		t.succeed(newCall(opReset))
		clear(t.stored)
	}

	const usualRounds = 24
	goOn, rounds := t.budget(usualRounds), 0
	work := func() {
		t.everyPath(soakPerRound, soakPayload)
		rounds++
	}
	// A long soak looks at the room now and then, and so fails soon.
	more := func() bool { return goOn(rounds) && !memory.overLimit(t) }
	for goal := usualRounds; more(); goal *= 4 {
		for rounds < goal && more() {
			work()
		}
		t.expectRoom(values, fresh, fmt.Sprintf("%d calls of each kind", rounds*soakPerRound))
	}
	t.judgeMemory(memory, work, fresh < values)
	if fresh == values && t.result.Note == "" {
		t.result.Note = fmt.Sprintf("all %v fitted, so only a large loss of room would show", sdk.Size(amount))
	}
}

// fillUp offers values. It returns the most that the store held at once, and what it holds in the end.
func (t *trial) fillUp(values int) (most, last int) {
	const counts = 8
	var all []*chunk
	count := func() int {
		t.flush()
		hits := 0
		for part := range slices.Chunk(all, keysPerCall) {
			for _, outcome := range t.lookup(part...).reply.Outcomes {
				if outcome == hit {
					hits++
				}
			}
		}
		return hits
	}
	for counted := 0; len(all) < values; {
		fresh := t.equalChunks(min(soakPerRound, values-len(all)), soakPayload)
		t.offer(split(opStore, fresh, soakPerRound/2)...)
		for _, c := range fresh {
			c.value = nil
		}
		if all = append(all, fresh...); len(all)-counted >= values/counts || len(all) == values {
			most, counted = max(most, count()), len(all)
		}
	}
	t.pause(afterglow) // It may evict in the background.
	return most, count()
}

// expectRoom compares the most that the store holds now with what it kept when it was new,
// which favours a store that evicts in batches. It may give room back in the background.
func (t *trial) expectRoom(values, fresh int, earlier string) {
	const tries = 3
	for try := 1; ; try++ {
		most, _ := t.fillUp(values)
		t.cleanUp()
		if most >= fresh*3/4 {
			return
		}
		if try == tries {
			t.fail(fmt.Sprintf("%s, which left the store empty, and then %d values of %v", earlier, values, sdk.Size(soakValue)),
				fmt.Sprintf("room for about the %d that it held when it was new", fresh), fmt.Sprintf("room for %d", most))
		}
		t.pause(time.Duration(try) * time.Second / 2)
	}
}

// watch follows a process's memory from the time that its store was first full.
type watch struct{ first int64 }

// overLimit leaves a garbage collector room for a heap of several times the live one.
func (w watch) overLimit(t *trial) bool { return t.usage().memory > 5*w.first+256<<20 }

// climbs repeats work for as long as memory keeps rising, and reports whether it
// rose for long enough, and past the limit.
func (w watch) climbs(t *trial, work func()) bool {
	const levelRounds, leakingHighs, step = 3, 20, 256 << 10
	highest, highs := t.usage().memory, 0
	for level, began := 0, time.Now(); level < levelRounds && time.Since(began) < 4*t.Timeout; {
		work()
		if now := t.usage().memory; now > highest+step {
			highest, level = now, 0
			highs++
		} else {
			level++
		}
		if highs >= leakingHighs && w.overLimit(t) {
			return true
		}
	}
	return false
}

// judgeMemory fails memory that grows without end. A store whose capacity the suite has
// not reached may be going through it for the first time, but not because of loads.
func (t *trial) judgeMemory(memory watch, work func(), reachedCapacity bool) {
	const slack = 8 << 20
	const expected = "the process's memory to level off"
	if t.usage().memory < memory.first+slack {
		return
	}
	chunks := t.equalChunks(2*soakPerRound, soakPayload)
	t.offer(newCall(opStore, chunks...))
	t.flush()
	if memory.climbs(t, func() { t.load(chunks...) }) {
		t.fail("loads of the same values, over and over", expected, memory.rise(t))
	}
	t.cleanUp()
	switch {
	case !memory.climbs(t, work):
	case reachedCapacity:
		t.fail("rounds of calls that each left the store empty", expected, memory.rise(t))
	default:
		t.result.Note = "with the store empty its memory showed " + memory.rise(t) + "; unless its capacity is larger than that, it leaks"
	}
}

func (w watch) rise(t *trial) string {
	return fmt.Sprintf("a steady rise from %d MiB to %d MiB", w.first>>20, t.usage().memory>>20)
}
