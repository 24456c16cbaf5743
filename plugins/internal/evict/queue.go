package evict

import (
	"slices"

	"github.com/kvhost/kvhost/sdk"
)

// A queue is a list of runs, in the order in which their requests began.
type queue struct {
	oldest, newest *run
	nodes          int
}

// A run holds the nodes of one queue that one request was the last to use, in
// the order of their positions. It is never empty.
type run struct {
	queue        *queue
	visit        *Visit
	older, newer *run
	tail         *node
}

// A node is one chunk that is held.
type node struct {
	key           sdk.Key
	position      sdk.Chunks
	run           *run
	before, after *node
	twin          *twin // nil unless tenants are tracked
}

// maxWalk bounds the search for a node's place in its run. Only stores that
// overtake each other, and the several groups of a hybrid model, need to search.
const maxWalk = 1024

func (q *queue) push(v *Visit, n *node) {
	r := q.runOf(v)
	n.run, n.before, n.after = r, r.tail, nil
	for range maxWalk {
		if n.before == nil || n.before.position <= n.position {
			break
		}
		n.before, n.after = n.before.before, n.before
	}
	if n.before != nil {
		n.before.after = n
	}
	if n.after != nil {
		n.after.before = n
	} else {
		r.tail = n
	}
	q.nodes++
}

// runOf finds or makes v's run. A new one passes only the requests that began
// while v was running.
func (q *queue) runOf(v *Visit) *run {
	for _, r := range v.runs {
		if r.queue == q {
			return r
		}
	}
	r := &run{queue: q, visit: v, older: q.newest}
	for r.older != nil && r.older.visit.time > v.time {
		r.older, r.newer = r.older.older, r.older
	}
	fromOlder, fromNewer := r.links()
	*fromOlder, *fromNewer = r, r
	v.runs = append(v.runs, r)
	return r
}

// links returns the two pointers that lead to r.
func (r *run) links() (fromOlder, fromNewer **run) {
	fromOlder, fromNewer = &r.queue.oldest, &r.queue.newest
	if r.older != nil {
		fromOlder = &r.older.newer
	}
	if r.newer != nil {
		fromNewer = &r.newer.older
	}
	return fromOlder, fromNewer
}

func (n *node) unlink() {
	r := n.run
	if n.before != nil {
		n.before.after = n.after
	}
	if n.after != nil {
		n.after.before = n.before
	} else {
		r.tail = n.before
	}
	r.queue.nodes--
	if r.tail == nil {
		fromOlder, fromNewer := r.links()
		*fromOlder, *fromNewer = r.newer, r.older
		i := slices.Index(r.visit.runs, r)
		r.visit.runs = slices.Delete(r.visit.runs, i, i+1)
	}
}

// deepest returns the last of the nodes that v was the last to use.
func (v *Visit) deepest() *node {
	deepest := v.runs[0].tail
	for _, r := range v.runs[1:] {
		if r.tail.position >= deepest.position {
			deepest = r.tail
		}
	}
	return deepest
}
