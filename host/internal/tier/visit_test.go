package tier

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/sdk"
)

// withinBound allows for the rig's ticks, of which each call may lose one.
func withinBound(p *prompt, chunks int) bool {
	cold := time.Duration(chunks) * computeChunk
	return p.waited-time.Duration(p.hit)*computeChunk <= cold/10+engineStep+8*ms
}

func TestNoStoreMakesARequestMuchSlower(t *testing.T) {
	times := []time.Duration{0, ms, 4 * ms, 20 * ms, 45 * ms, 60 * ms, 400 * ms, never}
	for seed := range uint64(150) {
		random := rand.New(rand.NewPCG(seed, 0))
		draw := func() time.Duration { return times[min(random.IntN(len(times)), random.IntN(len(times)))] }
		r := newRig(128, [][]Group{nil, hybrid}[seed%2], config.LoadAuto).measured()
		for range 6 {
			chunks := 1 + random.IntN(24)
			p := r.add(chunks, handOff{})
			staked := false
			for !p.ended {
				staked = staked || slices.ContainsFunc(r.jobs, func(j *job) bool { return j.stake > 0 })
				if random.IntN(40) == 0 {
					r.lookupLatency, r.latency, r.perChunk = draw(), draw(), min(draw(), time.Second)
				}
				r.tick()
			}
			if !withinBound(p, chunks) && !staked {
				t.Fatalf("seed %d: %d chunks waited %v for a hit of %d", seed, chunks, p.waited, p.hit)
			}
			r.idle(time.Duration(random.IntN(300)) * ms)
		}
		if r.idle(ms); r.reserved+len(r.visits)+len(r.lookups)+len(r.jobs) > 0 {
			t.Fatalf("seed %d: left %d rows, %v, %v and %v", seed, r.reserved, r.visits, r.lookups, r.jobs)
		}
	}
}

func TestTheFirstRequestAfterAStartHasAFixedCredit(t *testing.T) {
	r := newRig(128, nil, config.LoadAuto)
	// The token after a hit says nothing of the engine's speed.
	r.observeStep(request{Prefills: [][2]sdk.Tokens{{512, 520}}, Seconds: 5})
	r.latency = 8 * time.Second
	if p := r.serve(2); p.hit != 0 || p.waited > duration(r.creditRule().Seconds)+2*ms || p.waited > time.Second/4 {
		t.Errorf("it waited %v for a hit of %d", p.waited, p.hit)
	}
}

func TestALoadThatStallsKeepsItsLeadingChunks(t *testing.T) {
	r := newRig(128, nil, config.LoadAuto).measured()
	r.perChunk = 25 * ms
	p := r.add(20, handOff{})
	r.idle(200 * ms)
	r.latency = never
	if r.run(); p.hit < 7 || p.hit == 20 || !withinBound(p, 20) || r.overtaken != int64(20-p.hit)*chunkTokens {
		t.Errorf("it waited %v for a hit of %d, and %d tokens were overtaken", p.waited, p.hit, r.overtaken)
	}
}

func TestAStoreThatIsQuickerThanComputingKeepsItsHits(t *testing.T) {
	for _, groups := range [][]Group{nil, hybrid} {
		r := newRig(128, groups, config.LoadAuto).measured()
		r.lookupLatency, r.latency, r.perChunk = 2*ms, 2*ms, computeChunk/4
		r.serve(40) // A hybrid model's first load is not staged, since the store has not been measured.
		r.idle(time.Second)
		for range 5 {
			if p := r.serve(40); p.hit != 40 {
				t.Errorf("%v: it waited %v for a hit of %d", groups, p.waited, p.hit)
			}
		}
	}
}

