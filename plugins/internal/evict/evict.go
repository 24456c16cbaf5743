// Package evict decides which chunk of a cache goes next.
//
// The unit of use is a request, not a key. All the chunks of one request are
// equally recent however late they are stored, and its tail goes before its head,
// because a chunk is of no use without those before it.
//
// Time is counted in requests, which a connector learns of from hints: when a request
// arrives, the host lists its chunks, even those that hit in its own prefix cache. If A
// arrives with chunks A1 to A3, and then B with B1 and B2, lru evicts in the order A3, A2,
// A1, B2, B1, even if A's long prefill made its stores arrive after B's. If the host sends
// no hints, each lookup is taken as one.
//
// adaptive sorts chunks into classes: by whether the key was seen before, how often it or
// its conversation has been used, how long the conversation pauses between turns, and how
// many chunks of its request were new. For each class it measures how often, and after how
// many requests, keys are asked for again. Old measurements fade. It remembers up to eight
// keys for each chunk held (at least 8,192, at most 1,048,576). It cannot see the host's
// queue, and infers it from the order of stores.
//
// Nothing here reads a clock, draws a random number or ranges over a map: the
// same calls always choose the same victims.
package evict

import "github.com/kvhost/kvhost/sdk"

// Order ranks the chunks that one cache holds. The cache keeps the capacity, and
// calls Evict while it is over it. An Order is not safe for concurrent use.
type Order struct {
	policy policy
	nodes  map[sdk.Key]*node
	visits int64
	// tenants has a queue for each, if they are tracked.
	tenants map[sdk.Tenant]*queue
}

// A policy sorts nodes into queues and chooses between the queues.
type policy interface {
	// begin sees a request's chain before any of its chunks is placed, and the
	// number of chunks held.
	begin(v *Visit, chain []sdk.Chunk, held int)
	// stored is told of a chunk that v brings, and returns the visit that counts as its last use.
	stored(v *Visit, key sdk.Key) *Visit
	// place returns the queue for a node that v uses; n.run is nil if it is new.
	place(v *Visit, n *node) *queue
	// choose returns the run that is worth least, given that there is one.
	choose() *run
	// evicted is told of a node that is about to leave, one of held.
	evicted(n *node, held int)
}

// New returns an empty order under the policy "lru", "arc" or "adaptive".
func New(name string) *Order {
	o := &Order{nodes: map[sdk.Key]*node{}}
	switch name {
	case "lru":
		o.policy = &lru{}
	case "arc":
		o.policy = newARC()
	case "adaptive":
		o.policy = newAdaptive()
	default:
		panic("evict: no policy is named " + name)
	}
	return o
}

// Visit is one request's use of one cache.
type Visit struct {
	time int64 // in requests
	runs []*run
	// computing is set by the request's first store, which follows its loads.
	computing bool
	// previous is the last request to have had the deepest of the known chunks: in a
	// conversation, the turn before. It is dropped when history forgets this request.
	previous *Visit
	// pace is the log of the usual pause between the conversation's turns; 0 if unknown.
	pace float64
	twin *Visit
}

// Begin starts a request, which uses the chunks of its chain that are held.
func (o *Order) Begin(chain []sdk.Chunk) *Visit {
	o.visits++
	v := &Visit{time: o.visits}
	o.policy.begin(v, chain, len(o.nodes))
	for _, chunk := range chain {
		if n := o.nodes[chunk.Key]; n != nil {
			o.use(v, n, chunk.Position)
		}
	}
	return v
}

// Bygone returns a visit for chunks of which all that is known is that they were
// used lately. It ranks just behind the latest request.
func (o *Order) Bygone() *Visit { return &Visit{time: max(o.visits-1, 0)} }

// Use records that a chunk is held and that v uses it. It changes nothing if v
// or a later request has used the chunk already.
func (o *Order) Use(v *Visit, chunk sdk.Chunk) {
	n := o.nodes[chunk.Key]
	if n == nil {
		n = &node{key: chunk.Key}
		o.nodes[chunk.Key] = n
		v = o.policy.stored(v, chunk.Key)
	}
	o.use(v, n, chunk.Position)
	o.label(n, chunk.Tenant)
}

func (o *Order) use(v *Visit, n *node, position sdk.Chunks) {
	if n.run != nil && n.run.visit.time >= v.time {
		return
	}
	q := o.policy.place(v, n)
	if n.run != nil {
		n.unlink()
		o.unlinkTwin(n)
	}
	n.position = position
	q.push(v, n)
	o.linkTwin(n)
}

// Evict removes the chunk that is worth least. It reports false if none is held.
func (o *Order) Evict() (sdk.Key, bool) {
	if len(o.nodes) == 0 {
		return sdk.Key{}, false
	}
	return o.evict(o.victim()), true
}

// A request's chunks may sit in several queues; its tail goes first even so.
func (o *Order) victim() *node { return o.policy.choose().visit.deepest() }

func (o *Order) evict(n *node) sdk.Key {
	o.policy.evicted(n, len(o.nodes))
	o.Remove(n.key)
	return n.key
}

// Remove drops a chunk that left for a reason other than eviction.
func (o *Order) Remove(key sdk.Key) {
	if n := o.nodes[key]; n != nil {
		n.unlink()
		o.unlinkTwin(n)
		delete(o.nodes, key)
	}
}

// lru evicts from the request that came longest ago.
type lru struct{ all queue }

func (*lru) begin(*Visit, []sdk.Chunk, int)    {}
func (*lru) stored(v *Visit, _ sdk.Key) *Visit { return v }
func (l *lru) place(*Visit, *node) *queue      { return &l.all }
func (l *lru) choose() *run                    { return l.all.oldest }
func (*lru) evicted(*node, int)                {}
