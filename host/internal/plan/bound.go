package plan

import (
	"container/heap"
	"math"
)

// bestHits returns the most tokens that any cache of so many blocks could hit, by
// Belady's rule: knowing the future, drop the block whose next use is furthest away.
// Every block that is held counts, so a cache that needs whole prefixes does no better.
func (w *workload) bestHits(capacity int) (tokens int64) {
	// A block is known by its next use. Uses that have passed sink, and are never popped.
	held, uses, count := make([]bool, len(w.nextUse)), &furthestFirst{}, 0
	for now, next := range w.nextUse {
		if held[now] {
			tokens += int64(w.grain)
			count--
		}
		switch {
		case next == never:
		case count < capacity:
			heap.Push(uses, next)
			held[next] = true
			count++
		case count > 0 && next < (*uses)[0]:
			held[(*uses)[0]], held[next], (*uses)[0] = false, true, next
			heap.Fix(uses, 0)
		}
	}
	return tokens + w.partHits
}

const unbounded = math.MaxInt

type furthestFirst []int32

func (h furthestFirst) Len() int           { return len(h) }
func (h furthestFirst) Less(i, j int) bool { return h[i] > h[j] }
func (h furthestFirst) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *furthestFirst) Push(use any)      { *h = append(*h, use.(int32)) }

func (h *furthestFirst) Pop() (use any) {
	last := len(*h) - 1
	use, *h = (*h)[last], (*h)[:last]
	return use
}