func TestAHybridHitWithOneWindowMayKeepToItsForecast(t *testing.T) {
	const chunks = 40
	r := newRig(128, hybrid, config.LoadAuto).measured()
	r.perChunk, r.lacks = computeChunk/3, func(group, chunk int) bool { return group == 1 && chunk < chunks-2 }
	r.serve(chunks)
	r.idle(time.Second)
	for _, failsAfter := range []time.Duration{300 * ms, 0} {
		for tries := 0; r.serve(chunks).hit < chunks; tries++ {
			if r.idle(2 * time.Second); tries == 3 {
				t.Fatal("a store that is three times quicker than computing is not used")
			}
		}
		p := r.add(chunks, handOff{})
		r.idle(failsAfter)
		r.latency = never
		r.run()
		// The calls that were open at the failure still end.
		if most := chunks*computeChunk/10 + 2*failsAfter + 5*ms; p.hit != 0 || p.waited > most {
			t.Errorf("it waited %v for a hit of %d, with a failure after %v", p.waited, p.hit, failsAfter)
		}
		r.latency = 0
		r.idle(time.Second)
	}
}

func TestASlowStoreMissesAtOnceUntilAProbeFindsItQuick(t *testing.T) {
	for _, policy := range []config.LoadPolicy{config.LoadAuto, config.LoadAlways} {
		r := newRig(128, nil, policy).measured()
		r.latency = time.Second
		r.serve(2)
		r.idle(2 * time.Second)
		if p := r.serve(2); (p.hit == 2) != (policy == config.LoadAlways) || p.hit == 0 && p.waited > ms {
			t.Fatalf("%s: it waited %v for a hit of %d", policy, p.waited, p.hit)
		}
		r.latency = ms
		r.idle(5 * time.Second)
		r.serve(2)
		r.idle(10 * ms)
		if r.serve(2).hit != 2 {
			t.Errorf("%s: the store is not used again", policy)
		}
	}
}

// Its first load is too small to show that it can carry any amount in the same time.
func TestProbesFindTheBandwidthOfAFarStore(t *testing.T) {
	r := newRig(128, nil, config.LoadAuto).measured()
	r.latency = 4 * computeChunk
	r.serve(1)
	for tries := 0; r.serve(64).hit < 64; tries++ {
		if r.idle(2 * time.Second); tries == 5 {
			t.Fatalf("it is still thought to be %+v", r.tracker.Estimates())
		}
	}
}

func TestASlowLookupIsWaitedForBrieflyAndThenNotAtAll(t *testing.T) {
	r := newRig(128, nil, config.LoadAuto).measured()
	r.lookupLatency = 200 * ms
	if p := r.serve(2); p.waited < 10*ms || !withinBound(p, 2) {
		t.Fatalf("the first waited %v", p.waited)
	}
	if r.idle(200 * ms); r.serve(2).waited > 0 {
		t.Error("the next one is waited for too")
	}
}

func TestAHitCountsTheRoundsThatItCosts(t *testing.T) {
	r := newRig(128, nil, config.LoadAuto).measured()
	r.round = 3 * computeChunk
	if short, long := r.serve(2), r.serve(8); short.hit != 0 || long.hit != 8 {
		t.Errorf("for rounds worth 6 chunks, the hits are %d and %d", short.hit, long.hit)
	}
	for chain := range uint64(8) {
		r.handle(request{Op: "arrive", Chain: 100 + chain})
	}
	if r.serve(2).hit != 2 {
		t.Error("a hit is computed although that holds up eight others")
	}
}

func TestOnlyChunksThatTheEngineWouldLoadAreWeighed(t *testing.T) {
	for name, lacks := range map[string]func(int, int) bool{
		"behind a gap":    func(_, chunk int) bool { return chunk == 30 },
		"before a window": func(int, int) bool { return false },
	} {
		groups := slices.Concat(hybrid, hybrid[1:], hybrid[1:], hybrid[1:], hybrid[1:])
		r := newRig(256, groups, config.LoadAuto).measured()
		r.perChunk, r.lacks = computeChunk/5, lacks
		r.serve(40)
		r.idle(time.Second)
		if p := r.serve(40); p.hit < 30 {
			t.Errorf("%s: the hit is %d", name, p.hit)
		}
	}
}

func TestAHitIsCutToTheRows(t *testing.T) {
	for _, test := range []struct {
		groups []Group
		want   int
	}{{nil, 23}, {hybrid, 21}, {hybrid[1:], 24}} {
		if p := newRig(23, test.groups, config.LoadAlways).serve(24); p.hit != test.want {
			t.Errorf("%v: the hit is %d, want %d", test.groups, p.hit, test.want)
		}
	}
}

