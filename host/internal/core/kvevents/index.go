// Package kvevents works out what to tell routers: vLLM's BlockStored, BlockRemoved and
// AllBlocksCleared, for the block pools and for the connector's tiers.
//
// A router hashes tokens itself, so each event needs them; but a pool evicts by hash, and
// a connector knows only keys. And a router drops a block whose parent it does not know,
// while here loads arrive from the far end and any tier may lose a head before its tail.
//
// So an [Index] keeps the prefix tree of all that is held, with its tokens. Changes only
// mark blocks. [Index.Take] then compares what is held with what has been announced,
// under one rule: a block is announced in a medium while that medium holds it and its
// parent is announced in the same medium or a faster one. A block that loses its parent
// is taken back, and announced again when the parent returns.
//
// The tree is that of the first full-attention group, since routers follow no other kind.
package kvevents

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/sdk"
)

// Medium is where a block is held. The faster ones come first.
type Medium uint8

// The media. GPU stands for the block pools, whatever memory they are in.
const (
	GPU Medium = iota
	CPU
	Storage
	media
)

// String returns vLLM's name.
func (m Medium) String() string { return [...]string{"GPU", "CPU", "STORAGE"}[m] }

// Index follows a kvcache.Manager, as its Observer, and a connector's notices.
type Index struct {
	layout *kv.Layout
	group  int
	// mostBlocks bounds the tree. Past it, chunks that have left the pool are forgotten.
	mostBlocks int

	// root is the parent of every first block, and is in no event.
	root   block
	blocks map[kv.BlockHash]*block
	// changed blocks may be announced otherwise than they are held.
	changed []*block
	cleared bool

	tiers tiers
}

// block is a node of the tree. It stays while it has a holder, a chunk or a child.
type block struct {
	hash   kv.BlockHash
	tokens []kv.Token
	// salt is set in a sequence's first block only.
	salt string
	// Siblings form a list, from their parent's firstChild.
	parent, firstChild, previous, next *block
	// chunk, if set, ends with this block.
	chunk *chunk
	depth int32
	// holders counts the pool, or each source of each chunk that the block is a part of.
	holders   [media]int32
	announced [media]bool
	isChanged bool
}

// New returns an empty index that follows up to tierBlocks more than the pool holds.
func New(layout *kv.Layout, tierBlocks sdk.Blocks) (*Index, error) {
	group := slices.IndexFunc(layout.Groups, func(g kv.Group) bool { return g.Kind == sdk.Full })
	if group < 0 {
		return nil, errors.New("the model has no full-attention layer, and routers follow no other kind")
	}
	x := &Index{
		layout:     layout,
		group:      group,
		mostBlocks: int(layout.Groups[group].PoolBlocks + tierBlocks),
		blocks:     map[kv.BlockHash]*block{},
		tiers:      tiers{chunks: map[sdk.Key]*chunk{}, sources: map[string]map[*chunk]bool{}},
	}
	x.root.announced[GPU] = true
	return x, nil
}

// Group returns the cache group that events are about.
func (x *Index) Group() int { return x.group }

// BlockTokens returns the block size of every event.
func (x *Index) BlockTokens() sdk.Tokens { return x.layout.Groups[x.group].TokensPerBlock }

// Cached records that the pool has a sequence's i-th block.
func (x *Index) Cached(sequence *kv.Sequence, i sdk.Blocks) {
	b := x.grow(sequence, i)
	b.holders[GPU] = 1
	x.mark(b)
	end := x.layout.Groups[x.group].End(i)
	if b.chunk == nil && end%x.layout.ChunkTokens == 0 {
		x.attach(sequence.Key(x.group, end), b)
	}
	x.tiers.file(b.chunk)
}

// Evicted records that the pool has given a cached block to something else.
func (x *Index) Evicted(hash kv.BlockHash) { x.uncache(x.blocks[hash]) }

func (x *Index) uncache(b *block) {
	b.holders[GPU] = 0
	x.mark(b)
	x.tiers.file(b.chunk)
}

// Reset records that the pool's prefix cache is empty. Routers take AllBlocksCleared to
// mean every medium, so what the tiers hold is announced again.
func (x *Index) Reset() {
	x.cleared = true
	for _, b := range slices.Backward(x.root.descendants()) { // Tails first, as the pool would evict.
		b.announced = [media]bool{}
		x.uncache(b)
	}
}

// Forget follows a Reset. It drops the chunks of a salt or, if that is empty, all chunks,
// so that their tokens are not announced again. A purge cannot leave this to the connector's
// notices, which say nothing of a chunk that another host has removed first.
func (x *Index) Forget(salt string) {
	salt = boundedSalt(salt)
	for first := range x.root.children() {
		if salt != "" && first.salt != salt {
			continue
		}
		for _, b := range append(first.descendants(), first) {
			if b.chunk != nil {
				x.forget(b.chunk)
			}
		}
	}
}

// grow returns a sequence's i-th block, after adding whatever the tree lacks up to it.
func (x *Index) grow(sequence *kv.Sequence, i sdk.Blocks) *block {
	parent, first := &x.root, i+1
	for ; first > 0; first-- {
		if known := x.blocks[sequence.BlockHash(x.group, first-1)]; known != nil {
			parent = known
			break
		}
	}
	g := &x.layout.Groups[x.group]
	for n := first; n <= i; n++ {
		b := &block{
			hash:   sequence.BlockHash(x.group, n),
			tokens: slices.Clone(sequence.Tokens[g.End(n-1):g.End(n)]),
			depth:  int32(n),
		}
		if n == 0 {
			b.salt = boundedSalt(sequence.Scope.Salt)
		}
		parent.adopt(b)
		x.blocks[b.hash] = b
		parent = b
	}
	return parent
}

// boundedSalt puts a digest in the place of a salt that is too long to keep for each sequence.
func boundedSalt(salt string) string {
	const mostBytes = 256
	if len(salt) <= mostBytes {
		return salt
	}
	return fmt.Sprintf("%x", sha256.Sum256([]byte(salt)))
}

func (x *Index) mark(b *block) {
	if !b.isChanged {
		b.isChanged = true
		x.changed = append(x.changed, b)
	}
}

func (b *block) adopt(child *block) {
	child.parent = b
	child.next = b.firstChild
	if child.next != nil {
		child.next.previous = child
	}
	b.firstChild = child
}

func (b *block) leaveParent() {
	if b.previous == nil {
		b.parent.firstChild = b.next
	} else {
		b.previous.next = b.next
	}
	if b.next != nil {
		b.next.previous = b.previous
	}
	b.parent = nil
}

// descendants has parents before their children.
func (b *block) descendants() []*block {
	all := slices.Collect(b.children())
	for i := 0; i < len(all); i++ {
		all = slices.AppendSeq(all, all[i].children())
	}
	return all
}

func (b *block) children() iter.Seq[*block] {
	return func(yield func(*block) bool) {
		for child := b.firstChild; child != nil && yield(child); {
			child = child.next
		}
	}
}
