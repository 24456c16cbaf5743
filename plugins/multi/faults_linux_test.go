package multi

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/internal/testkit"
	"github.com/kvhost/kvhost/sdk"
)

func isGone(pid int) bool { return errors.Is(syscall.Kill(pid, 0), syscall.ESRCH) }

func TestALoadMovesOnToTheNextChild(t *testing.T) {
	for _, mode := range []string{fails, crashes, stalls, scribbles} {
		t.Run(mode, func(t *testing.T) {
			h := newHost(t, 2)
			a, b := newShelf(t, h.chunks...), newShelf(t, h.chunks...)
			a.set("load", mode)
			h.start(a.spec("a", "job_timeout", "100ms"), b.spec("b"))
			pid := a.pid()

			eventually(t, "a load has reached the child", func() bool {
				expect(t, "load", h.load(), "b/wood b/wood")
				return a.calls("load") > 0
			})
			if mode != fails {
				expect(t, "the child was reaped before its slots were reused", isGone(pid), true)
				eventually(t, "it is restarted", func() bool { return h.stat("a", sdk.StatRestarts) > 0 })
			}
			expect(t, "failures were counted", h.stat("a", "failures") > 0, true)
			expect(t, "failures of b", h.stat("b", "failures"), 0)

			a.set("load", works)
			eventually(t, "it serves again", func() bool { return h.load() == "a/wood a/wood" })
		})
	}
}

func TestALoadFailsWhenEveryChildDoes(t *testing.T) {
	h := newHost(t, 1)
	a, b := newShelf(t), newShelf(t)
	h.start(a.spec("a"), b.spec("b"))
	a.set("load", fails)
	expect(t, "load", h.load(), "failed")
	b.set("load", fails)
	expect(t, "load", h.load(), "child \"a\": the shelf fell down\nchild \"b\": the shelf fell down")
}

func TestAHungRefillIsReapedBeforeTheLoadEnds(t *testing.T) {
	h := newHost(t, 1)
	a, b := newShelf(t), newShelf(t, h.chunks...)
	a.set("store", stalls)
	h.start(a.spec("a", "job_timeout", "200ms"), b.spec("b"))

	var pid int
	eventually(t, "a refill has begun", func() bool {
		pid = a.pid()
		expect(t, "load", h.load(), "b/wood")
		return a.calls("store") > 0
	})
	expect(t, "the child is gone", isGone(pid), true)
}

func TestACancelledJobKillsOnlyTheHungChild(t *testing.T) {
	for depth := 1; depth <= 3; depth++ {
		t.Run(fmt.Sprint("depth ", depth), func(t *testing.T) {
			h := newHost(t, 1)
			a, b := newShelf(t), newShelf(t)
			a.set("store", stalls)
			children := []object{a.spec("a"), b.spec("b")}
			for range depth - 1 {
				children = []object{nest(children...)}
			}
			// Each level halves the grace. This gives the innermost multi two seconds to spare.
			h.env.CancelGrace = 4 * time.Second << depth
			h.start(children...)
			hung, healthy := a.pid(), b.pid()

			ctx, cancel := context.WithCancel(t.Context())
			ended := inBackground(func() error {
				_, err := h.Store(ctx, h.chunks)
				return err
			})
			eventually(t, "both children have the job", func() bool { return a.calls("store") > 0 && b.holds(h.chunks) == "+" })
			cancel()
			h.must(<-ended)
			expect(t, "the hung child is gone", isGone(hung), true)
			expect(t, "the healthy child is gone", isGone(healthy), false)
		})
	}
}

func TestASlowLookupOpensTheBreakerButDoesNotKillTheChild(t *testing.T) {
	h := newHost(t, 2)
	a, b := newShelf(t, h.chunks...), newShelf(t, h.chunks[0])
	a.set("lookup", stalls)
	h.start(a.spec("a", "lookup_timeout", "50ms"), b.spec("b"))

	const lookups = 100
	for range lookups {
		expect(t, "lookup", h.lookup(), "hit miss")
	}
	expect(t, "store", h.store(), "stored stored")
	expect(t, "stores at a child whose lookups fail", a.calls("store"), 1)

	a.set("lookup", works)
	if waits := h.stat("a", "failures"); waits < failureThreshold || waits > lookups/4 {
		t.Errorf("%d of %d lookups waited for the slow child, want a few", waits, lookups)
	}
	eventually(t, "it serves again", func() bool { return h.lookup() == "hit hit" && h.stat("a", "hits") > 0 })
	expect(t, "restarts", h.stat("a", sdk.StatRestarts), 0)
}

func TestAChildThatCannotLoadPromisesNoHits(t *testing.T) {
	h := newHost(t, 1)
	a, b := newShelf(t, h.chunks...), newShelf(t)
	a.set("load", fails)
	h.start(a.spec("a"), b.spec("b"))
	expect(t, "lookup", h.lookup(), "hit")
	eventually(t, "its hits are withheld", func() bool {
		h.load()
		return h.lookup() == "miss"
	})
}

func TestAChildThatNeverDecidesOpensItsBreaker(t *testing.T) {
	h := newHost(t, 2)
	a, b := newShelf(t), newShelf(t, h.chunks[0])
	a.set("lookup", dithers)
	h.start(a.spec("a", "lookup_timeout", "100ms"), b.spec("b"))

	eventually(t, "it is pending", func() bool { return h.lookup() == "hit pending" })
	eventually(t, "its breaker opens", func() bool { return h.lookup() == "hit miss" && h.stat("a", "resting") == 1 })
}

