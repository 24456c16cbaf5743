package evict

// hostQueue guesses which requests still wait in the host's queue. A connector sees
// a request arrive and sees it store, but is never told that it was aborted or had
// nothing to store. So a request also stops waiting once it has been overtaken by far
// more than others are. Only a store evicts, so nothing is held for good.
type hostQueue struct {
	// reached is the time of the latest request that has stored.
	reached int64
	// lateness is the most places by which a request was overtaken lately. It stays
	// near 0 under a host that serves in the order of arrival.
	lateness float64
}

const (
	// A request may be overtaken by this many places, and twice the lateness.
	leastOvertakes = 2
	// latenessKept is the share of the lateness that outlasts each request.
	latenessKept = 0.98
)

// start is told of a request's first store, which follows its loads.
func (q *hostQueue) start(v *Visit) {
	v.computing = true
	q.lateness = max(q.lateness*latenessKept, float64(q.reached-v.time))
	q.reached = max(q.reached, v.time)
}

func (q *hostQueue) waits(v *Visit) bool {
	return !v.computing && float64(q.reached-v.time) < leastOvertakes+2*q.lateness
}

// nextUse returns the place in the queue at which a waiting request's chunks are
// first needed. That is an earlier turn's, if several of its conversation wait.
func (q *hostQueue) nextUse(v *Visit) int64 {
	for v.previous != nil && q.waits(v.previous) {
		v = v.previous
	}
	return v.time
}
