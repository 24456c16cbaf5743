package evict

import (
	"cmp"
	"math"
	"math/bits"

	"github.com/kvhost/kvhost/plugins/internal/recent"
	"github.com/kvhost/kvhost/sdk"
)

// adaptive evicts the chunk that promises the fewest hits for the time that it
// would stay. It sorts chunks into classes, and learns from the traffic how soon
// the chunks of each class come back.
//
// Behind a queue, a request loads its hits long after it was told of them. Until then
// they go only if nothing else is left.
type adaptive struct {
	history history
	queues  [classes]queue
	// chosen stands until it is empty or the candidates change.
	chosen *run
	// reached is the time of the latest request that has stored.
	reached int64
}

// A class is what was known about a chunk when it was last used.
type class struct {
	known   bool // An earlier request had it too. This is the class's family.
	uses    int  // on a log scale; in a conversation, the turn
	novelty int  // on a log scale, how many of its request's chunks were new
}

const (
	useLevels     = 8
	noveltyLevels = 7
	familyClasses = useLevels * noveltyLevels
	classes       = 2 * familyClasses

	// A chunk with more uses than this is taken for a shared prompt, not a turn.
	sharedUses = 40
)

func (c class) index() int {
	i := c.uses*noveltyLevels + c.novelty
	if c.known {
		i += familyClasses
	}
	return i
}

func level(n, levels int) int { return min(bits.Len(uint(n)), levels-1) }

func newAdaptive() *adaptive {
	return &adaptive{history: history{records: map[uint64]record{}}}
}

func (a *adaptive) begin(v *Visit, chain []sdk.Chunk, held int) {
	a.chosen = nil
	a.history.advance(v, held)
	// New chunks go on from the count of the deepest known one, unless that is
	// a prompt that unrelated requests share.
	fresh, turn := 0, 0
	for _, chunk := range chain {
		switch uses := a.history.records[recent.ID(chunk.Key)].uses; {
		case uses == 0:
			fresh++
		case uses > sharedUses || chunk.Position == chain[0].Position:
			turn = 0
		default:
			turn = uses
		}
	}
	// The chunks of one request come back together, so they are weaker evidence
	// than as many separate ones.
	weight := 1 / math.Sqrt(float64(len(chain)))
	for _, chunk := range chain {
		id := recent.ID(chunk.Key)
		uses := a.history.records[id].uses
		c := class{known: uses > 0, novelty: level(fresh, noveltyLevels)}
		if !c.known {
			uses = turn
		}
		c.uses = level(uses, useLevels)
		a.history.note(id, uses+1, c.index(), weight)
	}
}

func (a *adaptive) place(v *Visit, n *node) *queue {
	if r, ok := a.history.records[recent.ID(n.key)]; ok {
		return &a.queues[r.cohort.class]
	}
	// A chunk that is in no chain, such as a prompt's tail, joins its request.
	if len(v.runs) > 0 {
		return v.deepest().run.queue
	}
	return &a.queues[class{known: n.run != nil, novelty: 1}.index()]
}

func (a *adaptive) stored(v *Visit, key sdk.Key) *Visit {
	if !v.computing {
		v.computing = true
		a.reached = max(a.reached, v.time)
		a.chosen = nil
	}
	// A conversation's next turn may have joined the queue before this one was computed.
	if r, ok := a.history.records[recent.ID(key)]; ok && r.cohort.time > v.time {
		return r.cohort.visit
	}
	return v
}

// overtakes is how many later requests may get ahead of one that still waits.
const overtakes = 4

// waiting reports whether a run's request is probably still in the host's queue. Hosts
// serve in about the order of arrival, so one that was aborted, or had nothing to store,
// stops waiting once later ones store. Only a store evicts, so nothing can leak.
func (a *adaptive) waiting(r *run) bool {
	return !r.visit.computing && r.visit.time > a.reached-overtakes
}

func (a *adaptive) choose() *run {
	if a.chosen == nil || a.chosen.tail == nil {
		a.chosen = a.leastWorth()
	}
	return a.chosen
}

// leastWorth returns the run that is worth least of those that no request waits for.
// If requests wait for them all, it returns that of the last in the host's queue.
func (a *adaptive) leastWorth() *run {
	var chosen, last *run
	var least float64
	for class := range a.queues {
		q := &a.queues[class]
		if q.nodes == 0 {
			continue
		}
		if last == nil || q.newest.visit.time > last.visit.time {
			last = q.newest
		}
		// Worth mostly falls with age, but rises while a class is not yet due.
		for _, r := range a.ends(q) {
			if r == nil {
				break
			}
			worth := a.worth(class, r)
			if chosen == nil || worth < least || worth == least && r.visit.time < chosen.visit.time {
				chosen = r
				least = worth
			}
		}
	}
	return cmp.Or(chosen, last)
}

// worth leans towards chunks that have come back before, as ARC does. Estimates are
// poor on traffic that is new, and that is the safer way to be wrong.
func (a *adaptive) worth(class int, r *run) float64 {
	const knownLean = 1.5
	worth := a.history.curves.worth[class][ageBucket(a.history.now-r.visit.time)]
	if class >= familyClasses {
		return knownLean * worth
	}
	return worth
}

// ends returns a queue's oldest and newest runs that no request waits for, or nils.
func (a *adaptive) ends(q *queue) [2]*run {
	oldest := q.oldest
	for oldest != nil && a.waiting(oldest) {
		oldest = oldest.newer
	}
	if oldest == nil {
		return [2]*run{}
	}
	newest := q.newest
	for a.waiting(newest) {
		newest = newest.older
	}
	return [2]*run{oldest, newest}
}

func (*adaptive) evicted(*node, int) {}
