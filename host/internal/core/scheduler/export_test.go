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
	if r.load != nil {
		blocks = slices.Concat(blocks, r.load.tables[group].Blocks)
	}
	return blocks
}

// NextInLine returns the first waiting request that does not wait for the connector.
func (s *Scheduler) NextInLine() *Request {
	for _, r := range s.waiting {
		beyondTheFront := s.needsLookup(r) && len(s.plan.deferred) >= s.limits.MaxNumSeqs
		if !slices.Contains(s.plan.deferred, r) && r.follows == nil && !beyondTheFront {
			return r
		}
	}
	return nil
}
