// Package scheduler decides what runs in each step: continuous batching with chunked
// prefill, a token budget, preemption by recompute, and whether a hit in the connector
// is loaded or computed. The package core walks through a step.
//
// It is pure: it starts no goroutine and does no I/O, and its time is the tracker's.
package scheduler

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/kvcache"
	"github.com/kvhost/kvhost/host/internal/core/speed"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk"
)

// Options describes the engine to the scheduler.
type Options struct {
	// FixedSplits is for engines whose rounding depends on how a prompt is split into steps.
	FixedSplits bool
	// Serving is set if there are real clients. It decides what scheduler.policy: auto means.
	Serving bool
	// Speed is what has been measured of the engine; the scheduler goes on measuring.
	// It is nil for an engine that takes no time, which no load can race: that waits
	// for loads as under load_policy: always.
	Speed *speed.Engine
}

// Scheduler holds the requests that have not ended.
type Scheduler struct {
	Counts Counts

	limits      config.Scheduler
	fixedSplits bool
	shortFirst  bool
	layout      *kv.Layout
	cache       *kvcache.Manager
	tracker     *transfer.Tracker
	speed       *speed.Engine
	instant     bool
	// connected is set if there is a connector, stores if it takes stores, and races
	// if its loads are raced against computing.
	connected, stores, races bool
	promptOnly               bool
	// recurrent is set if the model has such a group, and hybrid if it has that or a sliding window.
	recurrent, hybrid bool

	// waiting requests hold no blocks, and are in order of rank. holding ones are Admitted,
	// and running ones are in the order in which they joined the batch.
	waiting, holding, running []*Request
	ended                     []*Request

	step      kv.Step
	scheduled []*Request // matches step.Work
	retired   []kv.Work
	plan      plan
	// noRoom spares the head of the queue from being tried again in every step.
	noRoom noRoom
	// firstRank is the lowest rank so far.
	firstRank int64
}

// New returns an idle scheduler.
func New(c config.Config, layout *kv.Layout, cache *kvcache.Manager, tracker *transfer.Tracker, options Options) *Scheduler {
	return &Scheduler{
		limits:      c.Scheduler,
		fixedSplits: options.FixedSplits,
		shortFirst:  c.Scheduler.Policy == config.ShortFirst || options.Serving && c.Scheduler.Policy != config.FCFS,
		layout:      layout,
		cache:       cache,
		tracker:     tracker,
		speed:       cmp.Or(options.Speed, &speed.Engine{}),
		instant:     options.Speed == nil,
		connected:   c.Connector.Enabled(),
		stores:      c.Connector.Enabled() && c.Connector.Role.Stores(),
		races:       c.Connector.Enabled() && options.Speed != nil && c.Scheduler.LoadPolicy != config.LoadAlways,
		promptOnly:  c.Cache.OffloadPromptOnly,
		recurrent:   layout.Has(sdk.Recurrent),
		hybrid:      layout.Has(sdk.Recurrent) || layout.Has(sdk.SlidingWindow),
		step:        kv.Step{Discarded: make([][]kv.Block, len(layout.Groups))},
	}
}

// Races reports whether loads are raced against computing.
func (s *Scheduler) Races() bool { return s.races }

// Fits returns an ErrTooLong that names the limit, if a request of this size could never run.
func Fits(limits config.Scheduler, layout *kv.Layout, prompt, output sdk.Tokens) error {
	if prompt+output > limits.MaxModelLen {
		return fmt.Errorf("%w: %d prompt and %d output tokens exceed scheduler.max_model_len, %d",
			ErrTooLong, prompt, output, limits.MaxModelLen)
	}
	for _, g := range layout.Groups {
		if need := g.Peak(prompt + output - 1); need > g.PoolBlocks {
			fix := "raise cache.blocks"
			if g.Kind == sdk.SlidingWindow {
				fix += ", or lower scheduler.max_num_batched_tokens"
			}
			return fmt.Errorf("%w: it needs %d %s blocks and there are %d; %s", ErrTooLong, need, g.Kind, g.PoolBlocks, fix)
		}
	}
	return nil
}

