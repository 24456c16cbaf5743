package scheduler_test

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/core/blockpool"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/scheduler"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/host/internal/engine/synthetic"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// world is the pure core with the real engine, seals and bytes, and a connector
// that is a map. Calls and copies wait until a test says how and when they end.
type world struct {
	config    config.Config
	layout    *kv.Layout
	memory    *kv.Memory
	pools     blockpool.Set
	ledger    *transfer.Ledger
	scheduler *scheduler.Scheduler
	engine    *synthetic.Engine
	now       time.Time

	window        []byte
	store         map[sdk.Key][]byte
	calls, copies []transfer.Order
	requests      []*scheduler.Request
}

const (
	lookupTimeout = 250 * time.Millisecond
	jobTimeout    = 10 * time.Second
)

func smallConfig() config.Config {
	c := config.Default()
	c.Model.Groups = []config.Group{{Kind: sdk.Full, BlockTokens: 4, BytesPerToken: 8}}
	c.Cache.BlockTokens, c.Cache.Blocks, c.Cache.ChunkTokens = 4, 64, 8
	c.Scheduler.MaxNumSeqs, c.Scheduler.MaxNumBatchedTokens = 4, 64
	c.Connector.Window = 64 << 10
	return c
}

func newWorld(c config.Config, storeShare float64, store map[sdk.Key][]byte) *world {
	w := &world{config: c, layout: kv.NewLayout(c), store: store, now: time.Unix(1, 0)}
	w.memory, w.pools = w.layout.NewMemory(), blockpool.NewSet(w.layout)
	w.window = make([]byte, max(int(c.Connector.Window), transfer.MinWindowBytes(w.layout)))
	w.ledger = transfer.New(transfer.Config{
		Role: c.Connector.Role, WindowBytes: len(w.window), StoreShare: storeShare, LookupTimeout: lookupTimeout, JobTimeout: jobTimeout,
	}, w.layout, w.pools)
	w.scheduler, w.engine = scheduler.New(c, w.layout, w.pools, w.ledger), synthetic.New(c.Model, w.layout, w.memory)
	if c.Connector.Enabled() {
		w.ledger.Up()
	}
	w.ledger.Tick(w.now)
	return w
}

func (w *world) add(prompt []kv.Token, output sdk.Tokens, scope kv.Scope) *scheduler.Request {
	r := &scheduler.Request{Sequence: w.layout.NewSequence(slices.Clone(prompt), scope), PromptTokens: sdk.Tokens(len(prompt)), MaxTokens: output}
	w.scheduler.Add(r)
	w.requests = append(w.requests, r)
	return r
}

func (w *world) schedule() *kv.Step {
	step := w.scheduler.Schedule()
	w.engine.Release(step)
	return step
}

func (w *world) complete(step *kv.Step) {
	if len(step.Work) > 0 {
		w.scheduler.Complete(w.engine.Run(step))
	}
}

func (w *world) flush() transfer.Orders {
	orders := w.ledger.Flush()
	for _, call := range orders.Calls {
		for _, chunk := range call.Chunks {
			if call.Op == client.OpLoad {
				client.Spoil(chunk.Slot.Of(w.window))
			}
		}
	}
	w.calls, w.copies = append(w.calls, orders.Calls...), append(w.copies, orders.Copies...)
	return orders
}

func (w *world) copy(i int) {
	order := w.copies[i]
	w.copies = slices.Delete(w.copies, i, i+1)
	w.ledger.Copied(order.ID, order.Copy(w.memory, w.window))
}

func (w *world) tick(d time.Duration) {
	w.now = w.now.Add(d)
	w.ledger.Tick(w.now)
}

// crash ends the connector's process. As in the link, copies under way end first.
func (w *world) crash() {
	for len(w.copies) > 0 {
		w.copy(0)
	}
	w.ledger.Down()
	w.calls, w.window = nil, make([]byte, len(w.window))
}

// fault is how the connector treats one chunk, or a whole call.
type fault string

const (
	honest  fault = ""
	errs    fault = "error"   // the whole call fails
	failed  fault = "failed"  // load, store
	missing fault = "missing" // load
	corrupt fault = "corrupt" // load: one bit flips
	short   fault = "short"   // load: half the bytes arrive
	silent  fault = "silent"  // load: success, but nothing is copied
	swapped fault = "swapped" // load: another key's value
	hit     fault = "hit"     // lookup
	pending fault = "pending" // lookup
)

// reply ends the i-th open call, asking faults about each chunk.
func (w *world) reply(i int, faults func(chunk int) fault) {
	call := w.calls[i]
	w.calls = slices.Delete(w.calls, i, i+1)
	results := make([]sdk.Result, len(call.Chunks))
	for n, chunk := range call.Chunks {
		f := faults(n)
		if f == errs {
			w.ledger.Replied(call.ID, nil, sdk.ErrUnavailable)
			return
		}
		results[n].Outcome = w.serve(call.Op, chunk, f)
	}
	w.ledger.Replied(call.ID, results, nil)
}

