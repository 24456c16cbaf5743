package scheduler_test

import (
	"slices"
	"testing"
	"time"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/scheduler"
	"github.com/kvhost/kvhost/host/internal/engine/synthetic"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// These tests hold the promise about time on an engine that has several requests. Each
// plays the same arrivals with a connector and without.

func fullStep(c config.Config) time.Duration {
	return synthetic.StepTime(c.Replay, []kv.Work{{To: c.Scheduler.MaxNumBatchedTokens}})
}

// play returns the time to the first token of each arrival.
func (t *timed) play(arrivals []arrival) ([]time.Duration, error) {
	before := len(t.requests)
	t.start, t.arrivals = t.now, arrivals
	err := t.runWhile(func() bool { return len(t.arrivals)+t.scheduler.Unfinished() > 0 })
	var times []time.Duration
	for _, r := range t.requests[before:] {
		times = append(times, t.firstToken[r])
	}
	return times, err
}

// compare plays arrivals over a link to a store that has some prompts, and with no connector.
func compare(t *testing.T, c config.Config, l link, stored [][]kv.Token, arrivals []arrival) (got, cold []time.Duration) {
	t.Helper()
	store, _, err := warm(c, false, stored...)
	must(t, err)
	got, err = newTimed(newWorld(c, false, store), l).play(arrivals)
	must(t, err)
	cold, err = newTimed(newWorld(withoutConnector(c), false, nil), link{}).play(arrivals)
	must(t, err)
	return got, cold
}

func mean(times []time.Duration) (total time.Duration) {
	for _, took := range times {
		total += took
	}
	return total / time.Duration(len(times))
}

// The last arrival of each scene is the one that must not be held up.
func TestARequestIsNotHeldUpByALongerOnesLoad(t *testing.T) {
	long, short, hi := distinctPrompt(0, 121_025), distinctPrompt(1, 270), distinctPrompt(2, 2)
	plain := func(prompt []kv.Token) arrival { return arrival{prompt: prompt, output: 1} }
	decoder := func(prompt []kv.Token) arrival { return arrival{prompt: prompt, output: 1, handOff: scheduler.Decoder} }
	slowEngine := pacedConfig()
	slowEngine.Replay.TokenMicros, slowEngine.Scheduler.MaxNumBatchedTokens = 200, 1024
	smallPool := pacedConfig()
	smallPool.Cache.Blocks = 3 * 1025
	var crowd [][]kv.Token
	var crowding []arrival
	for name := range 8 {
		crowd = append(crowd, distinctPrompt(10+name, longTokens))
		crowding = append(crowding, plain(crowd[name]))
	}
	hung := slowLinks["hung loads"]
	for name, scene := range map[string]struct {
		config   config.Config
		link     link
		stored   [][]kv.Token
		arrivals []arrival
	}{
		"a store 10 times too slow": {slowEngine, link{perToken: 2 * time.Millisecond}, [][]kv.Token{long[:20_000]}, []arrival{plain(long[:20_000]), plain(hi)}},
		"a store 30 times too slow": {slowEngine, link{perToken: 6 * time.Millisecond}, [][]kv.Token{long[:20_000]}, []arrival{plain(long[:20_000]), plain(hi)}},
		"both loads hang":           {slowEngine, hung, [][]kv.Token{long[:64_000], short}, []arrival{plain(long[:64_000]), plain(short)}},
		"a decoder loads its head":  {pacedConfig(), hung, [][]kv.Token{long[:1025]}, []arrival{decoder(long), plain(long[:1025])}},
		"loads fill the pool":       {smallPool, hung, crowd, append(crowding, plain(hi))},
	} {
		t.Run(name, func(t *testing.T) {
			// It comes while the longer one waits, and again once that has begun to compute.
			for _, at := range []time.Duration{50 * time.Millisecond, 1500 * time.Millisecond} {
				last := len(scene.arrivals) - 1
				scene.arrivals[last].at = at
				got, cold := compare(t, scene.config, scene.link, scene.stored, scene.arrivals)
				if got[last] > cold[last]*115/100+2*fullStep(scene.config) {
					t.Errorf("at %v, its first token took %v; with no connector it takes %v", at, got[last], cold[last])
				}
			}
		})
	}
}

func TestARequestThatFollowsALoadHasItsOwnCredit(t *testing.T) {
	c, prompt := pacedConfig(), distinctPrompt(0, 60_000)
	got, cold := compare(t, c, slowLinks["hung loads"], [][]kv.Token{prompt}, []arrival{
		{prompt: prompt, output: 1, handOff: scheduler.Decoder},
		{prompt: prompt[:50_000], output: 1, at: 50 * time.Millisecond},
	})
	if got[1] > cold[1]*115/100+fullStep(c) {
		t.Errorf("its first token took %v; with no connector it takes %v", got[1], cold[1])
	}
}

func TestAFollowerEarnsFromEachChunkOnce(t *testing.T) {
	c := pacedConfig()
	r := newRig(t, c, false, 1, 60_000)
	host := r.host(c, link{perToken: tokenTime / 10, queues: true})
	for range 4 {
		host.addAs(scheduler.Decoder, r.prompts[0], 1, kv.Scope{})
	}
	must(t, host.runWhile(func() bool { return host.requests[0].Phase() != "loading" }))
	follower := host.add(r.prompts[0], 1, kv.Scope{})
	half := int64(30_000 / c.Cache.BlockTokens * sdk.Tokens(host.layout.Groups[0].BlockBytes))
	must(t, host.runWhile(func() bool { return host.tracker.Counts.LoadedBytes[0] < half }))
	// The rest hangs. As each decoder's client leaves, the next one loads it.
	host.link = slowLinks["hung loads"]
	for _, leader := range host.requests[:3] {
		host.scheduler.Abort(leader)
		host.scheduler.Prefetch() // The follower finds its new leader,
		host.scheduler.Prefetch() // and looks at what that has.
	}
	must(t, host.drain())
	r.withinBound("the follower", host.firstToken[follower])
}

func TestShortRequestsLeaveALongOneItsPlace(t *testing.T) {
	c, long := pacedConfig(), distinctPrompt(0, longTokens)
	c.Scheduler.MaxNumSeqs = 2
	arrivals := []arrival{{prompt: long, output: 1}}
	for name := 1; name <= 40; name++ {
		arrivals = append(arrivals, arrival{at: time.Duration(name) * time.Millisecond, prompt: distinctPrompt(name, 2), output: 20})
	}
	got, cold := compare(t, c, slowLinks["hung loads"], [][]kv.Token{long}, arrivals)
	if got[0] > cold[0]*115/100+2*fullStep(c) {
		t.Errorf("its first token took %v; with no connector it takes %v", got[0], cold[0])
	}
}

func TestAReplyDoesNotWaitForACopyThatFreesNothing(t *testing.T) {
	c, stored := smallConfig(), distinctPrompt(0, 25)
	c.Cache.Blocks = 11
	store, _, err := warm(c, false, stored)
	must(t, err)
	w := newWorld(c, false, store)
	replying, loading := w.add(distinctPrompt(1, 9), 20, kv.Scope{}), w.add(stored, 1, kv.Scope{})
	// The load hangs, and the copy for the first one's store never ends.
	for range 30 {
		w.complete(w.schedule())
		w.session.Pump()
		for _, call := range slices.Clone(w.calls()) {
			if call.Op == client.OpLookup {
				w.process.reply(call, honestly)
			}
		}
		w.session.Pump()
	}
	if replying.State != scheduler.Finished || loading.Offered == 0 || !w.tracker.Copying() {
		t.Errorf("the reply is %v after %d tokens; the other was offered %d", replying.State, len(replying.Output()), loading.Offered)
	}
	must(t, w.run())
}

func TestASlowLoadEvictsNothingForChunksThatItCannotReach(t *testing.T) {
	c := pacedConfig()
	c.Cache.Blocks, c.Scheduler.MaxNumBatchedTokens = 1300, 1024
	r := newRig(t, c, false, 2, longTokens)
	host := r.host(c, link{perToken: 20 * tokenTime, queues: true})
	r.serve(host, 0)
	host.pass(time.Second)
	next := host.add(r.prompts[1], 1, kv.Scope{})
	must(t, host.runWhile(func() bool { return next.Computed() == 0 }))
	if hit := host.cache.LongestHit(host.requests[0].Sequence, 0, nil).Position; hit < longTokens/2 || next.Phase() != "loading" {
		t.Errorf("%d tokens of the first prompt are left, and the last is %s", hit, next.Phase())
	}
}

// In these seeds, racers once computed one prefix side by side, or had their short steps filled
// by later requests.
func TestRacersDoNotHoldEachOtherUp(t *testing.T) {
	for _, seed := range []uint64{633, 871, 1310, 1624, 3504} {
		if _, err := simulateTraffic(seed); err != nil {
			t.Errorf("seed %d: %v", seed, err)
		}
	}
}

func TestAShortHitIsRefusedOnlyIfTheRequestAsks(t *testing.T) {
	c := pacedConfig()
	r := newRig(t, c, false, 1, 2049)
	longer := slices.Concat(r.prompts[0], distinctPrompt(1, 2048))
	for least, refused := range map[sdk.Tokens]bool{2048: false, 2049: true} {
		host := r.host(c, link{latency: time.Millisecond})
		request := host.add(longer, 1, kv.Scope{})
		request.LeastHit = least
		must(t, host.runWhile(func() bool { return request.State < scheduler.Finished }))
		if loaded := host.tracker.Counts.LoadedBytes[0]; request.TooFewHits != refused || refused != (loaded == 0) || refused != (len(request.Output()) == 0) {
			t.Errorf("asking for %d tokens: refused: %v, with %d bytes loaded and the output %v", least, request.TooFewHits, loaded, request.Output())
		}
	}
}

func TestARequestKnowsWhatItWaitedAndWhatThatSaved(t *testing.T) {
	c := pacedConfig()
	r := newRig(t, c, false, 1, longTokens)
	quick, took := r.serve(r.host(c, link{perToken: tokenTime / 50}), 0)
	if quick.Waited != took-stepTime-tokenTime || quick.Avoided.Round(10*time.Millisecond) != 330*time.Millisecond || quick.Offered != longTokens-1 {
		t.Errorf("it took %v: waited %v, avoided %v, offered %d", took, quick.Waited, quick.Avoided, quick.Offered)
	}
	hung, took := r.serve(r.host(c, slowLinks["hung loads"]), 0)
	if hung.Waited == 0 || hung.Waited < took-r.cold-stepTime || hung.Avoided != 0 || hung.Offered != longTokens-1 {
		t.Errorf("it took %v, of %v cold: waited %v, avoided %v, offered %d", took, r.cold, hung.Waited, hung.Avoided, hung.Offered)
	}
}

// Agents take turns with long, growing prompts, and the pool holds only a few of them. So the
// queue is blocked nearly all the time, and whatever the engine does not compute adds to it.
func TestAgentsThatQueueForBlocksLoseNothingToASlowLink(t *testing.T) {
	const agents, turns = 12, 4
	var arrivals []arrival
	for n := range agents * turns {
		prompt := distinctPrompt(n%agents, sdk.Tokens(20_000+1000*(n%agents)+2000*(n/agents)))
		arrivals = append(arrivals, arrival{at: time.Duration(n) * 400 * time.Millisecond, prompt: prompt, output: 20})
	}
	for _, policy := range []config.SchedulingPolicy{config.FCFS, config.ShortFirst} {
		c := pacedConfig()
		c.Cache.BlockTokens, c.Model.Groups[0].BlockTokens, c.Cache.Blocks, c.Scheduler.Policy = 256, 256, 400, policy
		// Each link's time for a token, and the most that the mean may be, in percent of no connector.
		for perToken, most := range map[time.Duration]time.Duration{50 * tokenTime: 105, 16 * tokenTime: 105, 5 * tokenTime: 100, tokenTime: 70, tokenTime / 20: 50} {
			got, cold := compare(t, c, link{perToken: perToken, queues: true}, nil, arrivals)
			if mean(got) > mean(cold)*most/100 {
				t.Errorf("%s, %v a token: a mean of %v, and %v with no connector", policy, perToken, mean(got), mean(cold))
			}
		}
	}
}
