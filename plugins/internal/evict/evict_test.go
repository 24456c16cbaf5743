package evict

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/kvhost/kvhost/sdk"
)

// Requests interleave, share chunks and store them in any order.
func TestVictimIsAlwaysTheTailOfItsRequest(t *testing.T) {
	type rank struct {
		time     int64
		position sdk.Chunks
	}
	rapid.Check(t, func(t *rapid.T) {
		policy := rapid.SampledFrom(policies).Draw(t, "policy")
		order, held := New(policy), map[sdk.Key]rank{}
		hinted := map[sdk.Key]int64{}
		visits := []*Visit{order.Begin(nil)}
		chains := rapid.Custom(func(t *rapid.T) []sdk.Chunk {
			first := 10 * rapid.Uint64Range(0, 3).Draw(t, "prompt")
			return chainOf([]uint64{99, first, first + 1, first + 2, first + 3})[:rapid.IntRange(1, 5).Draw(t, "length")]
		})
		chunks := rapid.Map(chains, func(chain []sdk.Chunk) sdk.Chunk { return chain[len(chain)-1] })
		t.Repeat(map[string]func(*rapid.T){
			"begin": func(t *rapid.T) {
				chain := chains.Draw(t, "chain")
				v := order.Begin(chain)
				visits = append(visits, v)
				for _, chunk := range chain {
					hinted[chunk.Key] = v.time
					if _, ok := held[chunk.Key]; ok {
						held[chunk.Key] = rank{v.time, chunk.Position}
					}
				}
			},
			"use": func(t *rapid.T) {
				v, chunk := visits[rapid.IntRange(0, len(visits)-1).Draw(t, "visit")], chunks.Draw(t, "chunk")
				order.Use(v, chunk)
				last := max(v.time, held[chunk.Key].time)
				if policy == "adaptive" {
					last = max(last, hinted[chunk.Key])
				}
				held[chunk.Key] = rank{last, chunk.Position}
			},
			"remove": func(t *rapid.T) {
				key := chunks.Draw(t, "chunk").Key
				order.Remove(key)
				delete(held, key)
			},
			"evict": func(t *rapid.T) {
				key, ok := order.Evict()
				victim, wasHeld := held[key]
				if ok != (len(held) > 0) || ok && !wasHeld {
					t.Fatalf("evicted %v, %v from %v", key, ok, held)
				}
				for _, other := range held {
					if other.time == victim.time && other.position > victim.position || policy == "lru" && other.time < victim.time {
						t.Fatalf("evicted %v before %v", victim, other)
					}
				}
				delete(held, key)
			},
		})
	})
}

func TestAWaitingRequestKeepsItsHitsUntilOthersPassIt(t *testing.T) {
	order, w := New("adaptive"), &workload{}
	hit := chainOf(w.fresh(1))
	order.Use(order.Begin(hit), hit[0])
	// Each of these stores one chunk, into a cache that has room for one.
	var queue []*Visit
	const ahead = 20
	for i := range ahead + 4*leastOvertakes {
		if i == ahead {
			order.Begin(hit) // It is aborted, and so never loads.
		}
		queue = append(queue, order.Begin(nil))
	}
	for i, v := range queue {
		order.Use(v, chainOf(w.fresh(1))[0])
		if key, _ := order.Evict(); key == hit[0].Key && i < ahead {
			t.Fatalf("the hit was evicted for request %d, which is ahead of the one that waits for it", i)
		}
	}
	if order.nodes[hit[0].Key] != nil {
		t.Error("the hit is still kept")
	}
}

// held returns a chain of that many chunks, which a finished request has stored.
func held(order *Order, w *workload, chunks int) []sdk.Chunk {
	chain := chainOf(w.fresh(chunks))
	v := order.Begin(chain)
	for _, chunk := range chain {
		order.Use(v, chunk)
	}
	return chain
}

func TestAWaitingRequestMayBeOvertakenAsFarAsOthersAre(t *testing.T) {
	const places = 30
	for _, hostReorders := range []bool{false, true} {
		order, w := New("adaptive"), &workload{}
		slow := order.Begin(nil)
		for range places {
			order.Use(order.Begin(nil), chainOf(w.fresh(1))[0])
			order.Evict()
		}
		if hostReorders {
			order.Use(slow, chainOf(w.fresh(1))[0])
			order.Evict()
		}
		hit := held(order, w, 1)
		order.Begin(hit)
		for range places / 2 {
			order.Use(order.Begin(nil), chainOf(w.fresh(1))[0])
			order.Evict()
		}
		if kept := order.nodes[hit[0].Key] != nil; kept != hostReorders {
			t.Errorf("the host reorders: %v; the hit is kept: %v", hostReorders, kept)
		}
	}
}

func TestOfWaitingRequestsTheChunksNeededLastGoFirst(t *testing.T) {
	order, w := New("adaptive"), &workload{}
	first, second := held(order, w, 3), held(order, w, 3)
	order.Begin(first)
	order.Begin(second)
	order.Begin(first) // It is the last in the queue, but its chunks are needed first.
	if key, _ := order.Evict(); key != second[2].Key {
		t.Error("the victim is not the end of the conversation that is needed last")
	}
}

func TestHistoryIsBounded(t *testing.T) {
	for name, prompt := range map[string]func(*workload) []uint64{
		"all new":  func(w *workload) []uint64 { return w.fresh(20) },
		"all same": func(*workload) []uint64 { return []uint64{1, 2, 3, 4, 5, 6, 7, 8} },
	} {
		order, w := New("adaptive"), &workload{}
		for range minKeys {
			order.Begin(chainOf(prompt(w)))
		}
		h := &order.policy.(*adaptive).history
		if kept := len(h.records) + cohortKeys*len(h.cohorts); kept > minKeys+100 || h.listed > 4*minKeys+100 {
			t.Errorf("%s: %d records, %d cohorts, %d ids", name, len(h.records), len(h.cohorts), h.listed)
		}
	}
}

func TestAgeBucketsTile(t *testing.T) {
	for b := range ageBuckets {
		if first, last := bucketStart(b), bucketStart(b+1)-1; ageBucket(first) != b || ageBucket(last) != b {
			t.Errorf("bucket %d is from %d to %d, which are in %d and %d", b, first, last, ageBucket(first), ageBucket(last))
		}
	}
}
