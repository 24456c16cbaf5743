package evict

import (
	"math"
	"math/bits"

	"github.com/kvhost/kvhost/plugins/offloading/internal/recent"
	"github.com/kvhost/kvhost/sdk"
)

// adaptive evicts the chunk that promises the fewest hits for the time that it
// would stay. It sorts chunks into classes, and learns from the traffic how soon
// the chunks of each class come back.
type adaptive struct {
	history history
	queues  [classes]queue
	// chosen stands until it is empty or the next request begins.
	chosen *run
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
	a.history.advance(v.time, held)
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

func (a *adaptive) choose() *run {
	if a.chosen != nil && a.chosen.tail != nil {
		return a.chosen
	}
	a.chosen = nil
	var least float64
	for class := range a.queues {
		q := &a.queues[class]
		if q.nodes == 0 {
			continue
		}
		// Worth mostly falls with age, but rises while a class is not yet due.
		for _, r := range [...]*run{q.oldest, q.newest} {
			worth := a.history.curves.worth[class][ageBucket(a.history.now-r.visit.time)]
			if a.chosen == nil || worth < least || worth == least && r.visit.time < a.chosen.visit.time {
				a.chosen, least = r, worth
			}
		}
	}
	return a.chosen
}

func (*adaptive) evicted(*node, int) {}