// Add queues a request, or fails it if it can never fit; such a request needs no
// Sequence. Like Prefetch, it may be called while a step runs.
func (s *Scheduler) Add(r *Request) {
	s.Counts.Requests++
	r.Chain = uint64(s.Counts.Requests)
	r.rank = s.Counts.Requests
	r.localHit = -1
	if r.Arrived.IsZero() {
		r.Arrived = s.tracker.Now()
	}
	if err := Fits(s.limits, s.layout, r.PromptTokens, r.MaxTokens); err != nil {
		s.Fail(r, err)
		return
	}
	r.Tenant = r.Sequence.Tenant
	r.tails = s.promptTails(r)
	r.remote.account = s.newAccount(r)
	s.waiting = append(s.waiting, r)
}

// Abort ends a request in any state. One that has already ended stays as it is.
func (s *Scheduler) Abort(r *Request) {
	if r.State < Finished {
		s.end(r, Aborted)
	}
}

// Fail ends a request in any state, with an error.
func (s *Scheduler) Fail(r *Request, err error) {
	if r.State < Finished {
		r.Err = err
		s.end(r, Failed)
	}
}

// Finish ends a request whose output is complete before its MaxTokens.
func (s *Scheduler) Finish(r *Request) {
	if r.State < Finished {
		r.MaxTokens = r.Sequence.Len() - r.PromptTokens
		s.end(r, Finished)
	}
}

// Reset empties the prefix cache. Requests that hold blocks go back to the queue
// and compute them again, and no earlier answer of the connector is acted on.
func (s *Scheduler) Reset() {
	for _, r := range slices.Backward(slices.Concat(s.running, s.holding, s.waiting)) {
		r.remote.loadedTo = 0
		s.requeue(r)
	}
	s.cache.ResetPrefixCache()
}

// Queues returns how many requests wait for blocks or a place, hold blocks outside the batch,
// and are in the batch.
func (s *Scheduler) Queues() (waiting, holding, running int) {
	return len(s.waiting), len(s.holding), len(s.running)
}

// Unfinished returns how many requests have not ended.
func (s *Scheduler) Unfinished() int { return len(s.waiting) + len(s.holding) + len(s.running) }

// TakeEnded returns the requests that have ended since the last call.
func (s *Scheduler) TakeEnded() []*Request {
	ended := s.ended
	s.ended = nil
	return ended
}

// admitted yields the requests that hold blocks.
func (s *Scheduler) admitted(yield func(*Request) bool) {
	for _, queue := range [...][]*Request{s.running, s.holding} {
		for _, r := range queue {
			if !yield(r) {
				return
			}
		}
	}
}

// requeue sends a request back to the queue with nothing: no blocks, no reservation, and no
// memory of what the connector said. One whose reply has begun goes to the front.
func (s *Scheduler) requeue(r *Request) {
	s.free(r)
	s.forgetLookups(r)
	r.remote.creditedFrom = r.remote.to // It would compute all again, so the next load saves afresh.
	r.remote.computingTo = 0
	if len(r.Output()) > 0 {
		s.firstRank--
		r.rank = s.firstRank
	}
	s.enqueue(r)
}

// backToQueue is requeue for a request that keeps the connector's answers.
func (s *Scheduler) backToQueue(r *Request) {
	s.free(r)
	s.enqueue(r)
}

func (s *Scheduler) enqueue(r *Request) {
	r.State = Waiting
	s.waiting = slices.Insert(s.waiting, rankIndex(s.waiting, r.rank), r)
}

func (s *Scheduler) end(r *Request, state State) {
	if r.State == Running && state != Failed {
		s.keepStop(r)
	}
	s.free(r)
	s.forgetLookups(r)
	r.State = state
	s.ended = append(s.ended, r)
	s.countEnd(r)
}

// free is the one path on which a request leaves its queue and gives back its blocks.
func (s *Scheduler) free(r *Request) {
	switch r.State {
	case Waiting:
		s.waiting = without(s.waiting, r)
	case Running:
		s.running = without(s.running, r)
		s.retire(r)
	default:
		s.holding = without(s.holding, r)
	}
	s.abandonLoad(r)
	s.cache.Free(r.tables)
	r.tables = nil
	r.computed = 0
	r.localHit = -1
	r.sharedPrefix = 0
	s.noRoom = noRoom{}
}

// retire tells the engine to let go of what it holds of a running request.
func (s *Scheduler) retire(r *Request) {
	s.retired = append(s.retired, kv.Work{Sequence: r.Sequence, Tables: r.tables, To: r.computed})
}

// without removes r, cheaply if it is near the front of a long queue.
func without(queue []*Request, r *Request) []*Request {
	i := slices.Index(queue, r)
	if i < 0 {
		return queue
	}
	copy(queue[1:i+1], queue[:i])
	queue[0] = nil
	return queue[1:]
}
