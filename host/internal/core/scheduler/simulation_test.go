package scheduler_test

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/scheduler"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

var (
	seeds     = flag.Uint64("seeds", 2000, "how many seeds to simulate")
	firstSeed = flag.Uint64("seed", 0, "the first seed to simulate")
)

func TestSimulation(t *testing.T) {
	seen := map[string]int64{"races won": 0}
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		w, err := simulate(seed)
		if err == nil {
			err = simulateRaces(seed, seen)
		}
		if err != nil {
			t.Errorf("seed %d: %v\nreplay it with: go test ./host/internal/core/scheduler -run Simulation -seed %[1]d -seeds 1", seed, err)
		}
		s, l := w.scheduler.Counts, w.tracker.Counts
		for name, n := range map[string]int64{
			"finished": s.Finished, "aborted": s.Aborted, "failed": s.Failed, "preemptions": s.Preemptions,
			"local hits": s.LocalHitTokens, "external hits": s.ExternalHitTokens, "load failures": l.LoadFailures,
			"rejected": l.Rejected, "dropped": l.Dropped, "timeouts": l.Timeouts, "overtaken": s.OvertakenTokens, "breaker openings": l.BreakerOpenings,
		} {
			seen[name] += n
		}
	}
	t.Log(seen)
	for name, n := range seen {
		if n == 0 && *seeds >= 1000 {
			t.Errorf("no seed reached %q", name)
		}
	}
}

// In each, a load delivers tokens that the running step is computing, and the next wait is long.
func TestWhatIsComputedAnywayEarnsNoCredit(t *testing.T) {
	for _, seed := range []uint64{2749, 7085, 9547, 22566, 23205} {
		if err := simulateRaces(seed, map[string]int64{}); err != nil {
			t.Errorf("seed %d: %v", seed, err)
		}
	}
}

