// Package blockpool owns the state of one group's blocks: who holds them, which are
// cached under which hash, and which is reused next.
package blockpool

import (
	"math/bits"
	"slices"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/sdk"
)

// Pool hands out blocks. A block that nobody holds is free; if it was cached
// it can still be found until it is allocated again, least recently used first.
type Pool struct {
	// Evicted, if set, hears of each cached block that is allocated again.
	Evicted func(kv.BlockHash)

	blocks []block
	queue  queue
	// buckets is the prefix index. Chaining through the blocks themselves costs a
	// fraction of a map, and the index changes for every block computed.
	buckets []kv.Block
	free    sdk.Blocks
	// onlyPinned counts the blocks that transfers hold and no request does.
	onlyPinned sdk.Blocks
	discarded  []kv.Block
	// leads is room for Prefetch.
	leads []kv.Block
}

type block struct {
	hash         kv.BlockHash
	refCount     int32
	place        uint32 // in the queue, while it is free
	nextInBucket kv.Block
	// pins is the part of refCount that belongs to transfers.
	pins   uint16
	cached bool
}

func (b *block) isOnlyPinned() bool { return b.pins > 0 && b.refCount == int32(b.pins) }

// New returns a pool of n free blocks.
func New(n sdk.Blocks) *Pool {
	twice := 2 << bits.Len(uint(max(n, 1)-1))
	p := &Pool{blocks: make([]block, n+1), queue: queue{ring: make([]kv.Block, twice)}, buckets: make([]kv.Block, 2*twice), free: n}
	for b := range kv.Block(n) {
		p.pushBack(b + 1)
	}
	return p
}

// Free returns how many blocks nobody holds.
func (p *Pool) Free() sdk.Blocks { return p.free }

// OnlyPinned returns how many blocks would be free if no transfer held any.
func (p *Pool) OnlyPinned() sdk.Blocks { return p.onlyPinned }

// InUse reports whether a request holds a block.
func (p *Pool) InUse(b kv.Block) bool { return p.blocks[b].refCount > int32(p.blocks[b].pins) }

// Held returns how many blocks somebody holds.
func (p *Pool) Held() sdk.Blocks { return sdk.Blocks(len(p.blocks)-1) - p.free }

// RefCount returns how many times a block is held.
func (p *Pool) RefCount(b kv.Block) int { return int(p.blocks[b].refCount) }

// Private reports whether a block is held once, and nobody else can ever see it.
func (p *Pool) Private(b kv.Block) bool { return p.blocks[b].refCount == 1 && !p.blocks[b].cached }

// Allocate appends n private blocks. The caller has checked that they are free.
func (p *Pool) Allocate(into []kv.Block, n sdk.Blocks) []kv.Block {
	if n > p.free {
		panic("blockpool: allocating more than is free")
	}
	first := len(into)
	for range n {
		into = append(into, p.popFront())
	}
	taken := into[first:]
	p.prefetchBlocks(taken)
	p.Prefetch(len(taken), func(i int) kv.BlockHash { return p.blocks[taken[i]].hash })
	for _, b := range taken {
		p.blocks[b].refCount = 1
		p.evict(b)
	}
	p.free -= n
	return into
}

// Hold adds a request's reference to each block. Like Release, Pin and Unpin, it
// passes over kv.NoBlock.
func (p *Pool) Hold(blocks ...kv.Block) { p.reference(blocks, 0) }

// Release drops a request's reference to each block.
func (p *Pool) Release(blocks ...kv.Block) { p.dereference(blocks, 0) }

// Pin adds a transfer's reference to each block.
func (p *Pool) Pin(blocks ...kv.Block) { p.reference(blocks, 1) }

// Unpin drops a transfer's reference to each block.
func (p *Pool) Unpin(blocks ...kv.Block) { p.dereference(blocks, 1) }

func (p *Pool) reference(blocks []kv.Block, pins uint16) {
	for _, b := range blocks {
		if b == kv.NoBlock {
			continue
		}
		held := &p.blocks[b]
		if held.refCount == 0 {
			*p.queue.at(held.place) = kv.NoBlock
			p.free--
		}
		p.setCounts(held, held.refCount+1, held.pins+pins)
	}
}

