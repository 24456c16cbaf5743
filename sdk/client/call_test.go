package client_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
	"github.com/kvhost/kvhost/sdk/internal/proctest"
)

func TestASealedValueMakesTheRoundTrip(t *testing.T) {
	b := newBench(t)
	p := b.startScripted()
	payload := bytes.Repeat([]byte("kv"), 50_000)
	length, _ := client.SlotFor(len(payload))
	chunks := []sdk.Chunk{{Key: sdk.Key{31: 1}, Value: b.env.Window[:length]}}
	key, slot := chunks[0].Key, chunks[0].Value

	client.Gather(key, slot, payload)
	if outcomes, err := p.Store(t.Context(), chunks); err != nil || outcomes[0] != sdk.Stored || !p.Worked() {
		t.Fatalf("store: %v, %v", outcomes, err)
	}
	if client.Spoil(slot); sdk.Verify(key, slot) {
		t.Fatal("a spoiled slot passes the check")
	}
	clear(slot)
	loaded := make([]byte, len(payload))
	results, err := p.Load(t.Context(), chunks)
	if err != nil || results[0].Outcome != sdk.Loaded || !client.Scatter(key, slot, loaded) || !bytes.Equal(loaded, payload) {
		t.Fatalf("load: %v, %v, or other bytes", results, err)
	}
	if err := p.Delete(t.Context(), []sdk.Key{key}); err != nil {
		t.Fatal(err)
	}
	if outcomes, err := p.Lookup(t.Context(), chunks); err != nil || outcomes[0] != sdk.Miss {
		t.Errorf("lookup after delete: %v, %v", outcomes, err)
	}
	if err := p.Stop(); err != nil {
		t.Error(err)
	}
}

func TestGroupsAndPositionsSurviveTheMask(t *testing.T) {
	b := newBench(t)
	p, pool := b.startScripted(), b.chunks(50)
	rapid.Check(t, func(r *rapid.T) {
		chunks := pool[:rapid.IntRange(0, len(pool)).Draw(r, "count")]
		var position sdk.Chunks
		for i := range chunks {
			position = max(0, position+sdk.Chunks(rapid.SampledFrom([]int{1, 1, 1, 2, 5, 33, 34, 0, -3}).Draw(r, "step")))
			chunks[i].Position, chunks[i].Group = position, rapid.IntRange(0, 5).Draw(r, "group")/4
		}
		results, err := p.Load(t.Context(), chunks)
		if err != nil || len(results) != len(chunks) {
			r.Fatalf("%d results for %d chunks, %v", len(results), len(chunks), err)
		}
		for i, result := range results {
			if result.Source != place(chunks[i]) {
				r.Fatalf("%s arrived as %s", place(chunks[i]), result.Source)
			}
		}
	})
}

func TestACallMayPassFourMegabytesEachWay(t *testing.T) {
	b := newBench(t)
	chunks := b.chunks(125_000)
	results, err := b.startScripted().Load(t.Context(), chunks)
	if err != nil {
		t.Fatal(err)
	}
	for i, chunk := range chunks {
		if results[i] != (sdk.Result{Outcome: sdk.Missing, Source: place(chunk)}) {
			t.Fatalf("result %d is %v", i, results[i])
		}
	}
}

