// Package scheduler is the scheduler: continuous batching with chunked prefill, a
// prefix cache, preemption by recompute, and hits loaded from a connector.
//
// It is pure: it starts no goroutine, reads no clock and does no I/O. Its owner
// alternates Schedule and Complete, calls Add and Abort between steps, and carries
// out the ledger's orders.
package scheduler

import (
	"fmt"
	"slices"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/core/blockpool"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk"
)

// Counts is what has happened so far. Each request's prompt is counted once, when
// it first runs.
type Counts struct {
	Requests, Finished, Failed, Aborted, Steps, Preemptions int64
	PromptTokens, LocalHitTokens, ExternalHitTokens         int64
	OutputTokens                                            int64
	// LoadedTokens is what all loads set out to save, repeated and failed ones too.
	LoadedTokens int64
}

// Scheduler decides what runs in each step.
type Scheduler struct {
	Counts Counts
	// FixedSplits is for engines whose rounding depends on how a prompt is split
	// into steps. It is set before the first request is added.
	FixedSplits bool

	limits config.Scheduler
	layout *kv.Layout
	pools  blockpool.Set
	ledger *transfer.Ledger
	// connected is set if there is a connector, and offers if it takes stores.
	connected, offers, promptOnly bool

	// waiting requests hold no blocks; holding ones are Loading or Loaded. They
	// queue apart, so that one without blocks never stands in the way of one with.
	waiting, holding, running []*Request
	ended                     []*Request

	step      kv.Step
	scheduled []*Request // matches step.Work
	retired   []kv.Work
	budget    sdk.Tokens
	// stuck is the request that last found no room, until something frees blocks.
	stuck *Request
}

// New returns an idle scheduler.
func New(c config.Config, layout *kv.Layout, pools blockpool.Set, transfers *transfer.Ledger) *Scheduler {
	return &Scheduler{
		limits: c.Scheduler, layout: layout, pools: pools, ledger: transfers,
		connected:  c.Connector.Enabled(),
		offers:     c.Connector.Enabled() && c.Connector.Role.Stores(),
		promptOnly: c.Cache.OffloadPromptOnly,
		step:       kv.Step{Discarded: make([][]kv.Block, len(pools))},
	}
}

// Fits returns an ErrTooLong that names the limit, if a request of this size could
// never run. It reads only settings, so any goroutine may call it.
func (s *Scheduler) Fits(prompt, output sdk.Tokens) error {
	if prompt+output > s.limits.MaxModelLen {
		return fmt.Errorf("%w: %d prompt and %d output tokens exceed scheduler.max_model_len, %d",
			ErrTooLong, prompt, output, s.limits.MaxModelLen)
	}
	for _, g := range s.layout.Groups {
		if need := g.Peak(prompt + output - 1); need > g.PoolBlocks {
			mend := "raise cache.blocks"
			if g.Kind == sdk.SlidingWindow {
				mend += ", or lower scheduler.max_num_batched_tokens"
			}
			return fmt.Errorf("%w: it needs %d %s blocks and there are %d; %s", ErrTooLong, need, g.Kind, g.PoolBlocks, mend)
		}
	}
	return nil
}

// Add queues a request, or fails it if it can never fit; such a request needs no Sequence.
func (s *Scheduler) Add(r *Request) {
	s.Counts.Requests++
	r.chain = uint64(s.Counts.Requests)
	if err := s.Fits(r.PromptTokens, r.MaxTokens); err != nil {
		s.Fail(r, err)
		return
	}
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
		r.loadedTo = 0
		s.requeue(r)
	}
	for _, p := range s.pools {
		p.UnpublishAll()
	}
}

// Queues returns how many requests wait for a place, hold a hit that is being or
// has been loaded, and are in the batch.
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

// Schedule plans a step. If the step has work, Complete or Retract must follow. If
// it has none, nothing changes before the next event or the ledger's next deadline.
func (s *Scheduler) Schedule() *kv.Step {
	s.step.Work, s.scheduled, s.budget = s.step.Work[:0], s.scheduled[:0], s.limits.MaxNumBatchedTokens

	s.collectLoads()
	// A step that is short of blocks admits nobody, unless nobody is left running.
	if roomy := s.continueRunning(); roomy || len(s.running) == 0 {
		s.admitLoaded()
		s.admitWaiting()
	}
	s.lookAhead()

	s.step.Retired, s.retired = s.retired, nil
	for group, p := range s.pools {
		s.step.Discarded[group] = p.TakeDiscarded(s.step.Discarded[group][:0])
	}
	return &s.step
}

