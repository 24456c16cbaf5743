package kvevents

import (
	"cmp"
	"hash/maphash"
	"slices"

	"github.com/kvhost/kvhost/host/internal/core/kv"
)

// Kind is vLLM's name for a type of event.
type Kind string

// The kinds.
const (
	BlockStored      Kind = "BlockStored"
	BlockRemoved     Kind = "BlockRemoved"
	AllBlocksCleared Kind = "AllBlocksCleared"
)

// Event is a change in one medium.
type Event struct {
	Kind   Kind
	Medium Medium
	// Hashes name the blocks. In a BlockStored, each is the parent of the next.
	Hashes []uint64
	// The rest is for a BlockStored. Parent is nil at the start of a sequence, and only
	// there may Salt be set.
	Parent *uint64
	Tokens []kv.Token
	Salt   string
}

// eventBlocks bounds one event, so that messages can be split between events.
const eventBlocks = 1024

// changes is what one Take has found, by medium.
type changes struct {
	// pruned has children before their parents; withdrawn and stored have them after.
	pruned, withdrawn, stored [media][]*block
}

// Take returns the events that bring a router up to date. Removals come first, children
// before their parents; then stores, by medium, and parents before their children.
func (x *Index) Take() []Event {
	var found changes
	x.shrink(&found)
	slices.SortStableFunc(x.changed, func(a, b *block) int { return cmp.Compare(a.depth, b.depth) })
	for _, b := range x.changed {
		b.isChanged = false
		if b.parent != nil {
			found.announce(b)
		}
	}
	x.changed = nil

	var events []Event
	if x.cleared {
		events = append(events, Event{Kind: AllBlocksCleared})
		x.cleared = false
	}
	for medium := range media {
		slices.Reverse(found.withdrawn[medium])
		events = appendRemoved(events, medium, append(found.pruned[medium], found.withdrawn[medium]...))
	}
	for medium := range media {
		events = x.appendStored(events, medium, found.stored[medium])
	}
	return events
}

// shrink prunes what nothing needs, and then forgets chunks until the tree is within its bounds.
func (x *Index) shrink(found *changes) {
	for _, b := range x.changed {
		x.prune(b, found)
	}
	t := &x.tiers
	for t.unheld.Len() > mostUnheld {
		x.prune(x.forgetFirst(&t.unheld), found)
	}
	for len(x.blocks) > x.mostBlocks && t.held.Len()+t.unheld.Len() > 0 {
		longer := &t.held
		if t.unheld.Len() > t.held.Len() {
			longer = &t.unheld
		}
		x.prune(x.forgetFirst(longer), found)
	}
}

// prune takes a block out of the tree if nothing needs it, and then tries its parent.
func (x *Index) prune(b *block, found *changes) {
	for b.parent != nil && b.firstChild == nil && b.chunk == nil && b.holders == [media]int32{} {
		for medium, announced := range b.announced {
			if announced {
				found.pruned[medium] = append(found.pruned[medium], b)
			}
		}
		parent := b.parent
		b.leaveParent()
		delete(x.blocks, b.hash)
		b = parent
	}
}

// announce applies the package's rule to a block whose parent is up to date, and to its
// descendants as far as that changes anything.
func (found *changes) announce(top *block) {
	for stack := []*block{top}; len(stack) > 0; {
		b := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		before := b.announced
		reachable := false
		for medium := range media {
			reachable = reachable || b.parent.announced[medium]
			b.announced[medium] = reachable && b.holders[medium] > 0
			switch {
			case b.announced[medium] && !before[medium]:
				found.stored[medium] = append(found.stored[medium], b)
			case before[medium] && !b.announced[medium]:
				found.withdrawn[medium] = append(found.withdrawn[medium], b)
			}
		}
		if b.announced != before {
			stack = slices.AppendSeq(stack, b.children())
		}
	}
}

func appendRemoved(events []Event, medium Medium, blocks []*block) []Event {
	for part := range slices.Chunk(blocks, eventBlocks) {
		event := Event{Kind: BlockRemoved, Medium: medium}
		for _, b := range part {
			event.Hashes = append(event.Hashes, b.publicHash())
		}
		events = append(events, event)
	}
	return events
}

// appendStored gives one event to each run of blocks that descend from one another.
func (x *Index) appendStored(events []Event, medium Medium, blocks []*block) []Event {
	for len(blocks) > 0 {
		n := 1
		for n < min(len(blocks), eventBlocks) && blocks[n].parent == blocks[n-1] {
			n++
		}
		event := Event{Kind: BlockStored, Medium: medium, Salt: blocks[0].salt, Tokens: make([]kv.Token, 0, n*int(x.BlockTokens()))}
		if parent := blocks[0].parent; parent != &x.root {
			event.Parent = new(parent.publicHash())
		}
		for _, b := range blocks[:n] {
			event.Hashes = append(event.Hashes, b.publicHash())
			event.Tokens = append(event.Tokens, b.tokens...)
		}
		events = append(events, event)
		blocks = blocks[n:]
	}
	return events
}

var publicHashSeed = maphash.MakeSeed()

// publicHash shows no bit of the block's own hash, whose secrecy is what keeps a client
// from aiming for a collision in the prefix cache.
func (b *block) publicHash() uint64 { return maphash.Comparable(publicHashSeed, b.hash) }
