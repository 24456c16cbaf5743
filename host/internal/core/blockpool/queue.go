package blockpool

import "github.com/kvhost/kvhost/host/internal/core/kv"

// The free queue is a ring with holes where blocks were taken out of turn. Unlike
// a linked list it names the next blocks without visiting each, so that a long
// allocation does not wait for one cache miss after another.
type queue struct {
	ring []kv.Block // Its length is a power of two.
	// Places count around the ring, and those in use are [front, back).
	front, back uint32
}

func (q *queue) at(place uint32) *kv.Block { return &q.ring[place&uint32(len(q.ring)-1)] }

func (p *Pool) pushFront(b kv.Block) {
	p.makeRoom()
	p.queue.front--
	p.put(b, p.queue.front)
}

func (p *Pool) pushBack(b kv.Block) {
	p.makeRoom()
	p.put(b, p.queue.back)
	p.queue.back++
}

func (p *Pool) put(b kv.Block, place uint32) {
	*p.queue.at(place) = b
	p.blocks[b].place = place
}

func (p *Pool) popFront() (b kv.Block) {
	for q := &p.queue; b == kv.NoBlock; q.front++ {
		b = *q.at(q.front)
	}
	return b
}

// makeRoom closes the holes of a full ring. They are half of it, so this is rare.
func (p *Pool) makeRoom() {
	q := &p.queue
	if int(q.back-q.front) < len(q.ring) {
		return
	}
	end := q.front
	for place := q.front; place != q.back; place++ {
		if b := *q.at(place); b != kv.NoBlock {
			p.put(b, end)
			end++
		}
	}
	q.back = end
}