// continueRunning schedules the batch in order of admission, and reports whether
// there were blocks for all of it.
func (s *Scheduler) continueRunning() (roomy bool) {
	roomy = true
	for i := 0; i < len(s.running) && s.budget > 0; i++ {
		for r := s.running[i]; !s.schedule(r); {
			roomy = false
			// Stores are best effort, and a copy gives its blocks back in a moment.
			if s.ledger.ShedStores(); s.schedule(r) {
				break
			}
			if s.ledger.Copying() {
				return false
			}
			victim := s.running[len(s.running)-1]
			if s.preempt(victim); victim == r {
				return false
			}
		}
	}
	return roomy
}

// schedule gives a request its share of the step, if there are blocks for it.
func (s *Scheduler) schedule(r *Request) bool {
	to := r.retained.nextSnapshot(r.computed, min(r.Sequence.Len(), r.computed+s.budget))
	if s.FixedSplits {
		to = min(to, s.nextSplit(r))
	}
	if !s.grow(r, to) {
		return false
	}
	s.budget -= to - r.computed
	s.scheduled = append(s.scheduled, r)
	s.step.Work = append(s.step.Work, kv.Work{Sequence: r.Sequence, Tables: r.tables, From: r.computed, To: to, Snapshot: r.retained.isSnapshot(to)})
	return true
}

// nextSplit returns the next position at which a repeat of the prompt could resume:
// the end of a chunk, or the last block before its final token. If every step ends
// there, the same steps follow whichever cache served how much.
func (s *Scheduler) nextSplit(r *Request) sdk.Tokens {
	split := s.layout.ChunkEnd(s.layout.WholeChunks(r.computed))
	if last := kv.RoundDown(r.PromptTokens-1, s.layout.HitAlignment); r.computed < last {
		return min(split, last)
	}
	return split
}

// Complete takes the step's results: for each work that samples, the token at its
// index. Only now is its KV computed, and so only now is it published or stored.
// It returns the requests that gained a token, in a slice that is reused.
func (s *Scheduler) Complete(tokens []kv.Token) (sampled []*Request) {
	s.Counts.Steps++
	sampled = s.scheduled[:0]
	for i, r := range s.scheduled {
		work := &s.step.Work[i]
		r.computed = work.To
		s.publish(r, work.From)
		s.offer(r)
		s.trim(r)
		if work.To-work.From > 1 {
			s.stuck = nil // It may find what was just published.
		}
		if work.Samples() {
			s.Counts.OutputTokens++
			sampled = append(sampled, r)
			if r.Sequence.Append(tokens[i]); r.computed == r.lastPosition() {
				s.end(r, Finished)
			}
		}
	}
	return sampled
}

// Retract stands in for Complete when the engine has lost the step and all that it
// held. The batch goes back to the queue, and resumes from the prefix cache.
func (s *Scheduler) Retract() {
	for len(s.running) > 0 {
		s.requeue(s.running[len(s.running)-1])
	}
}

func (s *Scheduler) preempt(r *Request) {
	s.Counts.Preemptions++
	s.requeue(r)
}

// requeue sends a request back to the front of the queue with nothing: no blocks,
// no reservation, and no memory of what the connector said.
func (s *Scheduler) requeue(r *Request) {
	s.detach(r)
	r.State, s.waiting = Waiting, slices.Insert(s.waiting, 0, r)
}

func (s *Scheduler) end(r *Request, state State) {
	s.detach(r)
	r.State, s.ended = state, append(s.ended, r)
	switch state {
	case Finished:
		s.Counts.Finished++
	case Aborted:
		s.Counts.Aborted++
	default:
		s.Counts.Failed++
	}
}

// detach is the one path on which a request gives back all that it holds.
func (s *Scheduler) detach(r *Request) {
	switch r.State {
	case Waiting:
		s.waiting = without(s.waiting, r)
	case Running:
		s.running = without(s.running, r)
		s.retired = append(s.retired, kv.Work{Sequence: r.Sequence, Tables: r.tables, To: r.computed})
	default:
		s.holding = without(s.holding, r)
	}
	if r.load != nil {
		s.ledger.Abandon(r.load)
	}
	s.ledger.Withdraw(r.lookup.chunks)
	s.ledger.Withdraw(r.lookup.tails)
	s.release(r.tables)
	r.tables, r.computed, r.load, r.lookup, s.stuck = nil, 0, nil, lookup{}, nil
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
