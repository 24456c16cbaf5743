package conformance

import (
	"fmt"
	"slices"
	"time"

	"github.com/kvhost/kvhost/sdk"
)

// The cases about what calls use up.

func (t *trial) usage() usage {
	var u usage
	u.add(t.session().plugin.PID())
	return u
}

// everyPath makes n calls of each required kind, among them the misses and cancellations
// on which a release is easily forgotten. It leaves the store as it was.
func (t *trial) everyPath(n int) {
	chunks := t.smallChunks(n)
	reads := func() []*call { return slices.Concat(split(opLookup, chunks, 1), split(opLoad, chunks, 1)) }
	t.offer(split(opStore, chunks, 1)...)
	t.succeed(reads()...)

	// Once the first load has ended, some are under way and the rest are queued.
	cancelled := split(opLoad, chunks, 1)
	t.send(t.batch(cancelled...))
	t.await(cancelled[0])
	t.cancel(cancelled...)

	t.succeed(split(opDelete, chunks, 1)...)
	t.succeed(reads()...)
	clear(t.stored)

	// A server flushes and asks for statistics for as long as it runs.
	t.flush()
	if t.traits().CanStats {
		t.succeed(newCall(opStats))
	}
}

// resourceLeaks repeats rounds of calls. A pool grows and then levels off, so only a
// count that reaches twenty new highs, with no rest of three rounds, is a leak. A resource
// inside the process, such as a pool's permits, shows when calls begin to fail.
func resourceLeaks(t *trial) {
	const perRound, rounds, leakingHighs, levelRounds = 32, 40, 20, 3
	t.needOwnProcess()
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
	began := time.Now()
	for round, suspect := 1, true; suspect || round <= rounds && time.Since(began) < brief; round++ {
		t.step = fmt.Sprintf("after %d calls of each kind", (round-1)*perRound)
		t.everyPath(perRound)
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

// memoryGrowth loads the same values again and again. From outside, a leak looks
// the same as a garbage collector that has not run yet, so it earns only a note.
func memoryGrowth(t *trial) {
	const values, valueBytes, loadsPerRound, rounds = 4, 1 << 20, 8, 8
	const roundBytes = values * valueBytes * loadsPerRound
	t.needOwnProcess()
	chunks := t.equalChunks(values, valueBytes)
	t.keep(chunks...)
	first := t.usage().memory
	for round := range int64(rounds) {
		for range loadsPerRound {
			t.expectOutcomes(t.load(chunks...))
		}
		if t.usage().memory-first < (round+1)*roundBytes*3/4 {
			return
		}
	}
	t.result.Note = fmt.Sprintf("its memory grew by %d MiB while it loaded %v; unless that is garbage yet to be collected, loads leak",
		(t.usage().memory-first)>>20, sdk.Size(rounds*roundBytes))
}
