package scheduler_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/scheduler"
	"github.com/kvhost/kvhost/sdk"
)

// TestTraffic plays random traffic through the step loop, over a link of any speed that may
// stall or fail, and again with no connector. Outputs must be the same, and times within
// the bound. It takes -seed and -seeds as TestSimulation does.
func TestTraffic(t *testing.T) {
	var sum float64
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		ratio, err := simulateTraffic(seed)
		if err != nil {
			t.Errorf("seed %d: %v\nreplay it with: go test ./host/internal/core/scheduler -run Traffic -seed %[1]d -seeds 1", seed, err)
		}
		sum += ratio
	}
	if ratio := sum / float64(*seeds); ratio > 0.95 && *seeds >= 1000 {
		t.Errorf("the mean first token takes %.2f of that with no connector, so quick links gain nothing", ratio)
	}
}

// Nine requests with one prefix catch up with two decoders that wait, on a recurrent model.
func TestRequestsThatCatchUpComputeTheirPrefixOnce(t *testing.T) {
	if _, err := simulateTraffic(76768); err != nil {
		t.Error(err)
	}
}

// traffic is one seed's engine and arrivals.
type traffic struct {
	config      config.Config
	fixedSplits bool
	// roomy is set if no request ever lacks blocks or a place.
	roomy    bool
	stored   [][]kv.Token
	arrivals []arrival
	// cold is about how long a prompt takes to compute.
	cold time.Duration
}

func randomTraffic(random *rand.Rand) traffic {
	const longest = 400
	count := 2 + random.IntN(14)
	tr := traffic{config: randomConfig(random), fixedSplits: random.IntN(4) == 0, roomy: random.IntN(2) == 0}
	c := &tr.config
	if random.IntN(2) == 0 {
		c.Model.Groups = []config.Group{{Kind: sdk.Full, BlockTokens: c.Cache.BlockTokens, BytesPerToken: 8}}
	}
	c.Replay = config.Replay{StepMicros: pick[float64](random, 100, 2000, 10_000), TokenMicros: 1000}
	c.Scheduler.LoadFailurePolicy = config.Recompute
	c.Scheduler.MaxNumBatchedTokens = pick[sdk.Tokens](random, 32, 64, 128)
	c.Scheduler.MaxNumSeqs = pick(random, 2, 4, 16)
	c.Cache.Blocks = sdk.Blocks(pick[sdk.Tokens](random, longest+48, 2*longest, 4*longest) / c.Cache.BlockTokens)
	if tr.roomy {
		c.Scheduler.MaxNumSeqs, c.Cache.Blocks = count, sdk.Blocks(2*count)*sdk.Blocks(longest/c.Cache.BlockTokens)
	}
	tr.cold = longest / 2 * time.Millisecond

	gap := time.Duration(float64(tr.cold) * pick(random, 0, 0.3, 1, 3))
	var at time.Duration
	for name := range count {
		// It often repeats, cuts or continues an earlier prompt.
		var prompt []kv.Token
		if name > 0 && random.IntN(2) == 0 {
			earlier := pick(random, tr.arrivals...).prompt
			prompt = earlier[:pick(random, len(earlier), 1+random.IntN(len(earlier)))]
		}
		more := sdk.Tokens(random.IntN(pick(random, 2, 40, longest)) + max(0, 1-len(prompt)))
		prompt = slices.Concat(prompt, distinctPrompt(name, more))
		prompt = prompt[:min(len(prompt), longest)]
		if random.IntN(4) > 0 {
			tr.stored = append(tr.stored, prompt[:pick(random, len(prompt), 1+random.IntN(len(prompt)))])
		}
		at += time.Duration(random.ExpFloat64() * float64(gap))
		tr.arrivals = append(tr.arrivals, arrival{at: at, prompt: prompt, output: sdk.Tokens(1 + random.IntN(pick(random, 1, 8, 24)))})
		if random.IntN(8) == 0 {
			tr.arrivals[name].handOff = pick(random, scheduler.Prefiller, scheduler.Decoder)
		}
	}
	return tr
}

