package scheduler_test

import (
	"fmt"
	"slices"
	"unsafe"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/scheduler"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// audit checks what must hold at every moment.
func (w *world) audit() error {
	if w.engine.WrongBlocks > 0 {
		return fmt.Errorf("%d wrong blocks", w.engine.WrongBlocks)
	}
	if n := w.tracker.Counts.StrayReplies; n > 0 {
		return fmt.Errorf("%d replies reached the tracker after their jobs had ended", n)
	}
	if err := w.auditRefCounts(); err != nil {
		return err
	}
	return w.auditJobs()
}

// auditJobs checks that no two share a slot, and that the connector can run them all.
func (w *world) auditJobs() error {
	type slot struct{ start, end int }
	var slots []slot
	jobs := 0
	for _, c := range w.calls() {
		if c.Op != client.OpLoad && c.Op != client.OpStore {
			continue
		}
		jobs++
		for _, chunk := range c.Chunks {
			start := int(uintptr(unsafe.Pointer(&chunk.Value[0])) - uintptr(unsafe.Pointer(&w.process.window[0])))
			slots = append(slots, slot{start, start + len(chunk.Value)})
		}
	}
	if jobs > w.concurrency {
		return fmt.Errorf("%d jobs are open, and the connector runs %d", jobs, w.concurrency)
	}
	for _, pending := range w.copies {
		for _, chunk := range pending.Chunks {
			slots = append(slots, slot{chunk.Slot.Offset, chunk.Slot.Offset + chunk.Slot.Length})
		}
	}
	slices.SortFunc(slots, func(a, b slot) int { return a.start - b.start })
	for i := 1; i < len(slots); i++ {
		if slots[i-1].end > slots[i].start {
			return fmt.Errorf("open jobs share the slots %v and %v", slots[i-1], slots[i])
		}
	}
	return nil
}

// requestRefs counts, for each block of a group, the requests that hold it.
func (w *world) requestRefs(group int) []int {
	refs := make([]int, len(w.pins[group]))
	for _, r := range w.requests {
		for _, block := range r.Blocks(group) {
			refs[block]++
		}
	}
	return refs
}

func (w *world) auditRefCounts() error {
	for group, pins := range w.pins {
		refs := w.requestRefs(group)
		var available sdk.Blocks
		for block := 1; block < len(refs); block++ {
			if got := w.cache.RefCount(group, kv.Block(block)); got != refs[block]+pins[block] {
				return fmt.Errorf("block %d of group %d has %d requests and %d pins, and counts %d", block, group, refs[block], pins[block], got)
			}
			if refs[block] == 0 {
				available++
			}
		}
		if got := w.cache.Available(group); got != available {
			return fmt.Errorf("no request holds %d blocks of group %d, and it counts %d", available, group, got)
		}
	}
	return nil
}

// auditPromptness follows a Schedule that preempted nobody. No request may be left
// waiting if the step has budget, the batch has places, and there are blocks for the
// whole of it and of every admitted request, hits or no hits.
func (w *world) auditPromptness() error {
	next, keptPlaces := w.scheduler.NextInLine()
	_, _, running := w.scheduler.Queues()
	if next == nil || w.scheduler.BudgetLeft() == 0 || running+keptPlaces >= w.config.Scheduler.MaxNumSeqs || w.tracker.Copying() {
		return nil
	}
	for group, g := range w.layout.Groups {
		spare := w.cache.Available(group) - g.Peak(next.Sequence.Len())
		for _, r := range w.requests {
			if r.State != scheduler.Waiting && r.State < scheduler.Finished {
				spare -= max(g.Peak(r.Sequence.Len())-sdk.Blocks(len(r.Blocks(group))), 0)
			}
		}
		if spare < 0 {
			return nil
		}
	}
	return fmt.Errorf("request %d waits although it could run", slices.Index(w.requests, next))
}

// auditEnd checks that nothing is left, and that every output is what the request
// would have produced alone.
func (w *world) auditEnd() error {
	w.schedule()
	if err := w.audit(); err != nil {
		return err
	}
	if w.scheduler.Unfinished() > 0 || w.cache.Held() > 0 || !w.tracker.Idle() {
		return fmt.Errorf("%d requests and %d blocks are left; the tracker is idle: %v", w.scheduler.Unfinished(), w.cache.Held(), w.tracker.Idle())
	}
	var prompts, hits sdk.Tokens
	for i, r := range w.requests {
		if r.State == scheduler.Finished && sdk.Tokens(len(r.Output())) != r.MaxTokens || r.LocalHit+r.ExternalHit >= r.PromptTokens {
			return fmt.Errorf("request %d: %d tokens out, hits %d+%d of %d", i, len(r.Output()), r.LocalHit, r.ExternalHit, r.PromptTokens)
		}
		if !r.Receipt.Done() {
			return fmt.Errorf("request %d still waits for its stores", i)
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
	c := withoutConnector(w.config)
	c.Scheduler.MaxNumBatchedTokens, c.Cache.Retention = r.PromptTokens, sdk.RetainBoundaries
	c.Cache.Blocks = sdk.Blocks((r.Sequence.Len() + c.Cache.ChunkTokens) / c.Cache.BlockTokens)
	solo := newWorld(c, false, nil)
	again := solo.add(r.Sequence.Tokens[:r.PromptTokens], sdk.Tokens(len(r.Output())), r.Sequence.Scope)
	for again.State < scheduler.Finished {
		solo.complete(solo.schedule())
	}
	return again.Output()
}
