package evict

import (
	"container/list"

	"github.com/kvhost/kvhost/plugins/internal/recent"
	"github.com/kvhost/kvhost/sdk"
)

// arc is Megiddo and Modha's adaptive replacement cache. It splits the cache
// between chunks used by one request and by several, and moves the split toward
// the side whose evicted chunks come back.
//
// Each side remembers a whole cache's worth of evicted keys. The paper's share one,
// which leaves the first side so few that it misses a conversation's next turn.
type arc struct {
	once, often             queue
	onceGhosts, oftenGhosts ghosts
	target                  float64 // for once.nodes
	capacity                int     // in chunks, as of the last eviction
}

func newARC() *arc {
	a := &arc{}
	a.onceGhosts.byID, a.oftenGhosts.byID = map[uint64]*list.Element{}, map[uint64]*list.Element{}
	return a
}

func (*arc) begin(*Visit, []sdk.Chunk, int) {}

func (*arc) stored(v *Visit, _ sdk.Key) *Visit { return v }

func (a *arc) place(_ *Visit, n *node) *queue {
	id := recent.ID(n.key)
	once, often := float64(a.onceGhosts.order.Len()), float64(a.oftenGhosts.order.Len())
	switch {
	case n.run != nil:
	case a.onceGhosts.remove(id):
		a.target = min(a.target+max(often/once, 1), float64(a.capacity))
	case a.oftenGhosts.remove(id):
		a.target = max(a.target-max(once/often, 1), 0)
	default:
		return &a.once
	}
	return &a.often
}

func (a *arc) choose() *run {
	if a.often.nodes == 0 || float64(a.once.nodes) > a.target {
		return a.once.oldest
	}
	return a.often.oldest
}

func (a *arc) evicted(n *node, held int) {
	a.capacity = held - 1
	if n.run.queue == &a.once {
		a.onceGhosts.add(recent.ID(n.key))
	} else {
		a.oftenGhosts.add(recent.ID(n.key))
	}
	a.onceGhosts.truncate(a.capacity)
	a.oftenGhosts.truncate(a.capacity)
}

// ghosts remembers evicted keys, oldest first.
type ghosts struct {
	order list.List
	byID  map[uint64]*list.Element
}

func (g *ghosts) add(id uint64) {
	g.remove(id)
	g.byID[id] = g.order.PushBack(id)
}

func (g *ghosts) remove(id uint64) bool {
	element, ok := g.byID[id]
	if ok {
		g.order.Remove(element)
		delete(g.byID, id)
	}
	return ok
}

func (g *ghosts) truncate(length int) {
	for g.order.Len() > length {
		g.remove(g.order.Front().Value.(uint64))
	}
}