// simulateTraffic returns the mean time to a first token, over that with no connector.
func simulateTraffic(seed uint64) (ratio float64, err error) {
	defer recoverAs(&err)
	random := rand.New(rand.NewPCG(seed, 4))
	tr := randomTraffic(random)
	store, _, err := warm(tr.config, tr.fixedSplits, tr.stored...)
	if err != nil {
		return 0, err
	}
	host := newTimed(newWorld(tr.config, tr.fixedSplits, store), link{})
	host.concurrency = pick(random, 1, 2, 4, 16)
	host.crash()
	host.link = randomLink(&simulation{world: host.world, random: random}, tr.cold, 200)
	plain := newTimed(newWorld(withoutConnector(tr.config), tr.fixedSplits, nil), link{})

	got, err := host.play(tr.arrivals)
	cold, plainErr := plain.play(tr.arrivals)
	if err := cmp.Or(err, plainErr); err != nil {
		return 0, err
	}
	for i, r := range host.requests {
		if want := plain.requests[i].Output(); !slices.Equal(r.Output(), want) || r.State != scheduler.Finished {
			return 0, fmt.Errorf("request %d is %v with %v; with no connector it produces %v", i, r.State, r.Output(), want)
		}
	}
	if err := tr.checkBound(host, plain, got, cold); err != nil {
		return 0, fmt.Errorf("%w\n%v, roomy: %v, %+v, %+v\nfirst tokens: %v\nno connector: %v", err, host.link, tr.roomy, tr.config.Scheduler, tr.config.Replay, got, cold)
	}
	err = host.runWhile(func() bool { return !host.tracker.Idle() })
	if held := host.cache.Held(); held > 0 {
		err = fmt.Errorf("%d blocks are left", held)
	}
	return float64(mean(got)) / float64(mean(cold)), err
}

// checkBound holds requests to the bound for a busy engine, which counts from when the engine
// last had no prefill to do.
//
// Under short_first, or where steps end early, who passes whom depends on who is there, and so
// changes when any request gets quicker. Then the bound is on the queue: a request has its first
// token by the time that all those beside it would have had theirs. In a tight pool the same goes
// for evictions and preemptions, and with fixed splits a request takes more steps alone than in
// company. There only the mean over all seeds is checked.
func (tr *traffic) checkBound(host, plain *timed, got, cold []time.Duration) error {
	inOrder := tr.config.Scheduler.Policy == config.FCFS && !host.layout.Has(sdk.Recurrent) && !host.layout.Has(sdk.SlidingWindow)
	var began, ends time.Duration
	for i, a := range tr.arrivals {
		if a.at > ends {
			began = a.at
		}
		ends = max(ends, a.at+got[i])
		due := a.at + cold[i]
		// A hybrid model's hit skips the positions at which computing would have kept a state.
		hybrid, r := host.layout.Has(sdk.Recurrent) || host.layout.Has(sdk.SlidingWindow), host.requests[i]
		var lostHit time.Duration
		if hybrid {
			lostHit = time.Duration(max(plain.requests[i].LocalHit-r.LocalHit-r.ExternalHit, 0)) * time.Millisecond
		}
		var handOffs time.Duration
		for j, other := range tr.arrivals {
			if other.at < began || j > i && (inOrder || other.at >= a.at+got[i]) {
				continue
			}
			if other.handOff == scheduler.Decoder {
				handOffs += host.scheduler.HandOffTimeout(host.requests[j])
			}
			if !inOrder {
				due = max(due, other.at+cold[j])
			}
		}
		if tr.roomy && !tr.fixedSplits && a.at+got[i] > due+(due-began)*15/100+3*fullStep(tr.config)+handOffs+lostHit {
			return fmt.Errorf("request %d of %d tokens took %v, and %v with no connector", i, len(a.prompt), got[i], cold[i])
		}
	}
	return nil
}
