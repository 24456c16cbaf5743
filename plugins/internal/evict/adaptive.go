package evict

import (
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
	host   hostQueue
}

// A class is what was known about a chunk when it was last used.
type class struct {
	// family is 0 for a new chunk. For one that an earlier request had too, it is
	// 1 more than the pace of its conversation.
	family  int
	uses    int // on a log scale; in a conversation, the turn
	novelty int // on a log scale, how many of its request's chunks were new
}

const (
	paceLevels    = 12 // two to a doubling; pauses of 45 requests or more share the last
	useLevels     = 8
	noveltyLevels = 7
	familyClasses = useLevels * noveltyLevels
	classes       = (1 + paceLevels) * familyClasses

	// A chunk with more uses than this is taken for a shared prompt, not a turn.
	sharedUses = 40
)

func (c class) index() int { return c.family*familyClasses + c.uses*noveltyLevels + c.novelty }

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
		r := a.history.records[recent.ID(chunk.Key)]
		switch {
		case r.uses == 0:
			fresh++
		case chunk.Position != chain[0].Position:
			v.previous = r.cohort.visit
			turn = r.uses
		}
	}
	if turn > sharedUses {
		turn = 0
	}
	v.pace = pace(v)
	// The chunks of one request come back together, so they are weaker evidence
	// than as many separate ones.
	weight := 1 / math.Sqrt(float64(len(chain)))
	for _, chunk := range chain {
		id := recent.ID(chunk.Key)
		uses := a.history.records[id].uses
		c := class{novelty: level(fresh, noveltyLevels)}
		if uses > 0 {
			c.family = 1 + min(int(2*v.pace), paceLevels-1)
		} else {
			uses = turn
		}
		c.uses = level(uses, useLevels)
		a.history.note(id, uses+1, c.index(), weight)
	}
}

// pace blends the pause before a request, on a log scale, with those of its earlier turns.
// An agent that runs quick tools comes back sooner than one that waits for its user.
func pace(v *Visit) float64 {
	if v.previous == nil {
		return 0
	}
	pause := math.Log2(float64(1 + v.time - v.previous.time))
	if v.previous.pace == 0 {
		return pause
	}
	return (2*pause + v.previous.pace) / 3
}

func (a *adaptive) place(v *Visit, n *node) *queue {
	if r, ok := a.history.records[recent.ID(n.key)]; ok {
		return &a.queues[r.cohort.class]
	}
	// A chunk that is in no chain, such as a prompt's tail, joins its request.
	if len(v.runs) > 0 {
		return v.deepest().run.queue
	}
	c := class{novelty: 1}
	if n.run != nil {
		c.family = 1
	}
	return &a.queues[c.index()]
}

func (a *adaptive) stored(v *Visit, key sdk.Key) *Visit {
	if !v.computing {
		a.host.start(v)
		a.chosen = nil
	}
	// A conversation's next turn may have joined the queue before this one was computed.
	if r, ok := a.history.records[recent.ID(key)]; ok && r.cohort.time > v.time {
		return r.cohort.visit
	}
	return v
}

func (a *adaptive) choose() *run {
	if a.chosen == nil || a.chosen.tail == nil {
		a.chosen = a.leastWorth()
	}
	if a.chosen == nil {
		a.chosen = a.neededLast()
	}
	return a.chosen
}

// leastWorth returns the run that is worth least of those that no request waits for, or nil.
func (a *adaptive) leastWorth() *run {
	var chosen *run
	var least float64
	for class := range a.queues {
		q := &a.queues[class]
		if q.nodes == 0 {
			continue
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
	return chosen
}

// neededLast returns the run whose next use is furthest, given that requests wait for them all.
func (a *adaptive) neededLast() *run {
	var chosen *run
	var furthest int64
	for class := range a.queues {
		for r := a.queues[class].oldest; r != nil; r = r.newer {
			if next := a.host.nextUse(r.visit); chosen == nil || next > furthest {
				chosen = r
				furthest = next
			}
		}
	}
	return chosen
}

// worth leans towards chunks that have come back before, as ARC does. Estimates are
// poor on traffic that is new, and that is the safer way to be wrong.
func (a *adaptive) worth(class int, r *run) float64 {
	const knownLean = 1.5
	worth := a.history.curves.worth(class, ageBucket(a.history.now-r.visit.time))
	if class >= familyClasses {
		return knownLean * worth
	}
	return worth
}

// ends returns a queue's oldest and newest runs that no request waits for, or nils.
func (a *adaptive) ends(q *queue) [2]*run {
	oldest := q.oldest
	for oldest != nil && a.host.waits(oldest.visit) {
		oldest = oldest.newer
	}
	if oldest == nil {
		return [2]*run{}
	}
	newest := q.newest
	for a.host.waits(newest.visit) {
		newest = newest.older
	}
	return [2]*run{oldest, newest}
}

func (*adaptive) evicted(*node, int) {}
