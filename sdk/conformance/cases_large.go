package conformance

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/internal/pb"
	"github.com/kvhost/kvhost/sdk/internal/seal"
)

// The cases about large values and large calls.

const (
	// fittingValue is past the 4 and 5 MiB at which clients split values, and well
	// within the room that every connector under test has.
	fittingValue = 6 << 20
	// realisticValue is a chunk of 256 tokens at 128 KiB a token, as for Llama 3 8B, and a
	// page for its seal. That page is the short last part of a value that a client splits.
	realisticValue = 32<<20 + seal.PageBytes
)

// largeValues opens the connector anew for each length, as a host with such chunks would.
func largeValues(t *trial) {
	lengths := []int{fittingValue, realisticValue}
	if t.ChunkSize > largestValue {
		lengths = append(lengths, seal.ValueBytes(int(t.ChunkSize)))
	}
	slices.Sort(lengths)
	t.traits()
	var notes []string
	for _, length := range slices.Compact(lengths) {
		if refusal := t.tryValue(length); refusal != "" {
			notes = append(notes, fmt.Sprintf("a value of %v is untested: %s", sdk.Size(length), refusal))
		}
	}
	t.result.Note = strings.Join(notes, "; ")
}

// tryValue returns why the connector would not keep the value, as it may.
func (t *trial) tryValue(length int) (refusal string) {
	t.maxValue = length
	if refusal := t.open(t.Spec, t.report.Namespace).Error; refusal != nil {
		return fmt.Sprintf("it refuses to open for it, with %.200q", refusal.Message)
	}
	defer clear(t.stored)
	store := newCall(opStore, t.newChunks(length-seal.Bytes)...)
	t.do(store)
	switch {
	case store.failedWith(pb.ErrorClass_ERROR_CLASS_TOO_LARGE):
		return "it is too large for the connector"
	case len(t.kept(store)) == 0:
		refusal = "it was declined"
	case length == fittingValue:
		t.flush()
		t.expectPresent(store.chunks...)
	default:
		t.flush()
		if len(t.expectWholeOrAbsent(store.chunks...)) > 0 {
			refusal = "it was stored and then gone, which is right only if the connector has no room for it"
		}
	}
	t.cleanUp()
	t.audit()
	return refusal
}

// brief is how long a case goes on with work whose amount it is free to choose.
const brief = 2 * time.Second

// expectNoKeySkipped stores, looks up and loads chunks in one call each. The connector
// need not have room for them all, so short calls tell a key that was evicted from
// one that a long call never reached.
func (t *trial) expectNoKeySkipped(chunks []*chunk) {
	store := newCall(opStore, chunks...)
	t.do(store)
	claimed := t.kept(store)
	t.flush()
	if len(claimed) == 0 {
		return
	}
	lookup := t.lookup(claimed...)
	var missed []*chunk
	for i, outcome := range lookup.reply.Outcomes {
		if outcome == miss {
			missed = append(missed, claimed[i])
		}
	}
	gone := t.expectWholeOrAbsent(claimed...)
	for _, absent := range [][]*chunk{missed, gone} {
		if len(absent) > 0 {
			t.step = fmt.Sprintf("after a lookup or a load of %d keys did not find it", len(claimed))
			t.expectAbsent(absent[len(absent)-1])
			t.step = ""
		}
	}
	if len(gone) == 0 {
		return
	}
	t.offer(split(opStore, gone, keysPerCall)...)
	t.flush()
	if len(t.expectWholeOrAbsent(claimed...)) == 0 {
		t.fail(store, fmt.Sprintf("the %d keys that were %v to load", len(claimed), stored),
			fmt.Sprintf("%d were missing, although there was room for them when they came in short calls", len(gone)))
	}
}

// largeCalls checks the results of calls as large as the connector can answer
// briefly. The very largest it must take too, but they are cancelled if they last.
func largeCalls(t *trial) {
	const growth, longestRound = 4, 16 * time.Second
	t.session() // A slow start says nothing about the speed of calls.
	for keys := largestCall / growth / growth / growth; keys <= largestCall; keys *= growth {
		began := time.Now()
		chunks := t.equalChunks(keys, 48)
		t.expectNoKeySkipped(chunks)
		t.succeed(newCall(opDelete, chunks...))
		t.expectAbsent(chunks[0], chunks[keys-1])
		clear(t.stored)
		if keys < largestCall && growth*time.Since(began) > longestRound {
			t.result.Note = fmt.Sprintf("at its speed, results were checked in calls of up to %d keys", keys)
			break
		}
	}

	absent := t.equalChunks(largestCall, 48)
	calls := []*call{newCall(opLookup, absent...), newCall(opLoad, absent...)}
	batch := t.batch(calls...)
	// Hints take the message past a mebibyte, and cost a slow store nothing.
	for range 8 {
		t.current.chains++
		batch.Hints = append(batch.Hints, &pb.Chain{Id: t.current.chains, Runs: batch.Calls[0].Runs})
	}
	t.send(batch)
	t.awaitFor(brief, calls...)
	t.cancel(calls...)
	for _, c := range calls {
		if c.cancelled {
			t.current.special = true // As in cancelGrace.
		} else {
			t.expectNoError(c)
		}
	}
}