// dereference goes last block first, so that a prefix's end is reused before its start.
func (p *Pool) dereference(blocks []kv.Block, pins uint16) {
	p.prefetchBlocks(blocks)
	for _, b := range slices.Backward(blocks) {
		if b == kv.NoBlock {
			continue
		}
		released := &p.blocks[b]
		p.setCounts(released, released.refCount-1, released.pins-pins)
		switch {
		case released.refCount < int32(released.pins):
			panic("blockpool: releasing a block that is not held")
		case released.refCount > 0:
		case released.cached:
			p.pushBack(b)
			p.free++
		default:
			p.pushFront(b)
			p.free++
			p.discarded = append(p.discarded, b)
		}
	}
}

func (p *Pool) setCounts(b *block, refCount int32, pins uint16) {
	if b.isOnlyPinned() {
		p.onlyPinned--
	}
	b.refCount = refCount
	b.pins = pins
	if b.isOnlyPinned() {
		p.onlyPinned++
	}
}

// TakeDiscarded appends the blocks that were freed uncached since the last call.
func (p *Pool) TakeDiscarded(into []kv.Block) []kv.Block {
	into = append(into, p.discarded...)
	p.discarded = p.discarded[:0]
	return into
}

// Cache lets others find a held block, whose bytes must be final. If another
// block already has the hash, that one stays.
func (p *Pool) Cache(b kv.Block, hash kv.BlockHash) {
	entry := &p.blocks[b]
	if entry.cached || p.Find(hash) != kv.NoBlock {
		return
	}
	bucket := p.bucket(hash)
	entry.hash = hash
	entry.cached = true
	entry.nextInBucket = *bucket
	*bucket = b
}

// Uncache undoes Cache. If nobody holds the block, it is the next to be reused.
func (p *Pool) Uncache(b kv.Block) {
	p.Hold(b)
	p.evict(b)
	p.Release(b)
}

// Find returns the block cached under a hash, or kv.NoBlock.
func (p *Pool) Find(hash kv.BlockHash) kv.Block {
	b := *p.bucket(hash)
	for b != kv.NoBlock && p.blocks[b].hash != hash {
		b = p.blocks[b].nextInBucket
	}
	return b
}

// Prefetch reads the parts of the index that n blockHashes lead to. No read waits
// for another, so their cache misses overlap, which those of Find and Cache cannot.
func (p *Pool) Prefetch(n int, hash func(i int) kv.BlockHash) {
	leads := slices.Grow(p.leads[:0], n)[:n]
	for i := range leads {
		leads[i] = kv.Block(hash(i).Low & uint64(len(p.buckets)-1))
	}
	for i, bucket := range leads {
		leads[i] = p.buckets[bucket]
	}
	p.prefetchBlocks(leads)
	p.leads = leads
}

// prefetchBlocks returns a sum and is not inlined, or its reads would be dropped.
//
//nolint:unparam // See above.
//go:noinline
func (p *Pool) prefetchBlocks(blocks []kv.Block) (ignored int32) {
	for _, b := range blocks {
		ignored += p.blocks[b].refCount
	}
	return ignored
}

// ResetPrefixCache empties the prefix index.
func (p *Pool) ResetPrefixCache() {
	clear(p.buckets)
	for i := range p.blocks {
		p.blocks[i].cached = false
	}
}

func (p *Pool) evict(b kv.Block) {
	if !p.blocks[b].cached {
		return
	}
	link := p.bucket(p.blocks[b].hash)
	for *link != b {
		link = &p.blocks[*link].nextInBucket
	}
	*link = p.blocks[b].nextInBucket
	p.blocks[b].cached = false
	if p.Evicted != nil {
		p.Evicted(p.blocks[b].hash)
	}
}

func (p *Pool) bucket(hash kv.BlockHash) *kv.Block {
	return &p.buckets[hash.Low&uint64(len(p.buckets)-1)]
}