func TestRequestsTakeTurnsAtTheRows(t *testing.T) {
	r := newRig(23, hybrid, config.LoadAuto).measured()
	r.perChunk = ms
	prompts := []*prompt{r.add(20, handOff{}), r.add(20, handOff{}), r.add(30, handOff{})}
	for !prompts[2].ended {
		if r.tick(); r.reserved > 23 {
			t.Fatalf("%d rows are promised", r.reserved)
		}
	}
	if hits := []int{prompts[0].hit, prompts[1].hit, prompts[2].hit}; !slices.Equal(hits, []int{20, 20, 21}) {
		t.Errorf("the hits are %v", hits)
	}
}

func TestAShortRequestDoesNotGetTheCreditOfALongOne(t *testing.T) {
	r := newRig(128, nil, config.LoadAuto).measured()
	r.latency = never
	r.add(100, handOff{})
	short := r.add(2, handOff{})
	if r.run(); short.waited > 4*computeChunk/10+engineStep+2*ms {
		t.Errorf("it waited %v", short.waited)
	}
}

func TestTheLongestHitIsTheLastThatLacksNothing(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	for range 300 {
		r := newRig(128, hybrid, config.LoadAlways)
		lacks := map[[2]int]bool{}
		for range random.IntN(8) {
			lacks[[2]int{min(random.IntN(8), 1), random.IntN(12)}] = true
		}
		r.lacks = func(group, chunk int) bool { return lacks[[2]int{group, chunk}] }
		p := r.serve(12)
		if want := r.longest(p, func(i int) bool { return !r.lacks(i%2, i/2) }); p.hit != want {
			t.Fatalf("without %v the hit is %d, want %d", lacks, p.hit, want)
		}
	}
}

func TestADecoderWaitsForItsPrefiller(t *testing.T) {
	for _, test := range []struct {
		name     string
		handOff  handOff
		storedIn time.Duration
		want     int
		counts   handOffCounts
	}{
		{"no hand-off", handOff{}, 100 * ms, 3, handOffCounts{}},
		{"on time", handOff{Decodes: true}, 900 * ms, 8, handOffCounts{Loaded: 1}},
		{"late", handOff{Decodes: true}, 2 * time.Second, 3, handOffCounts{Recomputed: 1}},
		{"a long prefill", handOff{Decodes: true, Seconds: 3}, 2 * time.Second, 8, handOffCounts{Loaded: 1}},
		{"a boastful prefiller", handOff{Decodes: true, Seconds: 1e30}, 11 * time.Second, 3, handOffCounts{Recomputed: 1}},
	} {
		r := newRig(128, nil, config.LoadAuto)
		stored := r.tracker.Now().Add(test.storedIn)
		r.lacks = func(_, chunk int) bool { return chunk >= 3 && r.tracker.Now().Before(stored) }
		p := r.add(8, test.handOff)
		if r.run(); p.hit != test.want || r.handOffs != test.counts || r.lookedUp > 400 {
			t.Errorf("%s: a hit of %d after %v and %d keys, counted as %+v", test.name, p.hit, p.waited, r.lookedUp, r.handOffs)
		}
	}
}

func TestADrainWaitsOnlyForCopies(t *testing.T) {
	tier := unconnected(config.Config{})
	tier.handle(request{Op: "store", wrapped: []sdk.Key{{1}, {2}, {3}, {4}}, Positions: make([]sdk.Chunks, 4), Rows: []int{0, 1, 2, 3}})
	copies := tier.tracker.Flush().Copies
	tier.handle(request{Op: "drain"})
	if ended := tier.news().Jobs; len(ended) > 0 {
		t.Fatal("the store ended while its rows were being read")
	}
	for _, job := range copies {
		tier.tracker.Copied(job.ID, nil)
	}
	if ended := tier.news().Jobs; len(ended) != 1 || tier.tracker.Counts.Dropped != 2 || len(tier.tracker.Flush().Calls) != 2 {
		t.Errorf("ended %v, with %d chunks dropped; want the two in the window to go on", ended, tier.tracker.Counts.Dropped)
	}
}