func TestHintsArriveByPositionAheadOfLaterCalls(t *testing.T) {
	b := newBench(t)
	p := b.startScripted()
	p.Hint(sdk.Chain{ID: 9, Chunks: []sdk.Chunk{{Position: 0}, {Position: 1}, {Group: 1, Position: 1}, {Position: 2}}})
	var want []sdk.Stat
	for _, name := range []string{"hint 0/0", "hint 0/1", "hint 1/1", "hint 0/2"} {
		want = append(want, sdk.Stat{Name: name, Value: 9})
	}
	if got := b.journal(p); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestLoadsOvertakeStoresAndLookupsWaitForNeither(t *testing.T) {
	b := newBench(t)
	p := b.startScripted()
	send(p, client.OpStore, b.chunks(1, awaitGate))
	b.awaitEntry()
	store := send(p, client.OpStore, b.chunks(2))
	send(p, client.OpLoad, b.chunks(3))
	send(p, client.OpLookup, b.chunks(4)).wait(t)
	*flag(b.env.Window, flagGate) = 1
	store.wait(t)
	want := []sdk.Stat{{Name: "store", Value: 1}, {Name: "lookup", Value: 4}, {Name: "load", Value: 3}, {Name: "store", Value: 2}}
	if got := b.journal(p); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestErrorsKeepTheirClass(t *testing.T) {
	b := newBench(t)
	p := b.startScripted()
	for i, want := range append(errorClasses, sdk.ErrUnavailable) {
		_, err := p.Store(t.Context(), b.chunks(1, fails, byte(i)))
		for _, class := range errorClasses {
			if errors.Is(err, class) != errors.Is(want, class) {
				t.Errorf("got %q, want only the class %q", err, want)
			}
		}
	}
	if p.Err() != nil || p.Worked() {
		t.Errorf("after failed stores Err is %v and Worked is %t", p.Err(), p.Worked())
	}
}

func TestCallsThatCannotBeSentEndAtOnce(t *testing.T) {
	b := newBench(t)
	p := b.startScripted()
	if err := p.Reset(t.Context()); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("an undeclared reset gave %v", err)
	}
	_, err := p.Store(t.Context(), []sdk.Chunk{{Value: make([]byte, 64)}})
	mentions(t, err, "outside the transfer window")
	if err := p.Stop(); err != nil {
		t.Fatal(err)
	}
	if _, err := p.Lookup(t.Context(), b.chunks(1)); !errors.Is(err, sdk.ErrUnavailable) {
		t.Errorf("a lookup after Stop gave %v", err)
	}
}

func TestCancellingEndsRunningAndQueuedCalls(t *testing.T) {
	b := newBench(t)
	p := b.startScripted()
	running := send(p, client.OpLoad, b.chunks(1, awaitCancel))
	b.awaitEntry()
	for _, call := range []pending{send(p, client.OpStore, b.chunks(1)), running} {
		p.Cancel(call.Call)
		mentions(t, call.wait(t).Err, context.Canceled.Error())
		p.Cancel(call.Call)
	}
	if got := b.journal(p); len(got) != 1 {
		t.Errorf("the connector saw %v, want only the load", got)
	}
}

func TestALateReplyEndsItsCall(t *testing.T) {
	b := newBench(t)
	p := b.startScripted()
	call := send(p, client.OpStore, b.chunks(1, awaitGate))
	b.awaitEntry()
	p.Cancel(call.Call)
	b.journal(p) // The cancellation has now arrived.
	if len(call.ended) > 0 {
		t.Fatal("the call ended while the connector still held its slot")
	}
	*flag(b.env.Window, flagGate) = 1
	if reply := call.wait(t); reply.Err != nil || p.Violations() != 0 {
		t.Errorf("got %+v and %d violations", reply, p.Violations())
	}
}

func TestACallThatOverstaysItsGraceKillsTheProcess(t *testing.T) {
	for _, frozen := range []bool{false, true} {
		t.Run(fmt.Sprint("frozen=", frozen), func(t *testing.T) {
			b := newBench(t)
			p := b.start(sdk.Spec{Name: "scripted", JobTimeout: 50 * time.Millisecond})
			call := send(p, client.OpLoad, b.chunks(1, awaitGate))
			b.awaitEntry()
			if frozen {
				freeze(t, p)
			}
			// More than a frozen peer's buffers take: Send must not wait for room.
			bystander := send(p, client.OpStore, b.chunks(250_000))
			p.Cancel(call.Call)
			err := call.wait(t).Err
			mentions(t, err, "a load was still open 50ms after it was cancelled")
			if !errors.Is(err, sdk.ErrUnavailable) || !proctest.Reaped(p.PID()) {
				t.Errorf("the call ended with %v, and reaped is %t", err, proctest.Reaped(p.PID()))
			}
			mentions(t, bystander.wait(t).Err, "is gone")
		})
	}
}

func freeze(t *testing.T, p *client.Process) {
	t.Helper()
	if err := syscall.Kill(p.PID(), syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	proctest.Eventually(t, "the plugin is frozen", func() bool { return proctest.Stopped(p.PID()) })
}

func TestAPanicEndsTheProcessAndIsExplained(t *testing.T) {
	for want, provoke := range map[string]func(*bench, *client.Process){
		"panic: out of cheese":     func(b *bench, p *client.Process) { send(p, client.OpLookup, b.chunks(1, panics)) },
		"panic: in the background": func(b *bench, p *client.Process) { send(p, client.OpLookup, b.chunks(1, crashes)) },
		"panic: a bad hint":        func(b *bench, p *client.Process) { p.Hint(sdk.Chain{Chunks: b.chunks(1, panics)}) },
	} {
		t.Run(want, func(t *testing.T) {
			b := newBench(t)
			p := b.start(sdk.Spec{Name: "scripted", Env: map[string]string{"GOTRACEBACK": "all"}})
			bystander := send(p, client.OpLoad, b.chunks(1, awaitCancel))
			b.awaitEntry()
			provoke(b, p)
			mentions(t, bystander.wait(t).Err, want)
			mentions(t, p.Stop(), want)
		})
	}
}

func TestHugeOutputBlocksNothing(t *testing.T) {
	b := newBench(t)
	if _, err := b.startScripted().Lookup(t.Context(), b.chunks(1, shouts)); err != nil {
		t.Fatal(err)
	}
	proctest.Eventually(t, "the next line is logged", func() bool { return b.logged(`[WARN]  scripted.disk: still\nhere: free=7`) })
	if b.logged(string(bytes.Repeat([]byte("x"), 20_000))) {
		t.Error("a huge line was logged whole")
	}
}