func (w *world) serve(op client.Op, chunk transfer.Chunk, f fault) sdk.Outcome {
	slot := chunk.Slot.Of(w.window)
	value, has := w.store[chunk.Key]
	switch {
	case op == client.OpDelete:
		delete(w.store, chunk.Key)
		return sdk.Failed
	case op == client.OpLookup && f == pending:
		return sdk.Pending
	case op == client.OpLookup && (has || f == hit):
		return sdk.Hit
	case op == client.OpLookup:
		return sdk.Miss
	case f == failed:
		return sdk.Failed
	case op == client.OpStore:
		w.store[chunk.Key] = bytes.Clone(slot)
		return sdk.Stored
	case !has || f == missing:
		return sdk.Missing
	}
	switch f {
	case silent:
	case short:
		copy(slot, value[:len(value)/2])
	case swapped:
		client.Gather(sdk.Key{1}, slot, value[:len(value)-16])
	case corrupt:
		copy(slot, value)
		slot[len(slot)/3] ^= 4
	default:
		copy(slot, value)
	}
	return sdk.Loaded
}

func honestly(int) fault { return honest }

// settle lets an honest connector do all that it is asked.
func (w *world) settle() {
	for w.flush(); len(w.calls)+len(w.copies) > 0; w.flush() {
		for len(w.copies) > 0 {
			w.copy(0)
		}
		for len(w.calls) > 0 {
			w.reply(0, honestly)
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

// audit checks what must hold at every moment.
func (w *world) audit() error {
	if w.engine.WrongBlocks > 0 {
		return fmt.Errorf("%d wrong blocks", w.engine.WrongBlocks)
	}
	if err := w.auditHolders(); err != nil {
		return err
	}
	var slots []transfer.Slot
	for _, order := range slices.Concat(w.calls, w.copies) {
		for _, chunk := range order.Chunks {
			if chunk.Slot.Length > 0 {
				slots = append(slots, chunk.Slot)
			}
		}
	}
	slices.SortFunc(slots, func(a, b transfer.Slot) int { return a.Offset - b.Offset })
	for i := 1; i < len(slots); i++ {
		if slots[i-1].Offset+slots[i-1].Length > slots[i].Offset {
			return fmt.Errorf("open jobs share the slots %v and %v", slots[i-1], slots[i])
		}
	}
	return nil
}

// auditHolders compares each block's count with the requests and copies that hold
// it. Only orders that have not been flushed may hold more.
func (w *world) auditHolders() error {
	for group, p := range w.pools {
		holders := make([]int, w.layout.Groups[group].PoolBlocks+1)
		for _, r := range w.requests {
			if r.Tables() != nil {
				for _, block := range r.Tables()[group].Blocks {
					holders[block]++
				}
			}
		}
		for _, order := range w.copies {
			for _, chunk := range order.Chunks {
				for _, block := range chunk.Blocks {
					if chunk.Group == group {
						holders[block]++
					}
				}
			}
		}
		for block := 1; block < len(holders); block++ {
			if got := p.Holders(kv.Block(block)); got < holders[block] || got > holders[block] && !w.ledger.Unsent() {
				return fmt.Errorf("block %d of group %d has %d holders, and counts %d", block, group, holders[block], got)
			}
		}
	}
	return nil
}

// auditEnd checks that nothing is left, and that every output is what the request
// would have produced alone.
func (w *world) auditEnd() error {
	w.schedule()
	if err := w.audit(); err != nil {
		return err
	}
	if w.scheduler.Unfinished() > 0 || w.pools.Held() > 0 || !w.ledger.Idle() {
		return fmt.Errorf("%d requests and %d blocks are left; the ledger is idle: %v", w.scheduler.Unfinished(), w.pools.Held(), w.ledger.Idle())
	}
	var prompts, hits sdk.Tokens
	for i, r := range w.requests {
		if r.State == scheduler.Finished && sdk.Tokens(len(r.Output())) != r.MaxTokens || r.LocalHit+r.ExternalHit >= r.PromptTokens {
			return fmt.Errorf("request %d: %d tokens out, hits %d+%d of %d", i, len(r.Output()), r.LocalHit, r.ExternalHit, r.PromptTokens)
		}
		if len(r.Output()) == 0 {
			continue
		}
		prompts, hits = prompts+r.PromptTokens, hits+r.LocalHit+r.ExternalHit
		if want := w.alone(r); !slices.Equal(r.Output(), want) {
			return fmt.Errorf("request %d produced %v; alone it produces %v", i, r.Output(), want)
		}
	}
	if c := w.scheduler.Counts; c.Aborted+c.Failed == 0 && (c.PromptTokens != int64(prompts) || c.LocalHitTokens+c.ExternalHitTokens != int64(hits)) {
		return fmt.Errorf("counted %+v for %d prompt tokens and %d hits", c, prompts, hits)
	}
	return nil
}

// alone runs a request with no connector, no cache and no company.
func (w *world) alone(r *scheduler.Request) []kv.Token {
	c := w.config
	c.Connector = config.Connector{Spec: sdk.Spec{Name: config.None}}
	c.Scheduler.MaxNumBatchedTokens, c.Cache.Retention = r.PromptTokens, sdk.RetainBoundaries
	c.Cache.Blocks = sdk.Blocks((r.Sequence.Len() + c.Cache.ChunkTokens) / c.Cache.BlockTokens)
	solo := newWorld(c, 1, nil)
	again := solo.add(r.Sequence.Tokens[:r.PromptTokens], sdk.Tokens(len(r.Output())), r.Sequence.Scope)
	for again.State < scheduler.Finished {
		solo.complete(solo.schedule())
	}
	return again.Output()
}
