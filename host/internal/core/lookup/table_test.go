package lookup

import (
	"slices"
	"testing"
	"time"

	"github.com/kvhost/kvhost/host/internal/core/source"
	"github.com/kvhost/kvhost/sdk"
)

func prompt(name byte, chunks int, peer string) []sdk.Chunk {
	keys := make([]sdk.Chunk, chunks)
	for i := range keys {
		keys[i] = sdk.Chunk{Key: sdk.Key{name, byte(i)}, Position: sdk.Chunks(i), Peer: peer}
	}
	return keys
}

func unsent(t *Table) (all []Slice) {
	for t.Prepare() {
		all = append(all, t.NextSlice())
	}
	return all
}

func answer(t *Table, slice Slice, outcome sdk.Outcome) bool {
	return t.Answer(slice, slices.Repeat([]sdk.Result{{Outcome: outcome}}, len(slice)))
}

func TestRequestsShareAKeyUntilItIsAnswered(t *testing.T) {
	table := NewTable()
	short, long := table.Start(prompt('a', 2, ""), true), table.Start(prompt('a', 3, ""), true)
	sent := unsent(table)
	if len(sent) != 1 || len(sent[0]) != 3 {
		t.Fatalf("it sent %v", sent)
	}
	if !answer(table, sent[0], sdk.Pending) || short.Done() {
		t.Error("a pending key counts as answered")
	}
	answer(table, sent[0], sdk.Miss)
	if !short.Done() || !long.Miss(2) || !table.Idle() {
		t.Error("an answer did not reach both")
	}
	if later := table.Start(prompt('a', 2, ""), true); later.Done() {
		t.Error("a later request got a stale miss")
	}
	if table.Stored(prompt('a', 1, "")[0].Key); !short.Hit(0) || !long.Hit(0) || !long.Miss(1) {
		t.Error("a store did not turn just its own key into a hit")
	}
}

func TestKeysThatNobodyWaitsForAreNeitherSentNorAnswered(t *testing.T) {
	table := NewTable()
	table.Withdraw(table.Start(prompt('a', 2, ""), true))
	if sent := unsent(table); sent != nil || !table.Idle() {
		t.Errorf("it sent %v", sent)
	}
	first := table.Start(prompt('a', 2, ""), true)
	old := unsent(table)[0]
	table.Withdraw(first)
	second := table.Start(prompt('a', 2, ""), true)
	if answer(table, old, sdk.Miss); second.Answered() > 0 {
		t.Error("an old answer reached a new lookup")
	}
}

func TestHeadsGoFirstAndACallNamesOnePeer(t *testing.T) {
	table := NewTable()
	table.Start(prompt('a', 200, ""), true)
	table.Start(prompt('b', 2, ""), true)
	table.Start(prompt('a', 2, "peer"), true)
	sent := unsent(table)
	if first := sent[0].Chunks(); len(first) != source.LeastSliceKeys || !slices.ContainsFunc(first, func(c sdk.Chunk) bool { return c.Key[0] == 'b' }) {
		t.Errorf("the first slice is %v", first)
	}
	if second := sent[1].Chunks(); len(second) != 2 || second[0].Peer != "peer" {
		t.Errorf("the second slice is %v", second)
	}
}

func TestALateAnswerCountsAndSlicesFollowTheSpeed(t *testing.T) {
	table := NewTable()
	l := table.Start(prompt('a', 250, ""), true)
	table.Prepare()
	first := table.NextSlice()
	table.Measure(first, time.Millisecond, time.Second)
	second := table.NextSlice()
	if len(second) != 2*len(first) {
		t.Errorf("after a quick slice of %d comes one of %d", len(first), len(second))
	}
	if table.GiveUp(first); !l.Done() || unsent(table) != nil {
		t.Error("a lookup that was given up goes on")
	}
	if answer(table, first, sdk.Hit); l.Answered() != len(first) {
		t.Errorf("%d late answers count", l.Answered())
	}
}
