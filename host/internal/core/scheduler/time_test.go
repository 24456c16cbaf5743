package scheduler_test

import (
	"errors"
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/scheduler"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// These tests hold the promise about time, on a virtual clock and at default settings.

const (
	stepTime   = 10 * time.Millisecond
	tokenTime  = 20 * time.Microsecond
	longTokens = 16_385
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func pacedConfig(kinds ...sdk.GroupKind) config.Config {
	c := config.Default()
	c.Connector.Window = 8 << 20
	c.Scheduler.Policy = config.ShortFirst // as under serve
	for _, kind := range kinds {
		g := config.Group{Kind: kind, BlockTokens: 16, BytesPerToken: 8, Window: 128}
		if kind == sdk.Recurrent {
			g = config.Group{Kind: kind, BlockTokens: 256, StateBytes: 2048}
		}
		c.Model.Groups = append(c.Model.Groups, g)
	}
	return c
}

func always(c config.Config) config.Config {
	c.Scheduler.LoadPolicy = config.LoadAlways
	return c
}

// warm returns a store that has the prompts, and how long the first takes cold.
func warm(c config.Config, fixedSplits bool, prompts ...[]kv.Token) (store map[sdk.Key][]byte, cold time.Duration, err error) {
	store = map[sdk.Key][]byte{}
	w := newTimed(newWorld(always(c), fixedSplits, store), link{})
	for i, prompt := range prompts {
		_, took, err := w.serve(prompt)
		if err != nil {
			return nil, 0, err
		}
		if i == 0 {
			cold = took
		}
	}
	return store, cold, w.drain()
}

// rig has stored prompts of one length, which its hosts have never seen.
type rig struct {
	t           *testing.T
	fixedSplits bool
	prompts     [][]kv.Token
	store       map[sdk.Key][]byte
	cold        time.Duration
}

func newRig(t *testing.T, c config.Config, fixedSplits bool, count int, tokens sdk.Tokens) *rig {
	r := &rig{t: t, fixedSplits: fixedSplits}
	for name := range count {
		r.prompts = append(r.prompts, distinctPrompt(name, tokens))
	}
	var err error
	r.store, r.cold, err = warm(c, fixedSplits, r.prompts...)
	must(t, err)
	return r
}

func (r *rig) host(c config.Config, l link) *timed {
	return newTimed(newWorld(c, r.fixedSplits, maps.Clone(r.store)), l)
}

// serve sends one prompt after a pause.
func (r *rig) serve(host *timed, prompt int) (*scheduler.Request, time.Duration) {
	r.t.Helper()
	host.pass(3 * time.Second)
	request, took, err := host.serve(r.prompts[prompt])
	must(r.t, err)
	return request, took
}

func (r *rig) withinBound(what string, took time.Duration) {
	r.t.Helper()
	if bound := r.cold*115/100 + 2*stepTime; took > bound {
		r.t.Errorf("%s: the first token took %v; with no connector it takes %v", what, took, r.cold)
	}
}

func eachModel(t *testing.T, test func(t *testing.T, c config.Config, r *rig)) {
	for name, c := range map[string]config.Config{
		"full": pacedConfig(), "window": pacedConfig(sdk.SlidingWindow), "recurrent": pacedConfig(sdk.Recurrent),
	} {
		t.Run(name, func(t *testing.T) { test(t, c, newRig(t, c, false, 4, longTokens)) })
	}
}

func TestAFastStoreIsWaitedFor(t *testing.T) {
	eachModel(t, func(t *testing.T, c config.Config, r *rig) {
		for _, l := range []link{{perToken: tokenTime / 21}, {perToken: tokenTime / 21, queues: true}, {perToken: tokenTime / 100, latency: time.Millisecond}} {
			auto, waiting := r.host(c, l), r.host(always(c), l)
			for prompt := range r.prompts {
				got, took := r.serve(auto, prompt)
				want, waited := r.serve(waiting, prompt)
				if took > waited*11/10+stepTime || got.ExternalHit*100 < want.ExternalHit*95 || want.ExternalHit != longTokens-1 {
					t.Errorf("%+v, prompt %d: %d tokens in %v; waiting gives %d in %v", l, prompt, got.ExternalHit, took, want.ExternalHit, waited)
				}
			}
			must(t, auto.drain())
		}
	})
}

func TestAnEvenStoreIsMetHalfway(t *testing.T) {
	eachModel(t, func(t *testing.T, c config.Config, r *rig) {
		for _, l := range []link{{perToken: tokenTime}, {perToken: tokenTime, queues: true}, {perToken: tokenTime, latency: 5 * time.Millisecond}} {
			for _, concurrency := range []int{1, 4, 32} {
				host := r.host(c, l)
				host.concurrency = concurrency
				host.crash()
				for prompt := range r.prompts {
					if _, took := r.serve(host, prompt); took > r.cold*65/100 && (concurrency > 1 || l.latency == 0) {
						t.Errorf("%+v, %d jobs, prompt %d: %v, of %v cold", l, concurrency, prompt, took, r.cold)
					}
				}
				must(t, host.drain())
				if host.scheduler.Counts.OvertakenTokens == 0 {
					t.Error("no token is counted as overtaken")
				}
			}
		}
	})
}

// Its first chunk comes only after the request has run out of credit.
func TestAnEvenStoreHelpsAShortPromptFromTheStart(t *testing.T) {
	c := pacedConfig()
	c.Replay.TokenMicros = 1000
	r := newRig(t, c, false, 1, 2049)
	if _, took := r.serve(r.host(c, link{perToken: time.Millisecond, queues: true}), 0); took > r.cold*65/100 {
		t.Errorf("%v, of %v cold", took, r.cold)
	}
}

func hangs(op client.Op) func(*call) bool { return func(c *call) bool { return c.Op == op } }

var slowLinks = map[string]link{
	"a tenth of the speed": {perToken: 10 * tokenTime},
	"a delay of 9 s":       {latency: 9 * time.Second},
	"a delay of 15 s":      {latency: 15 * time.Second},
	"hung loads":           {hangs: hangs(client.OpLoad)},
	"hung lookups":         {hangs: hangs(client.OpLookup)},
	"slow lookups":         {lookupLatency: 200 * time.Millisecond},
	"slow in everything":   {lookupLatency: 30 * time.Millisecond, latency: time.Second},
	"crashing":             {crashes: true},
}

func TestASlowStoreCostsLittle(t *testing.T) {
	eachModel(t, func(t *testing.T, c config.Config, r *rig) {
		for name, slow := range slowLinks {
			fromTheStart, suddenly := r.host(c, slow), r.host(c, link{perToken: tokenTime / 100})
			for prompt := range r.prompts {
				_, took := r.serve(fromTheStart, prompt)
				r.withinBound(name, took)
				_, took = r.serve(suddenly, prompt)
				r.withinBound("suddenly "+name, took)
				suddenly.link = slow
			}
			must(t, errors.Join(fromTheStart.drain(), suddenly.drain()))
		}
	})
}

func TestASourceThatHasYetToAnswerIsNotShownAsInstant(t *testing.T) {
	c := pacedConfig()
	r := newRig(t, c, false, 1, longTokens)
	host := r.host(c, slowLinks["hung loads"])
	host.addAs(host.handOff, r.prompts[0], 1, kv.Scope{})
	halfway := host.now.Add(r.cold / 2)
	must(t, host.runWhile(func() bool { return host.now.Before(halfway) }))
	if e := host.tracker.Estimates()[0]; e.BacklogBytes == 0 || e.Latency < r.cold/4 {
		t.Errorf("after %v, the estimate is %+v", r.cold/2, e)
	}
}

// The engine is like a small model on a CPU: its steps are long, and end at every chunk.
func TestASlowStoreCostsARealModelLittleAndThenNothing(t *testing.T) {
	c := pacedConfig()
	c.Cache.ChunkTokens, c.Scheduler.MaxNumBatchedTokens, c.Replay.TokenMicros = 512, 512, 4000
	r := newRig(t, c, true, 2, 1025)
	host := r.host(c, slowLinks["a delay of 15 s"])
	_, took := r.serve(host, 0)
	r.withinBound("the first", took)
	if _, took := r.serve(host, 1); took > r.cold {
		t.Errorf("the second took %v, of %v cold", took, r.cold)
	}
}

func TestAStoreThatRecoversIsUsedAgain(t *testing.T) {
	c := pacedConfig()
	r := newRig(t, c, false, 8, longTokens)
	for name, slow := range slowLinks {
		host := r.host(c, slow)
		for prompt := range 3 {
			r.serve(host, prompt)
		}
		if estimates := host.tracker.Estimates(); slow.latency+slow.perToken > 0 && estimates[0].PaysOff {
			t.Errorf("%s: it is said to pay off: %+v", name, estimates)
		}
		host.link = link{perToken: tokenTime / 100}
		host.pass(2 * jobTimeout)
		r.serve(host, 3)
		for prompt := 4; prompt < 8; prompt++ {
			if request, took := r.serve(host, prompt); request.ExternalHit != longTokens-1 {
				t.Errorf("after %s, prompt %d: %d tokens hit, in %v", name, prompt, request.ExternalHit, took)
			}
		}
	}
}

func TestALoadWithHighLatencyStillSavesTheRest(t *testing.T) {
	c := pacedConfig()
	r := newRig(t, c, false, 6, longTokens)
	host := r.host(c, link{latency: r.cold / 4})
	var took time.Duration
	for prompt := range r.prompts {
		_, took = r.serve(host, prompt)
		r.withinBound("on the way", took)
	}
	if took > r.cold/4+3*stepTime {
		t.Errorf("the first token took %v, and the load takes %v", took, r.cold/4)
	}
}

func TestNobodyWaitsForAConnectorThatTheyDoNotNeed(t *testing.T) {
	for _, c := range []config.Config{pacedConfig(), always(pacedConfig())} {
		c.Replay.TokenMicros = 0.01 // Computing is not what "hi" would wait for.
		r := newRig(t, c, false, 200, 4097)
		host := r.host(c, link{latency: 2 * time.Second})
		for _, prompt := range r.prompts {
			host.add(prompt, 1, kv.Scope{})
		}
		started := host.now
		if c.Scheduler.LoadPolicy == config.LoadAlways {
			must(t, host.runWhile(func() bool { return host.now.Equal(started) }))
			_, took, err := host.serve(distinctPrompt(999, 2))
			if must(t, err); took > 2*stepTime {
				t.Errorf(`"hi" took %v`, took)
			}
		}
		must(t, host.drain())
		if timeouts := host.tracker.Counts.Timeouts; timeouts > 0 || host.now.Sub(started) > 2*jobTimeout+5*time.Second {
			t.Errorf("%s: %d timeouts, and all took %v", c.Scheduler.LoadPolicy, timeouts, host.now.Sub(started))
		}
	}
}

func TestARequestThatMayNotLoadDoesNotWaitForAnothersLoad(t *testing.T) {
	c := always(pacedConfig())
	r := newRig(t, c, false, 1, longTokens)
	host := r.host(c, link{latency: 5 * time.Second})
	loading := host.add(r.prompts[0], 1, kv.Scope{})
	must(t, host.runWhile(func() bool { return loading.Phase() != "loading" }))
	refusing := host.add(r.prompts[0], 1, kv.Scope{})
	refusing.MaxLoad = new(sdk.Tokens(0))
	must(t, host.drain())
	if took := host.firstToken[refusing]; took > r.cold {
		t.Errorf("it took %v, of %v cold", took, r.cold)
	}
}

func TestAShortLoadDoesNotWaitForALongOne(t *testing.T) {
	c := pacedConfig()
	c.Replay.TokenMicros = 2000
	long, short := distinctPrompt(0, 100_001), distinctPrompt(1, 513)
	for name, prompt := range map[string][]kv.Token{"its own": short, "the same": long[:513]} {
		store, _, err := warm(c, false, long, short)
		must(t, err)
		host := newTimed(newWorld(c, false, store), link{perToken: 100 * time.Microsecond, queues: true})
		first := host.add(long, 1, kv.Scope{})
		must(t, host.runWhile(func() bool { return host.tracker.Counts.LoadedBytes[0] == 0 }))
		second := host.add(prompt, 1, kv.Scope{})
		must(t, host.drain())
		if took := host.firstToken[second]; took > host.firstToken[first]/8 {
			t.Errorf("with %s prefix it took %v, beside %v", name, took, host.firstToken[first])
		}
	}
}

func TestALongLookupIsAnsweredInSlices(t *testing.T) {
	const tokens = 130_000
	r := newRig(t, pacedConfig(), false, 2, tokens)
	for _, c := range []config.Config{pacedConfig(), always(pacedConfig())} {
		host := r.host(c, link{perKey: 35 * time.Millisecond / 64})
		for prompt := range r.prompts {
			if request, took := r.serve(host, prompt); request.ExternalHit < tokens*8/10 {
				t.Errorf("%s: %d tokens hit, in %v", c.Scheduler.LoadPolicy, request.ExternalHit, took)
			}
		}
		if counts := host.tracker.Counts; counts.Timeouts+counts.BreakerOpenings > 0 {
			t.Errorf("%s: %+v", c.Scheduler.LoadPolicy, counts)
		}
	}

	answered := 0
	host := r.host(always(pacedConfig()), link{hangs: func(*call) bool { answered++; return answered == 3 }})
	if request, _ := r.serve(host, 0); request.ExternalHit < 128*256 {
		t.Errorf("two slices were answered, and %d tokens hit", request.ExternalHit)
	}
}

func TestALateAnswerStillSavesTheRest(t *testing.T) {
	c := pacedConfig()
	c.Replay.StepMicros, c.Scheduler.MaxNumBatchedTokens = 1000, 2*longTokens
	r := newRig(t, c, false, 1, longTokens)
	if request, took := r.serve(r.host(c, link{lookupLatency: r.cold / 4}), 0); took > r.cold/2 {
		t.Errorf("%d tokens hit, in %v of %v cold", request.ExternalHit, took, r.cold)
	}
}

func TestAQuickSourceIsUsedBesideASlowOne(t *testing.T) {
	c := pacedConfig()
	r := newRig(t, c, false, 4, longTokens)
	host := r.host(c, link{latency: 3 * time.Second, slowSource: "remote"})
	host.sources = map[sdk.Key]string{}
	for _, prompt := range r.prompts {
		sequence := host.layout.NewSequence(prompt, kv.Scope{})
		for end := sdk.Tokens(256); end < longTokens; end += 256 {
			host.sources[sequence.Key(0, end)] = map[bool]string{true: "memory", false: "remote"}[end <= 12_288]
		}
	}
	r.serve(host, 0)
	for prompt := 1; prompt < 4; prompt++ {
		if request, took := r.serve(host, prompt); request.ExternalHit != 12_288 || took > r.cold/3 {
			t.Errorf("prompt %d: %d tokens hit, in %v of %v cold", prompt, request.ExternalHit, took, r.cold)
		}
	}
}

func TestAHitIsLoadedBesideASlowStep(t *testing.T) {
	c := pacedConfig()
	c.Replay.StepMicros = 1e6
	r := newRig(t, c, false, 1, longTokens)
	host := r.host(c, link{latency: time.Millisecond, lookupLatency: time.Millisecond})
	decoding := host.add(distinctPrompt(99, 2), 10, kv.Scope{})
	must(t, host.runWhile(func() bool { return len(decoding.Output()) == 0 }))
	request, took, err := host.serve(r.prompts[0])
	if must(t, err); took > 2100*time.Millisecond || request.ExternalHit == 0 {
		t.Errorf("%d tokens hit, in %v; want one step of waiting and its own", request.ExternalHit, took)
	}
}

func TestOneRequestHealsEveryDamagedChunk(t *testing.T) {
	for _, c := range []config.Config{pacedConfig(), always(pacedConfig())} {
		r := newRig(t, c, false, 1, longTokens)
		host := r.host(c, link{perToken: tokenTime / 100})
		for key, value := range host.store {
			host.store[key] = make([]byte, len(value))
		}
		r.serve(host, 0)
		must(t, host.drain())
		host.scheduler.Reset()
		request, _, err := host.serve(r.prompts[0])
		if must(t, err); request.ExternalHit != longTokens-1 || host.tracker.Counts.Rejected != 64 {
			t.Errorf("%s: the next hit %d tokens; %+v", c.Scheduler.LoadPolicy, request.ExternalHit, host.tracker.Counts)
		}
	}
}

func TestABusyEngineLeavesAnOnTimeLoadAlone(t *testing.T) {
	c := pacedConfig()
	r := newRig(t, c, false, 2, longTokens)
	host := r.host(c, link{perToken: tokenTime / 2})
	r.serve(host, 0)
	hit := host.add(r.prompts[1], 1, kv.Scope{})
	for name := range 4 {
		host.add(distinctPrompt(100+name, longTokens), 1, kv.Scope{})
	}
	must(t, host.drain())
	if hit.ExternalHit != longTokens-1 {
		t.Errorf("it computed %d tokens while others waited", longTokens-hit.ExternalHit)
	}
}

// The later request passes while the earlier one waits for its lookup or its load.
func TestBeingPassedCostsAStepAndNotAPrefill(t *testing.T) {
	c := pacedConfig()
	r := newRig(t, c, false, 1, 4097)
	for name, l := range map[string]link{
		"a quick load": {latency: time.Millisecond}, "a hung load": slowLinks["hung loads"], "a hung lookup": slowLinks["hung lookups"],
	} {
		host := r.host(c, l)
		earlier := host.add(r.prompts[0], 1, kv.Scope{})
		host.add(distinctPrompt(99, 120_000), 1, kv.Scope{}).MaxLoad = new(sdk.Tokens(0))
		must(t, host.drain())
		if took := host.firstToken[earlier]; took > 3*fullStep(c) {
			t.Errorf("with %s it took %v, of %v cold", name, took, r.cold)
		}
	}
}

func TestABurstOnAFastStoreIsWaitedFor(t *testing.T) {
	for _, burst := range []struct {
		count  int
		tokens sdk.Tokens
		link   link
	}{
		{32, 1025, link{perToken: tokenTime / 20}},
		{100, longTokens, link{perToken: tokenTime / 100, latency: 20 * time.Millisecond}},
	} {
		r := newRig(t, pacedConfig(), false, burst.count, burst.tokens)
		mean := func(c config.Config) (total time.Duration) {
			host := r.host(c, burst.link)
			for _, prompt := range r.prompts {
				host.add(prompt, 1, kv.Scope{})
			}
			must(t, host.drain())
			for _, took := range host.firstToken {
				total += took
			}
			return total / time.Duration(burst.count)
		}
		if auto, waiting := mean(pacedConfig()), mean(always(pacedConfig())); auto > waiting*5/4+stepTime {
			t.Errorf("%d prompts, %v: a mean of %v, and %v when all are waited for", burst.count, burst.link, auto, waiting)
		}
	}
}

func TestOneStalledStepDoesNotLoosenTheBound(t *testing.T) {
	c := pacedConfig()
	r := newRig(t, c, false, 3, longTokens)
	host := r.host(c, link{perToken: 5 * tokenTime})
	stalled := host.add(distinctPrompt(99, 8000), 1, kv.Scope{})
	stalled.MaxLoad = new(sdk.Tokens(0))
	host.scheduler.Complete(host.engine.Run(host.schedule()), 5*time.Second)
	for prompt := range r.prompts {
		_, took := r.serve(host, prompt)
		r.withinBound("after the stall", took)
	}
}

func TestFailingLoadsCostNoStores(t *testing.T) {
	c := always(pacedConfig())
	r := newRig(t, c, false, 8, 257)
	host := r.host(c, link{faults: func(c *call) func(int) fault {
		if c.Op == client.OpLoad {
			return func(int) fault { return errs }
		}
		return honestly
	}})
	for prompt := range r.prompts {
		r.serve(host, prompt)
	}
	_, _, err := host.serve(distinctPrompt(99, 257))
	must(t, errors.Join(err, host.drain()))
	if counts := host.tracker.Counts; counts.BreakerOpenings == 0 || len(host.store) != 9 {
		t.Errorf("%d chunks are stored; %+v", len(host.store), counts)
	}
}

func (l link) String() string {
	return fmt.Sprintf("%v a token after %v, queues: %v", l.perToken, l.latency, l.queues)
}

func TestADecoderLoadsItsHandOffUnlessThatTakesLongerThanComputing(t *testing.T) {
	eachModel(t, func(t *testing.T, c config.Config, r *rig) {
		decode := func(l link) (*scheduler.Request, time.Duration) {
			host := r.host(c, l)
			host.handOff = scheduler.Decoder
			return r.serve(host, 0)
		}
		if got, _ := decode(link{perToken: tokenTime, latency: 5 * time.Millisecond}); got.ExternalHit != longTokens-1 {
			t.Errorf("over a store as quick as the engine, it loaded only %d tokens", got.ExternalHit)
		}
		_, took := decode(link{hangs: func(c *call) bool { return c.Op == client.OpLoad }})
		r.withinBound("a store that hangs, less the hand-off's timeout", took-r.cold)
	})
}

func TestAShortRequestPassesALongPrefillWhateverTheConnectorDoes(t *testing.T) {
	c := pacedConfig()
	c.Scheduler.MaxNumBatchedTokens = 512
	r := newRig(t, c, false, 1, 600)
	step := stepTime + 512*tokenTime
	for name, l := range map[string]link{
		"quick":        {},
		"hung loads":   {hangs: func(c *call) bool { return c.Op == client.OpLoad }},
		"hung lookups": {hangs: func(c *call) bool { return c.Op == client.OpLookup }},
	} {
		host := r.host(c, l)
		long := host.add(distinctPrompt(1, longTokens), 1, kv.Scope{})
		must(t, host.runWhile(func() bool { return long.Computed() == 0 }))
		_, took, err := host.serve(r.prompts[0])
		must(t, err)
		if took > 6*step {
			t.Errorf("%s: the first token took %v, and a step takes %v", name, took, step)
		}
	}
}

// A short request that has passed one long prefill runs before the next, which arrived earlier.
func TestAShortRequestPassesEachLongPrefill(t *testing.T) {
	const budget = 512
	c := withoutConnector(pacedConfig())
	c.Scheduler.MaxNumBatchedTokens = budget
	for _, tokens := range []sdk.Tokens{budget + 300, 4 * budget} {
		host := newTimed(newWorld(c, false, nil), link{})
		first := host.add(distinctPrompt(0, 2*tokens+2*budget), 1, kv.Scope{})
		must(t, host.runWhile(func() bool { return first.Computed() == 0 }))
		host.add(distinctPrompt(1, longTokens), 1, kv.Scope{})
		short := host.add(distinctPrompt(2, tokens), 1, kv.Scope{})
		must(t, host.runWhile(func() bool { return short.Computed() == 0 }))
		host.scheduler.Abort(first)
		must(t, host.drain())
		steps := 2*int(tokens)/budget + 3
		if took := host.firstToken[short]; took > time.Duration(steps)*(stepTime+budget*tokenTime) {
			t.Errorf("%d tokens took %v, more than %d steps", tokens, took, steps)
		}
	}
}

func TestAReplacedConnectorIsNotJudgedByTheOldOne(t *testing.T) {
	c := pacedConfig()
	r := newRig(t, c, false, 2, 2049)
	host := r.host(c, link{lookupLatency: 200 * time.Millisecond})
	r.serve(host, 0)
	for range 3 { // Their lookups are answered, so the estimate rises.
		host.add(distinctPrompt(2+len(host.requests), longTokens), 1, kv.Scope{})
		must(t, host.drain())
	}
	host.link = link{lookupLatency: time.Millisecond}
	host.tracker.Replaced(lookupTimeout, jobTimeout)
	if request, _ := r.serve(host, 1); request.ExternalHit != 2048 {
		t.Errorf("%d tokens hit", request.ExternalHit)
	}
}

// A chunk takes a twentieth of the job timeout, but as many as the connector runs at once take longer than that.
func TestJobsThatShareASlowLinkDoNotKeepTimingEachOtherOut(t *testing.T) {
	const chunks = 40
	c := pacedConfig()
	// As with real KV, the window has room for one chunk in each job.
	c.Model.Groups[0].BytesPerToken = 15
	c.Connector.Window = sdk.Size(32 * transfer.MinWindowBytes(client.Sealer{}, 15*256))
	host := newTimed(newWorld(c, false, map[sdk.Key][]byte{}), link{perStoredToken: jobTimeout / 20 / 256})
	host.concurrency = 32
	host.crash()
	for name := range 4 {
		stored, timeouts := len(host.store), host.tracker.Counts.Timeouts
		host.pass(time.Minute)
		host.add(distinctPrompt(name, chunks*256+1), 1, kv.Scope{})
		must(t, host.drain())
		stored, timeouts = len(host.store)-stored, host.tracker.Counts.Timeouts-timeouts
		if name > 0 && (stored != chunks || timeouts > 0) {
			t.Errorf("prompt %d: %d of %d chunks are stored, with %d timeouts", name, stored, chunks, timeouts)
		}
	}
}

func TestAStoreThatTimedOutIsGivenAllItsJobsAgain(t *testing.T) {
	c := always(pacedConfig())
	c.Connector.Window = 64 << 10
	r := newRig(t, c, false, 3, longTokens)
	_, before := r.serve(r.host(c, link{latency: time.Second}), 0)
	host := r.host(c, slowLinks["a delay of 15 s"])
	r.serve(host, 0)
	host.link = link{latency: time.Second}
	r.serve(host, 1)
	if _, took := r.serve(host, 2); took > before || host.tracker.Counts.Timeouts == 0 {
		t.Errorf("a load takes %v after %d timeouts, and took %v before", took, host.tracker.Counts.Timeouts, before)
	}
}

// Its jobs take over a third of the timeout, but do not slow each other.
func TestAFarStoreThatTimedOutIsGivenAllItsJobsAgain(t *testing.T) {
	const prompts = 20
	c := always(pacedConfig())
	c.Model.Groups[0].BytesPerToken = 15
	c.Connector.Window = sdk.Size(4 * transfer.MinWindowBytes(client.Sealer{}, 15*256))
	r := newRig(t, c, false, prompts, 4*256+1)
	far := link{latency: jobTimeout * 2 / 5}
	_, before := r.serve(r.host(c, far), 0)
	host := r.host(c, slowLinks["a delay of 15 s"])
	r.serve(host, 0)
	host.link = far
	var took time.Duration
	for prompt := 1; prompt < prompts; prompt++ {
		_, took = r.serve(host, prompt)
	}
	if took > before || host.tracker.Counts.Timeouts == 0 {
		t.Errorf("a load takes %v after %d timeouts, and took %v before", took, host.tracker.Counts.Timeouts, before)
	}
}

// After the first timeouts each load waits for its turn, and so ends before its job's deadline.
func TestLoadsThatWaitForADeadSourceOpenTheBreaker(t *testing.T) {
	c := always(pacedConfig())
	r := newRig(t, c, false, 20, 513)
	host := r.host(c, slowLinks["a delay of 15 s"])
	for _, prompt := range r.prompts {
		host.add(prompt, 1, kv.Scope{})
		host.scheduler.Prefetch()
		host.pass(jobTimeout * 3 / 10)
	}
	if counts := host.tracker.Counts; counts.BreakerOpenings == 0 {
		t.Errorf("it has not opened after %d timeouts", counts.Timeouts)
	}
	must(t, host.drain())
}

func TestAPrefixIsLoadedOnceBesideASlowStep(t *testing.T) {
	c := pacedConfig()
	c.Replay.StepMicros = 1e6
	r := newRig(t, c, false, 1, 4097)
	host := r.host(c, link{latency: 10 * time.Millisecond})
	decoding := host.add(distinctPrompt(99, 2), 10, kv.Scope{})
	must(t, host.runWhile(func() bool { return len(decoding.Output()) == 0 }))
	for range 8 {
		host.add(r.prompts[0], 1, kv.Scope{})
	}
	must(t, host.drain())
	if loaded, once := host.tracker.Counts.LoadedBytes[0], int64(4096*c.Model.Groups[0].BytesPerToken); loaded != once {
		t.Errorf("%d bytes were loaded, of a prefix of %d", loaded, once)
	}
}
