package conformance

import (
	"fmt"
	"maps"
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
	t.untilNoTrouble(after, func() []*call {
		return []*call{newCall(opStore, probe...), newCall(opLookup, probe...), newCall(opLoad, probe...)}
	})
}

func (t *trial) untilNoTrouble(after string, next func() []*call) {
	deadline := time.Now().Add(t.Timeout)
	for wait := time.Millisecond; ; wait = min(2*wait, time.Second/4) {
		calls := next()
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

// largeTransfers makes stores and loads long enough to have a middle, and hands them to run,
// several at once for the reason given at cancelLarge. It leaves the store as it was.
func (t *trial) largeTransfers(run func(...*call)) {
	const times, together = 2, 3
	for range times {
		t.cleanUp()
		t.rewind()
		run(split(opStore, t.equalChunks(together*inFlightChunks, inFlightBytes), inFlightChunks)...)
	}
	t.cleanUp()
	chunks := t.equalChunks(inFlightChunks, inFlightBytes)
	t.do(newCall(opStore, chunks...))
	t.tryFlush()
	for range times {
		t.rewind()
		run(split(opLoad, slices.Repeat(chunks, together), inFlightChunks)...)
	}
	t.recover("after large transfers")
	t.cleanUp()
	t.flush()
}

// tally follows one count from round to round. A pool grows and then levels off, so only
// a count that reaches twenty new highs without a rest is a leak.
type tally struct {
	name string
	of   func(usage) int
	// steady is set for a count that no runtime raises by itself. The longer it has
	// risen, the longer a rest has to be, since a leak may need luck in its timing.
	steady bool
	// highs counts the new highs since it was last level, rounds the rounds, and rest those since the last high.
	highest, highs, rounds, rest int
}

const leakingHighs, levelRounds = 20, 3

func (c *tally) add(now usage) {
	c.rounds++
	if c.rest++; c.of(now) > c.highest {
		c.highest, c.rest = c.of(now), 0
		c.highs++
	}
	if c.rest >= levelRounds && (!c.steady || c.rest >= levelRounds+c.highs/2) {
		c.highs, c.rounds = 0, 0
	}
}

// resourceLeaks repeats rounds of small calls, and of large ones that are cancelled part of the way.
// A resource inside the process, such as a pool's permits, shows when calls begin to fail or hang.
func resourceLeaks(t *trial) {
	const perRound, rounds = 16, 20
	t.needOwnProcess()
	t.session().special = true
	tallies := []*tally{
		{name: "child processes", of: func(u usage) int { return u.processes - 1 }, steady: true},
		{name: "open files and sockets", of: func(u usage) int { return u.files }, steady: true},
		{name: "threads", of: func(u usage) int { return u.threads }},
	}
	first := t.usage()
	for _, count := range tallies {
		count.highest = count.of(first)
	}
	aims := map[pb.Op]*aim{opStore: {}, opLoad: {}}
	rising := func(count *tally) bool { return count.highs > 0 }
	withLarge, goOn := true, t.budget(rounds)
	for round := 1; goOn(round-1) || slices.ContainsFunc(tallies, rising); round++ {
		t.step = fmt.Sprintf("after %d calls of each kind: hits, misses, cancellations and loads that fail", (round-1)*perRound)
		t.everyPath(perRound, smallPayload)
		if withLarge {
			t.largeTransfers(func(calls ...*call) {
				t.partWay(aims[calls[0].op], calls...)
				t.cancel(calls...)
			})
		}
		now := t.usage()
		for _, count := range tallies {
			if count.add(now); count.highs < leakingHighs {
				continue
			}
			if withLarge && t.risesWithBytes(count) {
				t.result.Note = "the number of " + count.name + " rises with the bytes that are moved, so only small calls were judged"
				withLarge = false
				for _, each := range tallies {
					each.highs = min(each.highs, 1) // All start again, and stay under suspicion.
				}
				break
			}
			t.step = ""
			t.fail(fmt.Sprintf("%d rounds of hits, misses, cancellations and failures, which left the store empty", round),
				"the number of "+count.name+" to level off", fmt.Sprintf("a steady rise from %d to %d", count.of(first), count.of(now)))
		}
	}
}

// risesWithBytes is the control: the same large transfers with no cancellation. A log
// that keeps its segments open rightly has more of them until it is full.
func (t *trial) risesWithBytes(count *tally) bool {
	before := count.of(t.usage())
	for range count.rounds {
		t.largeTransfers(t.do)
		if count.of(t.usage()) >= before+leakingHighs/4 {
			return true
		}
	}
	return false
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

// storeEvictedAgain empties a store that has been filled, and stores some of what it has evicted.
func (t *trial) storeEvictedAgain() {
	var evicted []*chunk
	for part := range slices.Chunk(slices.Collect(maps.Keys(t.stored)), keysPerCall) {
		for i, outcome := range t.lookup(part...).reply.Outcomes {
			if outcome == miss && len(evicted) < soakPerRound {
				evicted = append(evicted, part[i])
				delete(t.stored, part[i])
			}
		}
	}
	t.cleanUp()
	if len(evicted) > 0 {
		t.flush()
		t.step = "after the key was evicted or declined, the store was emptied, and the key was stored again"
		t.expectStorable(t.rivals(evicted, soakPayload))
		t.step = ""
		t.cleanUp()
	}
}

// expectRoom compares the most that the store holds now with what it kept when it was new,
// which favours a store that evicts in batches. It may give room back in the background.
func (t *trial) expectRoom(values, fresh int, earlier string) {
	const tries = 3
	for try := 1; ; try++ {
		most, _ := t.fillUp(values)
		if most >= fresh*3/4 {
			t.storeEvictedAgain()
			return
		}
		t.cleanUp()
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
	const step = 256 << 10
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
