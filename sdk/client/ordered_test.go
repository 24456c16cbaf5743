package client_test

import (
	"context"
	"slices"
	"testing"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
	"github.com/kvhost/kvhost/sdk/internal/proctest"
)

// withAndWithoutOrderedBatches runs a test on both ways of keeping the order.
func withAndWithoutOrderedBatches(t *testing.T, test func(*bench, *client.Process)) {
	for _, name := range []string{"declared", "undeclared"} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			p := b.start(sdk.Spec{Name: "scripted", Options: map[string]any{"note_flushes": true}})
			if name == "undeclared" {
				p.ForgetOrderedBatches()
			}
			test(b, p)
			if p.Violations() != 0 {
				t.Errorf("%d replies broke the contract", p.Violations())
			}
		})
	}
}

func sendInOrder(p *client.Process, op client.Op, chunks []sdk.Chunk) pending {
	call := newPending(op, chunks)
	p.SendInOrder(nil, call.Call)
	return call
}

func (b *bench) sawOnly(p *client.Process, want ...string) {
	b.Helper()
	var got []string
	for _, entry := range b.journal(p) {
		got = append(got, entry.Name)
	}
	if !slices.Equal(got, want) {
		b.Errorf("the connector saw %q, want %q", got, want)
	}
}

func TestOrderedHintsAndCallsWaitTheirTurn(t *testing.T) {
	withAndWithoutOrderedBatches(t, func(b *bench, p *client.Process) {
		chunks := b.chunks(1, awaitGate)
		store := sendInOrder(p, client.OpStore, chunks)
		b.awaitEntry()
		lookup := newPending(client.OpLookup, chunks)
		failing := newPending(client.OpStore, b.chunks(1, fails))
		p.SendInOrder([]sdk.Chain{{Chunks: b.chunks(1)}}, lookup.Call, failing.Call)
		load := sendInOrder(p, client.OpLoad, chunks)
		b.sawOnly(p, "store")

		*flag(b.env.Window, flagGate) = 1
		for want, call := range map[sdk.Outcome]pending{sdk.Stored: store, sdk.Hit: lookup, sdk.Loaded: load} {
			if reply := call.wait(b.T); reply.Err != nil || reply.Results[0].Outcome != want {
				b.Errorf("got %+v, want %v", reply, want)
			}
		}
		mentions(b.T, failing.wait(b.T).Err, "wrapped")
		b.sawOnly(p, "store", "flush", "hint 0/0", "lookup", "store", "load", "flush")
	})
}

func TestALargeOrderedCallRunsPartByPart(t *testing.T) {
	withAndWithoutOrderedBatches(t, func(b *bench, p *client.Process) {
		const parts = 40 // They take more than one message.
		reply := sendInOrder(p, client.OpStore, b.chunks(parts*4096)).wait(b.T)
		if reply.Err != nil || reply.Results[parts*4096-1].Outcome != sdk.Stored {
			b.Fatalf("the store ended with %v", reply.Err)
		}
		b.sawOnly(p, slices.Repeat([]string{"store", "flush"}, parts)...)
	})
}

func TestCancellingEndsQueuedAndRunningOrderedCalls(t *testing.T) {
	withAndWithoutOrderedBatches(t, func(b *bench, p *client.Process) {
		running := sendInOrder(p, client.OpLoad, b.chunks(1, awaitCancel))
		queued := sendInOrder(p, client.OpStore, b.chunks(1))
		last := sendInOrder(p, client.OpLookup, b.chunks(1))
		b.awaitEntry()
		for _, call := range []pending{queued, running} {
			p.Cancel(call.Call)
			mentions(b.T, call.wait(b.T).Err, context.Canceled.Error())
			p.Cancel(call.Call)
		}
		if err := last.wait(b.T).Err; err != nil {
			b.Error(err)
		}
		b.sawOnly(p, "load", "lookup")
	})
}

func TestCancellingAFlushKeepsItsCallsResults(t *testing.T) {
	withAndWithoutOrderedBatches(t, func(b *bench, p *client.Process) {
		*flag(b.env.Window, flagFlushHangs) = 1
		store := sendInOrder(p, client.OpStore, b.chunks(1))
		b.awaitEntry()
		b.sawOnly(p, "store", "flush")
		if len(store.ended) > 0 {
			b.Fatal("the store ended before its flush")
		}
		p.Cancel(store.Call)
		if reply := store.wait(b.T); reply.Err != nil || reply.Results[0].Outcome != sdk.Stored {
			b.Errorf("got %+v", reply)
		}
	})
}

func TestNoOrderedCallRunsAfterAPanic(t *testing.T) {
	withAndWithoutOrderedBatches(t, func(b *bench, p *client.Process) {
		calls := []pending{newPending(client.OpLookup, b.chunks(1, panics)), newPending(client.OpLookup, b.chunks(1))}
		p.SendInOrder(nil, calls[0].Call, calls[1].Call)
		for _, call := range calls {
			mentions(b.T, call.wait(b.T).Err, "out of cheese")
		}
	})
}

func TestStopLetsQueuedOrderedCallsEnd(t *testing.T) {
	withAndWithoutOrderedBatches(t, func(b *bench, p *client.Process) {
		var calls []pending
		for range 100 {
			calls = append(calls, sendInOrder(p, client.OpStore, b.chunks(1)))
		}
		if err := p.Stop(); err != nil {
			b.Fatal(err)
		}
		for _, call := range calls {
			if err := proctest.Receive(b.T, call.ended).Err; err != nil {
				b.Fatal(err)
			}
		}
	})
}

// BenchmarkSendInOrder times a replay's step: a hint, a store and a lookup.
func BenchmarkSendInOrder(b *testing.B) {
	for _, name := range []string{"declared", "undeclared"} {
		b.Run(name, func(b *testing.B) {
			env, window := newEnv()
			defer window.Close()
			p, err := client.Start(b.Context(), sdk.Spec{Name: "scripted"}, env)
			if err != nil {
				b.Fatal(err)
			}
			defer func() { _ = p.Stop() }()
			if name == "undeclared" {
				p.ForgetOrderedBatches()
			}
			chunks := []sdk.Chunk{{Value: env.Window[:64]}}
			for b.Loop() {
				lookup := newPending(client.OpLookup, chunks)
				p.SendInOrder([]sdk.Chain{{Chunks: chunks}}, newPending(client.OpStore, chunks).Call, lookup.Call)
				if err := (<-lookup.ended).Err; err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
