package scheduler

import (
	"slices"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/sdk"
)

func (r *Request) Computed() sdk.Tokens { return r.computed }

// Blocks returns all that a request holds in a group, to compute or to load into.
func (r *Request) Blocks(group int) []kv.Block {
	var blocks []kv.Block
	if r.tables != nil {
		blocks = r.tables[group].Blocks
	}
	if r.remote.load != nil {
		blocks = slices.Concat(blocks, r.remote.load.tables[group].Blocks)
	}
	return blocks
}

// Phase names the state of a request's remote KV.
func (r *Request) Phase() string {
	return [...]string{"unasked", "asking", "answered", "offered", "following", "loading", "settled"}[r.remote.phase]
}

// NextInLine returns the first waiting request that does not wait for the connector, and
// how many places are kept for those that do.
func (s *Scheduler) NextInLine() (next *Request, keptPlaces int) {
	for _, r := range s.waiting {
		beyondTheFront := r.remote.phase == unasked && s.plan.asking >= s.limits.MaxNumSeqs
		if !slices.Contains(s.plan.deferred, r) && !beyondTheFront {
			return r, s.plan.keptPlaces
		}
	}
	return nil, 0
}

// BudgetLeft returns what the last plan did not spend.
func (s *Scheduler) BudgetLeft() sdk.Tokens { return s.plan.budget }
