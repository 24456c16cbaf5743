package kvevents

import (
	"container/list"
	"path"

	"github.com/kvhost/kvhost/sdk"
)

const (
	// mostSources bounds what a connector can make the index keep for each chunk.
	mostSources = 64
	// mostUnheld is more chunks than leave the pool while a store is on its way.
	mostUnheld = 1024
	// mostUnseen is more chunks than can wait between their lookup and their load.
	mostUnseen = 1 << 16
)

// tiers is the table from a connector's keys to blocks.
type tiers struct {
	chunks map[sdk.Key]*chunk
	// sources has the chunks of each source that holds any.
	sources map[string]map[*chunk]bool

	// A chunk that is not in the pool is in one of these queues, which are forgotten from
	// the front. A held one is in some source. An unheld one is in none, but its store
	// may yet end. Of an unseen one only the key is known: a lookup has found it, but no
	// request has brought its tokens yet, or it is a tail's or another group's.
	held, unheld, unseen list.List
}

type chunk struct {
	key sdk.Key
	// last is nil while the chunk is unseen.
	last *block
	// holders counts its sources.
	holders [media]int32
	queue   *list.List
	place   *list.Element
}

func mediumOf(source string) Medium {
	if path.Base(source) == "memory" {
		return CPU
	}
	return Storage
}

// Notice records what the connector says of its sources.
func (x *Index) Notice(notice sdk.Notice) {
	t := &x.tiers
	switch notice.Kind {
	case sdk.Held:
		for _, key := range notice.Keys {
			x.hold(notice.Source, key)
		}
	case sdk.Dropped:
		for _, key := range notice.Keys {
			x.drop(notice.Source, t.chunks[key])
		}
	case sdk.Cleared:
		for source, chunks := range t.sources {
			if !notice.Covers(source) {
				continue
			}
			for c := range chunks {
				x.drop(source, c)
			}
		}
	}
	for t.unseen.Len() > mostUnseen {
		x.forgetFirst(&t.unseen)
	}
}

func (x *Index) hold(source string, key sdk.Key) {
	t := &x.tiers
	if t.sources[source] == nil {
		if len(t.sources) == mostSources {
			return
		}
		t.sources[source] = map[*chunk]bool{}
	}
	if c := t.chunk(key); !t.sources[source][c] {
		t.sources[source][c] = true
		x.count(c, mediumOf(source), 1)
	}
}

func (x *Index) drop(source string, c *chunk) {
	t := &x.tiers
	if !t.sources[source][c] {
		return
	}
	delete(t.sources[source], c)
	if len(t.sources[source]) == 0 {
		delete(t.sources, source)
	}
	x.count(c, mediumOf(source), -1)
}

// count changes the holders of a chunk, and so of its blocks.
func (x *Index) count(c *chunk, medium Medium, change int32) {
	c.holders[medium] += change
	x.tiers.file(c)
	if c.last != nil {
		x.countBlocks(c, medium, change)
	}
}

func (x *Index) countBlocks(c *chunk, medium Medium, change int32) {
	b := c.last
	for range x.layout.ChunkTokens / x.BlockTokens() {
		b.holders[medium] += change
		x.mark(b)
		b = b.parent
	}
}

// attach records the block that the chunk of a key ends with.
func (x *Index) attach(key sdk.Key, last *block) {
	c := x.tiers.chunk(key)
	c.last = last
	last.chunk = c
	for medium, holders := range c.holders {
		if holders > 0 {
			x.countBlocks(c, Medium(medium), holders)
		}
	}
}

// forgetFirst takes a queue's oldest chunk out of the table, and returns its last block.
func (x *Index) forgetFirst(queue *list.List) *block {
	c := queue.Front().Value.(*chunk)
	x.forget(c)
	return c.last
}

// forget takes a chunk that is not in the pool out of the table.
func (x *Index) forget(c *chunk) {
	t := &x.tiers
	for source := range t.sources {
		x.drop(source, c)
	}
	c.queue.Remove(c.place)
	delete(t.chunks, c.key)
	if c.last != nil {
		c.last.chunk = nil
	}
}

// chunk returns the entry for a key, which may be new.
func (t *tiers) chunk(key sdk.Key) *chunk {
	if t.chunks[key] == nil {
		t.chunks[key] = &chunk{key: key}
	}
	return t.chunks[key]
}

// file moves a chunk, if there is one, to the queue that it now belongs in.
func (t *tiers) file(c *chunk) {
	var queue *list.List
	switch {
	case c == nil:
		return
	case c.last == nil:
		queue = &t.unseen
	case c.last.holders[GPU] > 0:
	case c.holders == [media]int32{}:
		queue = &t.unheld
	default:
		queue = &t.held
	}
	if queue == c.queue {
		return
	}
	if c.queue != nil {
		c.queue.Remove(c.place)
	}
	c.queue = queue
	if queue != nil {
		c.place = queue.PushBack(c)
	}
}