// In the first, a load shares blocks and so frees a reservation. In the second, a request
// whose load has failed finds its blocks lent to a later one.
func TestTheHeadOfTheQueueGetsTheBlocksThatItCanHave(t *testing.T) {
	for _, seed := range []uint64{79048, 99654} {
		if _, err := simulate(seed); err != nil {
			t.Errorf("seed %d: %v", seed, err)
		}
	}
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func randomConfig(random *rand.Rand) config.Config {
	c := smallConfig()
	c.Cache.BlockTokens, c.Cache.ChunkTokens = pick[sdk.Tokens](random, 2, 4), pick[sdk.Tokens](random, 4, 8, 12, 24)
	c.Cache.Retention = pick(random, sdk.RetainDense, sdk.RetainBoundaries, sdk.Retention(c.Cache.ChunkTokens), sdk.Retention(3*c.Cache.ChunkTokens))
	c.Cache.Blocks = sdk.Blocks(pick[sdk.Tokens](random, 48, 72, 96, 240) / c.Cache.BlockTokens)
	c.Cache.OffloadPromptOnly = random.IntN(2) == 0
	c.Model.Groups = nil
	for range 1 + random.IntN(3) {
		g := config.Group{Kind: pick(random, sdk.Full, sdk.Full, sdk.SlidingWindow, sdk.Recurrent), BlockTokens: c.Cache.BlockTokens}
		if block := pick[sdk.Tokens](random, 1, 2, 3, 4, 8, 12); c.Cache.ChunkTokens%block == 0 {
			g.BlockTokens = block
		}
		if g.Kind == sdk.Recurrent {
			g.StateBytes = pick(random, 13, 64, 900)
		} else {
			g.BytesPerToken = pick(random, 3, 8, 100)
		}
		if g.Kind == sdk.SlidingWindow {
			g.Window = sdk.Tokens(2 + random.IntN(30))
		}
		c.Model.Groups = append(c.Model.Groups, g)
	}
	c.Scheduler.MaxNumSeqs, c.Scheduler.MaxNumBatchedTokens = 1+random.IntN(5), pick[sdk.Tokens](random, 3, 7, 16, 64)
	c.Scheduler.LoadFailurePolicy = pick(random, config.Recompute, config.Recompute, config.Fail)
	c.Scheduler.Policy = pick(random, config.FCFS, config.ShortFirst)
	c.Connector.Window = pick[sdk.Size](random, 0, 32<<10)
	if random.IntN(3) > 0 {
		c.Replay = config.Replay{StepMicros: pick[float64](random, 0, 100, 10_000), TokenMicros: pick[float64](random, 10, 1000, 50_000)}
	}
	return c
}

// randomPrompt often repeats, cuts or continues an earlier request, output included.
func randomPrompt(random *rand.Rand, earlier []*scheduler.Request) []kv.Token {
	var prompt []kv.Token
	if len(earlier) > 0 && random.IntN(4) > 0 {
		tokens := pick(random, earlier...).Sequence.Tokens
		prompt = slices.Clone(tokens[:pick(random, len(tokens), 1+random.IntN(len(tokens)))])
	}
	for more := pick(random, 0, 3, 30) + max(0, 1-len(prompt)); more > 0; more-- {
		prompt = append(prompt, random.Uint32N(3))
	}
	return prompt[:min(len(prompt), 80)]
}

type simulation struct {
	*world
	random *rand.Rand
	// trouble is the chance of each kind of misbehaviour.
	trouble float64
	// outage fails every call.
	outage bool
	paused bool
}

// simulate runs two hosts in turn on one store, so that the second has much to load.
func simulate(seed uint64) (w *world, err error) {
	defer recoverAs(&err)
	random := rand.New(rand.NewPCG(seed, 0))
	c, store := randomConfig(random), map[sdk.Key][]byte{}
	var history []*scheduler.Request
	for _, trouble := range []float64{pick(random, 0, 0.1), pick(random, 0, 0.05, 0.2, 0.6)} {
		w = newWorld(c, random.IntN(3) == 0, store)
		w.concurrency = pick(random, 1, 2, 4, 16)
		w.crash()
		s := simulation{world: w, random: random, trouble: trouble, outage: random.Float64() < trouble/10}
		if err := s.run(history); err != nil {
			return w, err
		}
		history = w.requests
	}
	return w, nil
}

func (s *simulation) run(history []*scheduler.Request) error {
	random := s.random
	arrivals, arrivalRate := 3+random.IntN(8), pick(random, 0.05, 0.3, 0.9)
	for range 20_000 {
		if len(s.requests) < arrivals && random.Float64() < arrivalRate {
			prompt := randomPrompt(random, slices.Concat(history, history, s.requests))
			handOff := pick(random, scheduler.NoHandOff, scheduler.NoHandOff, scheduler.Prefiller, scheduler.Decoder)
			s.addAs(handOff, prompt, sdk.Tokens(1+random.IntN(pick(random, 3, 24))), kv.Scope{Adapter: pick(random, "", "", "", "", "", "lora")})
		}
		s.interrupt()
		if err := s.step(); err != nil {
			return err
		}
		if len(s.requests) == arrivals && s.scheduler.Unfinished() == 0 && s.tracker.Idle() {
			return s.auditEnd()
		}
	}
	return errors.New("the run does not end")
}

// interrupt plays what comes between steps: clients that leave, stop strings, resets and reloads.
func (s *simulation) interrupt() {
	if len(s.requests) > 0 && s.chance(0.1) {
		s.scheduler.Abort(pick(s.random, s.requests...))
	}
	if len(s.requests) > 0 && s.chance(0.1) {
		if r := pick(s.random, s.requests...); r.State == scheduler.Running && len(r.Output()) > 0 {
			s.scheduler.Finish(r)
		}
	}
	if s.chance(0.02) {
		s.scheduler.Reset()
	}
	switch {
	case !s.paused && s.chance(0.02):
		s.paused = true
		s.tracker.Pause()
	case s.paused && s.tracker.Idle():
		s.paused = false
		s.tracker.Replaced(lookupTimeout, jobTimeout)
		s.tracker.Resume()
	}
}

func (s *simulation) chance(weight float64) bool { return s.random.Float64() < s.trouble*weight }

func (s *simulation) step() error {
	preemptions := s.scheduler.Counts.Preemptions
	step := s.schedule()
	if len(step.Work) == 0 && s.scheduler.Unfinished() > 0 && s.tracker.Idle() {
		return errors.New("requests wait, with no event or deadline to wake them")
	}
	if preemptions == s.scheduler.Counts.Preemptions {
		if err := s.auditPromptness(); err != nil {
			return err
		}
	}
	s.talk()
	if len(step.Work) > 0 {
		s.tick(s.stepTime(step))
		s.scheduler.Prefetch()
		s.talk()
	}
	if s.chance(0.05) {
		s.scheduler.Retract()
	} else {
		s.complete(step)
	}
	s.talk()
	elapsed := time.Millisecond
	if len(step.Work) == 0 && slices.ContainsFunc(s.calls(), func(c *call) bool { return c.hangs }) || s.chance(0.05) {
		elapsed = pick(s.random, lookupTimeout, jobTimeout/3)
	}
	s.tick(elapsed)
	return s.audit()
}

// talk plays a connector that is late, wrong or dead, and copies that take a while.
func (s *simulation) talk() {
	s.session.Pump()
	for len(s.copies) > 0 && s.random.IntN(3) > 0 {
		s.copy(s.random.IntN(len(s.copies)))
	}
	kill := s.chance(0.01)
	for _, c := range slices.Backward(slices.Clone(s.calls())) {
		c.hangs = c.hangs || c.sent.Equal(s.now) && s.chance(0.05)
		if !c.cancelled.IsZero() && s.now.After(c.cancelled.Add(cancelGrace)) {
			kill = true
		}
		if !c.hangs && s.random.IntN(3) > 0 {
			s.process.reply(c, s.faults(c))
		}
	}
	switch {
	case s.process == nil && s.random.IntN(3) == 0:
		s.up()
	case s.process != nil && kill:
		s.crash()
	}
	s.session.Pump()
}

// simulateRaces sends stored prompts, one at a time, over a link whose speed, stalls
// and faults change at random. None may take much longer than with no connector.
func simulateRaces(seed uint64, seen map[string]int64) (err error) {
	defer recoverAs(&err)
	random := rand.New(rand.NewPCG(seed, 3))
	c, fixedSplits := randomConfig(random), random.IntN(3) == 0
	c.Replay = config.Replay{StepMicros: pick[float64](random, 0, 100, 10_000), TokenMicros: pick[float64](random, 10, 1000, 50_000)}
	c.Scheduler.LoadFailurePolicy = config.Recompute
	c.Cache.Blocks *= 3
	tokens := sdk.Tokens(2 + random.IntN(120))
	prompts := [][]kv.Token{distinctPrompt(0, tokens), distinctPrompt(1, tokens), distinctPrompt(2, tokens)}
	store, cold, err := warm(c, fixedSplits, prompts...)
	if err != nil {
		return err
	}
	host := newTimed(newWorld(c, fixedSplits, store), link{})
	host.concurrency = pick(random, 1, 2, 4, 16)
	host.crash()
	s := simulation{world: host.world, random: random}
	step := time.Duration(c.Replay.StepMicros+c.Replay.TokenMicros) * time.Microsecond
	for i, prompt := range prompts {
		if i == 0 || random.IntN(2) == 0 {
			host.link = randomLink(&s, cold, tokens)
		}
		host.pass(30*time.Millisecond + scaled(random, cold))
		_, took, err := host.serve(prompt)
		if err != nil {
			return err
		}
		if took > cold*115/100+2*step {
			return fmt.Errorf("prompt %d took %v, and %v with no connector; a step is %v", i, took, cold, step)
		}
		if took < cold*3/4 && host.scheduler.Counts.OvertakenTokens > 0 {
			seen["races won"]++
		}
	}
	return host.drain()
}

func scaled(random *rand.Rand, d time.Duration) time.Duration {
	return time.Duration(float64(d) * pick(random, 0, 0, 0.01, 0.1, 0.5, 1, 2, 30) * (0.5 + random.Float64()))
}

// randomLink is far quicker or slower than an engine that takes so long for some tokens, and
// may stall or fail.
func randomLink(s *simulation, cold time.Duration, tokens sdk.Tokens) link {
	random := s.random
	s.trouble = pick(random, 0, 0, 0.1, 0.5)
	return link{
		latency: scaled(random, cold/4), lookupLatency: scaled(random, cold/20), perToken: scaled(random, cold/time.Duration(tokens)),
		queues: random.IntN(2) == 0, hangs: func(*call) bool { return s.chance(0.3) }, faults: s.faults, crashes: s.chance(0.1),
	}
}

func recoverAs(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
	}
}

// faults spoils a call from some chunk on, or not at all. Loads suffer most.
func (s *simulation) faults(call *call) func(int) fault {
	kind, first, last := honest, s.random.IntN(len(call.Chunks)), len(call.Chunks)
	switch {
	case s.outage:
		kind, first = errs, 0
	case call.Op == client.OpLoad && s.chance(2):
		kind, last = pick(s.random, errs, failed, missing, corrupt, short, silent, swapped), pick(s.random, first, last)
	case s.chance(1):
		kind = pick(s.random, errs, failed, hit, hit, pending)
	}
	return func(chunk int) fault {
		if chunk < first || chunk > last {
			return honest
		}
		return kind
	}
}
