package conformance

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

// The cases that play histories, each with its own kind of traffic.

// everyday is the mix that the others start from.
func everyday(r *rand.Rand) mix {
	return mix{
		keys: oneOf(r, 3, 8, 24), actions: 40, widest: oneOf(r, 2, 8), burst: oneOf(r, 3, 8),
		smallest: 1, largest: oneOf(r, 8<<10, 128<<10), tenants: oneOf(r, 0, 2, 3), seats: 1, focus: doLoad,
		weights: [verbs]int{doLookup: 6, doLoad: 10, doStore: 16, doDelete: 5, doFlush: 4, doStats: 1, doCheck: 2},
	}
}

func inTurn[T any](seed uint64, choices ...T) T { return choices[seed%uint64(len(choices))] }

// oneAtATime comes first, since its failures are the easiest to read.
func oneAtATime(t *trial) {
	t.search(24, func(r *rand.Rand, seed uint64) mix {
		m := everyday(r)
		m.burst = 1
		m.weights[doHint], m.weights[doFailedLoad], m.weights[doPause] = 1, 1, 1
		switch seed % 4 {
		case 0: // Long calls, with hits and misses on both sides of a client's batches.
			m.keys, m.widest, m.largest, m.tenants, m.actions = 300, 300, 256, 0, 6
		case 1:
			m.keys, m.widest, m.smallest, m.largest, m.actions = 6, 2, 64<<10, 1<<20, 16
		}
		return m
	})
}

func bursts(t *trial) {
	t.search(12, func(r *rand.Rand, seed uint64) mix {
		m := everyday(r)
		m.keys, m.burst = oneOf(r, 12, 48), 16
		if seed%3 == 0 { // More calls than a queue or a pool is likely to hold.
			m.keys, m.widest, m.burst, m.actions, m.largest = 100, 2, 200, 150, 4<<10
			m.weights[doCheck] = 0
		}
		return m
	})
}

func oneKey(t *trial) {
	t.search(30, func(r *rand.Rand, seed uint64) mix {
		m := everyday(r)
		m.keys, m.burst, m.seats = oneOf(r, 1, 1, 2), oneOf(r, 3, 6), oneOf(r, 1, 2)
		m.smallest = oneOf(r, 1<<10, 64<<10, 256<<10)
		m.largest = 2 * m.smallest
		m.weights[doDelete], m.weights[doCheck] = 8, 4
		if seed%2 == 0 { // Long copies overlap even on one busy core, and no delete excuses a failure.
			m.keys, m.smallest, m.largest, m.overwrites = 1, 256<<10, 256<<10, true
			m.actions, m.weights = 120, [verbs]int{doStore: 2, doLoad: 1}
		}
		return m
	})
}

func cancellations(t *trial) {
	t.search(20, func(r *rand.Rand, _ uint64) mix {
		m := everyday(r)
		m.smallest, m.largest = oneOf(r, 1, 32<<10), oneOf(r, 64<<10, 256<<10)
		m.weights[doCancel], m.weights[doFailedLoad] = 10, 1
		m.focus = doCancel
		return m
	})
}

func erasures(t *trial) {
	t.skipUnless(t.traits().CanDropTenant || t.mayReset(), "it cannot drop a tenant, and cannot or may not reset")
	t.search(20, func(r *rand.Rand, seed uint64) mix {
		m := everyday(r)
		m.keys, m.burst, m.tenants, m.seats = oneOf(r, 6, 24, 60), oneOf(r, 2, 8, 16), oneOf(r, 2, 4), oneOf(r, 1, 1, 2)
		m.weights[doDrop], m.weights[doReset], m.weights[doCancel] = 3, 1, 1
		m.focus = inTurn(seed, doDrop, doDrop, doReset)
		return m
	})
}

func restarts(t *trial) {
	t.search(8, func(r *rand.Rand, seed uint64) mix {
		m := everyday(r)
		m.smallest, m.largest, m.seats = oneOf(r, 1, 64<<10), 256<<10, oneOf(r, 1, 1, 2)
		m.weights[doKill], m.weights[doStop] = 2, 1
		m.focus, m.tenants = inTurn(seed, doKill, doStop), inTurn(seed, 2, 3, 0)
		m.weights[doDrop], m.weights[doReset], m.weights[doPause] = 1, 1, 1
		return m
	})
}

func twoProcesses(t *trial) {
	t.needOwnProcess()
	t.skipUnless(t.traits().Shared, "it did not declare shared")
	refusal := t.secondProcessRefusal()
	t.skipUnless(refusal == "", fmt.Sprintf("a second process does not open with the same options: %.200q", refusal))
	t.search(16, func(r *rand.Rand, seed uint64) mix {
		m := everyday(r)
		m.keys, m.burst, m.seats = oneOf(r, 2, 4, 12), oneOf(r, 1, 4), 2
		m.weights[doDelete], m.weights[doCheck] = 8, 4
		m.weights[doDrop], m.weights[doReset] = 1, 1
		m.focus = inTurn(seed, doDelete, doDelete, doCheck, doStop)
		return m
	})
}

func twoNamespaces(t *trial) {
	t.skipUnless(t.traits().Persistent || t.traits().Shared, "it declared neither persistent nor shared, so it holds one namespace")
	t.search(6, func(r *rand.Rand, _ uint64) mix {
		m := everyday(r)
		m.twoNamespaces, m.seats, m.tenants, m.actions = true, 2, 2, 24
		m.weights[doDrop], m.weights[doReset], m.weights[doStop] = 2, 1, 1
		m.focus = doStop
		return m
	})
}

// neighbours returns the endings of two namespaces that a careless match would confuse.
func neighbours(r *rand.Rand, seed uint64) [2]string {
	long := "/" + strings.Repeat("models-", 160)
	pair := inTurn(seed, [2]string{long + "1", long + "2"}, oneOf(r,
		[2]string{"/a" + long, "/b" + long}, [2]string{"/1", "/10"}, [2]string{"/é", "/è"},
		[2]string{"/a%", "/ab"}, [2]string{"/a_", "/ab"}, [2]string{"/a ", "/a"},
	))
	if r.IntN(2) == 0 {
		pair[0], pair[1] = pair[1], pair[0]
	}
	return pair
}

func pressure(t *trial) {
	t.needOwnStore()
	evicted := t.search(2, func(r *rand.Rand, seed uint64) mix {
		m := everyday(r)
		m.fills, m.widest, m.seats = true, 6, oneOf(r, 1, 1, 2)
		m.smallest, m.largest = 128<<10, oneOf(r, 256<<10, 600<<10)
		m.keys = max(1, int(t.Pressure)/(m.largest/2+m.smallest/2))
		m.weights[doDelete], m.weights[doCheck] = 1, 0
		m.weights[doCancel], m.weights[doFailedLoad] = 1, 1
		if seed%2 == 0 { // The others keep their process, and whatever it remembers of evicted keys.
			m.weights[doKill], m.weights[doStop], m.weights[doDrop] = 1, 1, 1
		}
		return m
	})
	if !evicted && !t.traits().DeclinesStores {
		// Its deletes and restarts may have kept a store from filling that is only just too small.
		values := max(1, int(t.Pressure)/soakValue)
		_, held := t.fillUp(values)
		t.cleanUp()
		evicted = held < values
	}
	t.skipUnless(evicted, fmt.Sprintf("all %v fitted; to test eviction, lower the capacity or raise --pressure", t.Pressure))
}
