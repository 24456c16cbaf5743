package scheduler_test

import (
	"fmt"
	"slices"
	"time"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/kvcache"
	"github.com/kvhost/kvhost/host/internal/core/scheduler"
	"github.com/kvhost/kvhost/host/internal/core/speed"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/host/internal/engine/synthetic"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// world is the core with the real session, engine, seals and bytes, on a clock that
// a test moves. Calls and copies wait until the test says how and when they end.
type world struct {
	config    config.Config
	layout    *kv.Layout
	memory    *kv.Memory
	cache     *kvcache.Manager
	tracker   *transfer.Tracker
	scheduler *scheduler.Scheduler
	session   *connector.Session
	engine    *synthetic.Engine
	now       time.Time

	// process is nil while the connector is down.
	process     *process
	concurrency int
	store       map[sdk.Key][]byte
	sources     map[sdk.Key]string
	copies      []pendingCopy
	// pins counts the tracker's, by group and block.
	pins     [][]int
	requests []*scheduler.Request
	// watch hears of each hint, call, cancellation and copy.
	watch func(what string, chain uint64, chunks []sdk.Chunk)
}

type pendingCopy struct {
	transfer.Job
	run func()
}

const (
	lookupTimeout = 250 * time.Millisecond
	jobTimeout    = 10 * time.Second
)

// smallConfig's engine takes no time, so that every load is waited for.
func smallConfig() config.Config {
	c := config.Default()
	c.Model.Groups = []config.Group{{Kind: sdk.Full, BlockTokens: 4, BytesPerToken: 8}}
	c.Cache.BlockTokens, c.Cache.Blocks, c.Cache.ChunkTokens = 4, 64, 8
	c.Scheduler.MaxNumSeqs, c.Scheduler.MaxNumBatchedTokens = 4, 64
	c.Connector.Window = 64 << 10
	c.Connector.LookupTimeout, c.Connector.JobTimeout = lookupTimeout, jobTimeout
	c.Replay = config.Replay{}
	return c
}

func withoutConnector(c config.Config) config.Config {
	c.Connector = config.Connector{Spec: sdk.Spec{Name: config.None}}
	return c
}

// newWorld paces the engine by the configuration's Replay.
func newWorld(c config.Config, fixedSplits bool, store map[sdk.Key][]byte) *world {
	w := &world{config: c, layout: kv.NewLayout(c), store: store, now: time.Unix(1, 0), concurrency: 4, watch: func(string, uint64, []sdk.Chunk) {}}
	w.memory, w.cache = w.layout.NewMemory(), kvcache.New(w.layout)
	for _, g := range w.layout.Groups {
		w.pins = append(w.pins, make([]int, g.PoolBlocks+1))
	}
	w.tracker = transfer.New(transfer.Config{Role: c.Connector.Role, LookupTimeout: lookupTimeout, JobTimeout: jobTimeout, Groups: len(w.pins)}, w)
	w.session = connector.New(connector.Options{Tracker: w.tracker, Memory: w, Copier: w, Clock: func() time.Time { return w.now }})
	options := scheduler.Options{FixedSplits: fixedSplits}
	if c.Replay.TokenMicros > 0 {
		options.Speed = &speed.Engine{}
		for _, step := range [][]kv.Work{{{To: 1}}, {{To: 512}}} {
			options.Speed.Observe(step, synthetic.StepTime(c.Replay, step))
		}
	}
	w.scheduler = scheduler.New(c, w.layout, w.cache, w.tracker, options)
	w.engine = synthetic.New(c.Model, w.layout, w.memory)
	if c.Connector.Enabled() {
		w.up()
	}
	return w
}

func (w *world) Pin(group int, blocks []kv.Block) {
	for _, block := range blocks {
		w.pins[group][block]++
	}
	w.cache.Pin(group, blocks)
}

func (w *world) Unpin(group int, blocks []kv.Block) {
	for _, block := range blocks {
		w.pins[group][block]--
	}
	w.cache.Unpin(group, blocks)
}

func (w *world) Block(group int, block kv.Block) []byte {
	if w.pins[group][block] == 0 {
		panic("a copy touches a block that it has not pinned")
	}
	return w.memory.Block(group, block)
}

func (w *world) Start(job transfer.Job, run func()) {
	w.copies = append(w.copies, pendingCopy{job, run})
	var chunks []sdk.Chunk
	for _, chunk := range job.Chunks {
		chunks = append(chunks, sdk.Chunk{Key: chunk.Key})
	}
	w.watch("copy for "+job.Op.String(), 0, chunks)
}

func (w *world) Wait() {
	for len(w.copies) > 0 {
		w.copy(0)
	}
}

func (w *world) copy(i int) {
	pending := w.copies[i]
	w.copies = slices.Delete(w.copies, i, i+1)
	pending.run()
}

func (w *world) up() {
	w.process = &process{world: w, window: make([]byte, max(int(w.config.Connector.Window), transfer.MinWindowBytes(client.Sealer{}, w.layout.LargestChunkBytes())))}
	w.session.Connect(w.process)
	w.session.Pump()
}

// crash ends the connector's process. Its open calls fail after the host has heard of that.
func (w *world) crash() {
	gone := w.process
	w.process = nil
	w.session.Disconnect(gone)
	for len(gone.open) > 0 {
		gone.reply(gone.open[0], func(int) fault { return errs })
	}
	w.session.Pump()
}

func (w *world) calls() []*call {
	if w.process == nil {
		return nil
	}
	return w.process.open
}

func (w *world) add(prompt []kv.Token, output sdk.Tokens, scope kv.Scope) *scheduler.Request {
	return w.addAs(scheduler.NoHandOff, prompt, output, scope)
}

func (w *world) addAs(handOff scheduler.HandOff, prompt []kv.Token, output sdk.Tokens, scope kv.Scope) *scheduler.Request {
	r := &scheduler.Request{Sequence: w.layout.NewSequence(slices.Clone(prompt), scope), PromptTokens: sdk.Tokens(len(prompt)), MaxTokens: output}
	r.HandOff = handOff
	w.scheduler.Add(r)
	w.requests = append(w.requests, r)
	return r
}

func (w *world) schedule() *kv.Step {
	step := w.scheduler.Schedule()
	w.engine.Release(step)
	return step
}

func (w *world) stepTime(step *kv.Step) time.Duration {
	return synthetic.StepTime(w.config.Replay, step.Work)
}

func (w *world) complete(step *kv.Step) {
	if len(step.Work) > 0 {
		w.scheduler.Complete(w.engine.Run(step), w.stepTime(step))
	}
}

func (w *world) tick(d time.Duration) {
	w.now = w.now.Add(d)
	w.session.Pump()
}

// settle lets an honest connector do all that it is asked.
func (w *world) settle() {
	for w.session.Pump(); len(w.calls())+len(w.copies) > 0; w.session.Pump() {
		w.Wait()
		for len(w.calls()) > 0 {
			w.process.reply(w.calls()[0], honestly)
		}
	}
}

// run steps with an honest connector until every request has ended.
func (w *world) run() error {
	for range 100_000 {
		w.complete(w.schedule())
		w.settle()
		if err := w.audit(); err != nil || w.scheduler.Unfinished() == 0 {
			return err
		}
		w.tick(10 * time.Millisecond)
	}
	return fmt.Errorf("%d requests never end", w.scheduler.Unfinished())
}
