package disk

import (
	"container/heap"
	"sync"

	"github.com/kvhost/kvhost/plugins/offloading/internal/evict"
	"github.com/kvhost/kvhost/sdk"
)

// index is what this host knows of the files. It only chooses victims: whether a
// chunk is there is always asked of the directory. Its lock is never held over
// I/O, so a slow disk cannot hold up a hint.
type index struct {
	opened int64 // Times here are in Unix nanoseconds.

	mu      sync.Mutex
	entries map[sdk.Key]entry
	bytes   int64
	// A file that nobody has used since the tier was opened is inherited, and
	// goes before any other. The rest are in order.
	inherited inheritance
	order     *evict.Order
}

type entry struct {
	bytes int64
	// stamp is the latest modification time that this host has set or seen. A
	// later one on the file means that another host has used it.
	stamp     int64
	inherited bool
}

func (x *index) begin(chain []sdk.Chunk) *evict.Visit {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.order.Begin(chain)
}

func (x *index) use(v *evict.Visit, chunk sdk.Chunk, bytes, stamp int64) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.set(chunk.Key, entry{bytes: bytes, stamp: max(stamp, x.entries[chunk.Key].stamp)})
	x.order.Use(v, chunk)
}

func (x *index) set(key sdk.Key, e entry) {
	x.bytes += e.bytes - x.entries[key].bytes
	x.entries[key] = e
}

// A found file is one that this host came upon rather than used.
type found struct {
	key          sdk.Key
	bytes, stamp int64
}

// adopt adds the files that are news.
func (x *index) adopt(files ...found) {
	x.mu.Lock()
	defer x.mu.Unlock()
	v := x.order.Bygone()
	for _, file := range files {
		if _, known := x.entries[file.key]; known {
			continue
		}
		e := entry{bytes: file.bytes, stamp: file.stamp, inherited: file.stamp < x.opened}
		if x.set(file.key, e); e.inherited {
			heap.Push(&x.inherited, file)
		} else {
			x.order.Use(v, sdk.Chunk{Key: file.key})
		}
	}
}

// evict forgets the file that is worth least, and returns it.
func (x *index) evict() (key sdk.Key, stamp int64, ok bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for !ok && len(x.inherited) > 0 {
		key = heap.Pop(&x.inherited).(found).key
		ok = x.entries[key].inherited
	}
	if !ok {
		x.inherited = nil
		key, ok = x.order.Evict()
	}
	return key, x.drop(key).stamp, ok
}

// shrink forgets files, and leaves them on disk, until it lists at most limit bytes.
func (x *index) shrink(limit int64) {
	for _, bytes := x.size(); bytes > limit; _, bytes = x.size() {
		if _, _, ok := x.evict(); !ok {
			return
		}
	}
}

func (x *index) forget(key sdk.Key) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.drop(key)
}

func (x *index) drop(key sdk.Key) entry {
	e := x.entries[key]
	x.bytes -= e.bytes
	delete(x.entries, key)
	x.order.Remove(key)
	return e
}

func (x *index) reset() {
	x.mu.Lock()
	defer x.mu.Unlock()
	for key := range x.entries {
		x.drop(key)
	}
	x.inherited = nil
}

func (x *index) size() (chunks int, bytes int64) {
	x.mu.Lock()
	defer x.mu.Unlock()
	return len(x.entries), x.bytes
}

// inheritance is a heap with the oldest file on top.
type inheritance []found

func (h inheritance) Len() int           { return len(h) }
func (h inheritance) Less(i, j int) bool { return h[i].stamp < h[j].stamp }
func (h inheritance) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *inheritance) Push(file any)     { *h = append(*h, file.(found)) }

func (h *inheritance) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
