package conformance_test

import (
	"slices"

	"github.com/kvhost/kvhost/sdk/internal/pb"
)

// addAdditions makes the reference declare ordered batches, peers and the sources of hits.
// It runs one call at a time anyway, so the order needs only the flushes.
func (r *reference) addAdditions() {
	r.opened.OrderedBatches = true
	r.onBatch = func(batch *pb.Batch) { r.ordered = batch.Ordered }
	for _, op := range []pb.Op{store, remove} {
		r.after(op, func(*job) {
			if r.ordered {
				r.flush(&job{reply: &pb.Reply{}})
			}
		})
	}

	r.opened.ReadsPeers = true // None is configured.
	r.opened.PeerAddress = "reference:1"

	r.opened.LookupSources = true
	for op, found := range map[pb.Op]pb.Outcome{lookup: pb.Outcome_OUTCOME_HIT, load: pb.Outcome_OUTCOME_LOADED} {
		r.after(op, func(j *job) {
			j.reply.Sources = make([]string, len(j.reply.Outcomes))
			for i, outcome := range j.reply.Outcomes {
				if outcome == found {
					j.reply.Sources[i] = "local/memory"
				}
			}
		})
	}
}

func init() { bugs = append(bugs, bugsInAdditions...) }

var bugsInAdditions = []bug{
	{"lets lookups overtake in an ordered batch", "ordered/sequence", "C26", func(r *reference) {
		r.onBatch = func(batch *pb.Batch) {
			slices.SortStableFunc(batch.Calls, func(a, b *pb.Call) int { return int(a.Op - b.Op) })
		}
	}},
	{"does not flush an ordered store", "ordered/sequence", "C26", func(r *reference) {
		var unwritten []item
		r.after(store, func(j *job) {
			for _, it := range j.items {
				unwritten = append(unwritten, item{it.key, r.values[it.key]})
			}
			r.remove(j)
		})
		r.before(flush, func(*job) {
			r.store(&job{items: unwritten, reply: &pb.Reply{}})
			unwritten = nil
		})
	}},
	{"gives up an ordered batch at a cancellation", "ordered/cancel", "C26", func(r *reference) {
		givenUp := false
		r.after(load, func(j *job) {
			givenUp = j.cancelled || givenUp && j.index > 0
			if givenUp && r.ordered {
				j.reply.Error = &pb.Error{Message: "cancelled"}
			}
		})
	}},
	{"names a hit's source in other words", "lookup/sources", "C27", func(r *reference) {
		r.after(lookup, func(j *job) {
			for i, source := range j.reply.Sources {
				if source != "" {
					j.reply.Sources[i] = "local/mem"
				}
			}
		})
	}},
	{"names the source of a miss", "lookup/sources", "C27", func(r *reference) {
		r.after(lookup, func(j *job) { j.reply.Sources = slices.Repeat([]string{"local/memory"}, len(j.items)) })
	}},
}
