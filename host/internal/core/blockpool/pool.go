// Package blockpool owns the state of one group's blocks: who holds them, which are
// cached under which fingerprint, and which is reused next.
package blockpool

import (
	"math/bits"
	"slices"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/sdk"
)

// Pool hands out blocks. A block that nobody holds is free; if it was published
// it can still be found until it is allocated again, least recently used first.
type Pool struct {
	blocks []block
	queue  queue
	// buckets is the prefix index. Chaining through the blocks themselves costs a
	// fraction of a map, and the index changes for every block computed.
	buckets   []kv.Block
	free      sdk.Blocks
	discarded []kv.Block
	// leads is room for Prefetch.
	leads []kv.Block
}

type block struct {
	fingerprint  kv.BlockHash
	holders      int32
	place        uint32 // in the queue, while it is free
	nextInBucket kv.Block
	published    bool
}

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

// Held returns how many blocks somebody holds.
func (p *Pool) Held() sdk.Blocks { return sdk.Blocks(len(p.blocks)-1) - p.free }

// Holders returns how many times a block is held.
func (p *Pool) Holders(b kv.Block) int { return int(p.blocks[b].holders) }

// Private reports whether a block's one holder is the only one who can ever see it.
func (p *Pool) Private(b kv.Block) bool { return p.blocks[b].holders == 1 && !p.blocks[b].published }

// Allocate appends n private blocks. The caller has checked that they are free.
func (p *Pool) Allocate(into []kv.Block, n sdk.Blocks) []kv.Block {
	if n > p.free {
		panic("pool: allocating more than is free")
	}
	first := len(into)
	for range n {
		into = append(into, p.popFront())
	}
	taken := into[first:]
	p.prefetchBlocks(taken)
	p.Prefetch(len(taken), func(i int) kv.BlockHash { return p.blocks[taken[i]].fingerprint })
	for _, b := range taken {
		p.blocks[b].holders = 1
		p.unpublish(b)
	}
	p.free -= n
	return into
}

// Hold adds a holder to each block. Like Release, it passes over kv.NoBlock.
func (p *Pool) Hold(blocks ...kv.Block) {
	for _, b := range blocks {
		if b == kv.NoBlock {
			continue
		}
		held := &p.blocks[b]
		if held.holders++; held.holders == 1 {
			*p.queue.at(held.place) = kv.NoBlock
			p.free--
		}
	}
}

// Release drops one holder of each block, last first, so that a prefix's tail is
// reused before its head.
func (p *Pool) Release(blocks ...kv.Block) {
	p.prefetchBlocks(blocks)
	for _, b := range slices.Backward(blocks) {
		if b == kv.NoBlock {
			continue
		}
		released := &p.blocks[b]
		switch released.holders--; {
		case released.holders < 0:
			panic("pool: releasing a free block")
		case released.holders > 0:
		case released.published:
			p.pushBack(b)
			p.free++
		default:
			p.pushFront(b)
			p.free++
			p.discarded = append(p.discarded, b)
		}
	}
}

// TakeDiscarded appends the blocks that were freed unpublished since the last call.
func (p *Pool) TakeDiscarded(into []kv.Block) []kv.Block {
	into, p.discarded = append(into, p.discarded...), p.discarded[:0]
	return into
}

// Publish lets others find a held block, whose bytes must be final. If another
// block already has the fingerprint, that one stays.
func (p *Pool) Publish(b kv.Block, fingerprint kv.BlockHash) {
	if published := &p.blocks[b]; !published.published && p.Find(fingerprint) == kv.NoBlock {
		bucket := p.bucket(fingerprint)
		published.fingerprint, published.published, published.nextInBucket, *bucket = fingerprint, true, *bucket, b
	}
}

// Find returns the block published under a fingerprint, or kv.NoBlock.
func (p *Pool) Find(fingerprint kv.BlockHash) kv.Block {
	b := *p.bucket(fingerprint)
	for b != kv.NoBlock && p.blocks[b].fingerprint != fingerprint {
		b = p.blocks[b].nextInBucket
	}
	return b
}

// Prefetch reads the parts of the index that n blockHashes lead to. No read waits
// for another, so their cache misses overlap, which those of Find and Publish cannot.
func (p *Pool) Prefetch(n int, fingerprint func(i int) kv.BlockHash) {
	leads := slices.Grow(p.leads[:0], n)[:n]
	for i := range leads {
		leads[i] = kv.Block(fingerprint(i).Low & uint64(len(p.buckets)-1))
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
		ignored += p.blocks[b].holders
	}
	return ignored
}

// UnpublishAll empties the prefix index.
func (p *Pool) UnpublishAll() {
	clear(p.buckets)
	for i := range p.blocks {
		p.blocks[i].published = false
	}
}

func (p *Pool) unpublish(b kv.Block) {
	if !p.blocks[b].published {
		return
	}
	link := p.bucket(p.blocks[b].fingerprint)
	for *link != b {
		link = &p.blocks[*link].nextInBucket
	}
	*link, p.blocks[b].published = p.blocks[b].nextInBucket, false
}

func (p *Pool) bucket(fingerprint kv.BlockHash) *kv.Block {
	return &p.buckets[fingerprint.Low&uint64(len(p.buckets)-1)]
}

// Set is the pools of all groups, by group.
type Set []*Pool

// NewSet returns a free pool for each group of a layout.
func NewSet(layout *kv.Layout) (set Set) {
	for _, g := range layout.Groups {
		set = append(set, New(g.PoolBlocks))
	}
	return set
}

// Held returns how many blocks of all pools somebody holds.
func (s Set) Held() (held sdk.Blocks) {
	for _, p := range s {
		held += p.Held()
	}
	return held
}