func TestAFrozenChildIsReplaced(t *testing.T) {
	h := newHost(t, 2)
	a, b := newShelf(t, h.chunks...), newShelf(t, h.chunks[0])
	h.start(a.spec("a", "lookup_timeout", "100ms", "job_timeout", "100ms"), b.spec("b"))
	frozen := a.pid()
	testkit.Freeze(t, frozen)

	eventually(t, "a lookup goes on without it", func() bool { return h.lookup() == "hit miss" })
	eventually(t, "it is killed", func() bool { return isGone(frozen) })
	eventually(t, "its hits are back", func() bool { return h.lookup() == "hit hit" })
}

func TestAChildThatCannotRestartCostsOnlyItsHits(t *testing.T) {
	h := newHost(t, 2)
	a, b := newShelf(t, h.chunks...), newShelf(t, h.chunks[0])
	h.start(a.spec("a"), b.spec("b"))
	expect(t, "load", h.load(), "a/wood a/wood")
	expect(t, "served", h.stat("a/wood", "served"), 2)

	a.set("open", fails)
	testkit.Signal(t, a.pid(), syscall.SIGKILL)
	eventually(t, "a restart is refused", func() bool { return a.calls("open") > 1 })
	expect(t, "lookup", h.lookup(), "hit miss")
	expect(t, "load", h.load(), "b/wood missing")
	expect(t, "served, while it is down", h.stat("a/wood", "served"), 2)

	a.set("open", works)
	h.must(h.Flush(t.Context()))
	expect(t, "load after a flush", h.load(), "a/wood a/wood")
	expect(t, "served, over both lives", h.stat("a/wood", "served"), 4)
	expect(t, "restarts", h.stat("a", sdk.StatRestarts), 1)
}

func TestARestartedMultiGoesOnWithoutAChildThatCannotOpen(t *testing.T) {
	for _, mode := range []string{fails, stalls} {
		t.Run(mode, func(t *testing.T) {
			h := newHost(t, 2)
			a, b := newShelf(t, h.chunks...), newShelf(t, h.chunks[0])
			a.set("open", mode)
			h.env.Generation = 1
			spec := multiSpec(a.spec("a"), b.spec("b"))
			spec.JobTimeout = 2 * time.Second
			h.startSpec(spec)
			eventually(t, "the other child serves", func() bool { return h.load() == "b/wood missing" })
			expect(t, "restarts", h.stat("a", sdk.StatRestarts), 0)
			h.must(h.Flush(t.Context()))

			a.set("open", works)
			eventually(t, "it joins", func() bool { return h.load() == "a/wood a/wood" })
		})
	}
}

func TestANestedMultiIsReapedWithItsChildren(t *testing.T) {
	h := newHost(t, 1)
	a, b := newShelf(t, h.chunks...), newShelf(t, h.chunks...)
	a.set("load", scribbles)
	h.start(nest(a.spec("a")), b.spec("b"))

	loaded := inBackground(h.load)
	eventually(t, "the grandchild is writing", func() bool { return a.calls("load") > 0 })
	testkit.Signal(t, a.number("parent"), syscall.SIGKILL)
	expect(t, "load", <-loaded, "b/wood")
	eventually(t, "the inner multi is back", func() bool { return h.stat("inner", sdk.StatRestarts) == 1 })
	expect(t, "the slot is still whole", sdk.Verify(h.chunks[0].Key, h.chunks[0].Value), true)
}

func TestAFailedStartLeavesNoSibling(t *testing.T) {
	h := newHost(t, 1)
	a, b := newShelf(t), newShelf(t)
	b.set("open", fails)
	h.env.Logger, h.env.LookupTimeout, h.env.JobTimeout = hclog.NewNullLogger(), longTimeout, longTimeout
	var o options
	h.must(sdk.DecodeOptions(multiSpec(a.spec("a"), b.spec("b")).Options, &o, ""))

	if _, err := open(t.Context(), h.env, o); err == nil || !strings.Contains(err.Error(), "connectors[1]") {
		t.Errorf("open: %v, want the second child named", err)
	}
	expect(t, "the sibling is gone", isGone(a.pid()), true)
}

func TestACopyThatFailsToLoadIsReplacedOnlyByAFreshOne(t *testing.T) {
	h := newHost(t, 3)
	a, b := newShelf(t, h.chunks...), newShelf(t, h.chunks[1])
	a.write(h.chunks[1].Key.String(), []byte("too short"))
	a.write(h.chunks[2].Key.String(), []byte("too short"))
	h.start(a.spec("a"), b.spec("b"))
	expect(t, "load", h.load(), "a/wood b/wood failed")
	expect(t, "what a holds", a.holds(h.chunks), "++!")
}

func TestAStoreThatStopsAnsweringShowsBehindAHealthyOne(t *testing.T) {
	h := newHost(t, 1)
	far := newShelf(t)
	h.start(newShelf(t).spec("near"), far.spec("far", "lookup_timeout", "1s"))
	far.set("lookup", runsOut)
	far.set("store", fails)
	isDown := func() bool {
		return slices.ContainsFunc(h.Health(), func(health sdk.Health) bool { return health.Source == "far" && health.Down })
	}

	h.lookup() // An idle host sends one now and then.
	expect(t, "lookups that failed", h.stat("far", "lookup_failures"), 1)
	expect(t, "it is down", isDown(), true)
	expect(t, "store", h.store(), "stored")
	expect(t, "stores that failed", h.stat("far", "store_failures"), 1)
	expect(t, "loads that failed", h.stat("far", "load_failures"), 0)
}
