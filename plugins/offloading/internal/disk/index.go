package disk

import (
	"cmp"
	"container/heap"
	"sync"
	"time"

	"github.com/kvhost/kvhost/plugins/internal/evict"
	"github.com/kvhost/kvhost/plugins/internal/recent"
	"github.com/kvhost/kvhost/plugins/internal/tenants"
	"github.com/kvhost/kvhost/sdk"
)

// index is what this host knows of the files. It only chooses victims: whether a
// chunk is there is always asked of the directory. Its lock is never held over
// I/O, so a slow disk cannot hold up a hint.
type index struct {
	opened int64 // Times here are in Unix nanoseconds.
	shares tenants.Shares

	mu      sync.Mutex
	entries [shards]map[sdk.Key]entry
	count   int
	// version rises with each use of a file.
	version uint64
	// unreadable lists the files whose latest read failed.
	unreadable recent.Map[bool]
	usage      tenants.Usage
	// A file that nobody has used since the tier was opened is inherited, and
	// goes before any other. The rest are in order.
	inherited inheritance
	order     *evict.Order
	// inheritedBy lists the inherited files again, by tenant, if shares are enforced.
	inheritedBy map[sdk.Tenant]*inheritance
}

func newIndex(policy string, shares tenants.Shares) *index {
	x := &index{
		opened: time.Now().UnixNano(), shares: shares,
		order: evict.New(policy), inheritedBy: map[sdk.Tenant]*inheritance{},
	}
	x.unreadable.Capacity = 64 << 10
	for shard := range x.entries {
		x.entries[shard] = map[sdk.Key]entry{}
	}
	if shares.Enforced {
		x.order.TrackTenants()
	}
	return x
}

type entry struct {
	bytes int64
	// stamp is the latest modification time that this host has set or seen. A
	// later one on the file means that another host has used it.
	stamp     int64
	inherited bool
	// tenant is zero too if nothing has told this host yet.
	tenant sdk.Tenant
	// version is the index's at this host's latest use of the file.
	version uint64
}

func (x *index) shard(key sdk.Key) map[sdk.Key]entry { return x.entries[shardOf(key)] }

func (x *index) get(key sdk.Key) (e entry, known bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	e, known = x.shard(key)[key]
	return e, known
}

func (x *index) currentVersion() uint64 {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.version
}

func (x *index) isUnreadable(key sdk.Key) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	unreadable, _ := x.unreadable.Get(recent.ID(key))
	return unreadable
}

func (x *index) setUnreadable(key sdk.Key, unreadable bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if was, _ := x.unreadable.Get(recent.ID(key)); was != unreadable {
		x.unreadable.Put(recent.ID(key), unreadable)
	}
}

func (x *index) begin(chain []sdk.Chunk) *evict.Visit {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.order.Begin(chain)
}

func (x *index) use(v *evict.Visit, chunk sdk.Chunk, bytes, stamp int64) {
	x.mu.Lock()
	defer x.mu.Unlock()
	known := x.shard(chunk.Key)[chunk.Key]
	chunk.Tenant = cmp.Or(chunk.Tenant, known.tenant)
	x.version++
	x.set(chunk.Key, entry{bytes: bytes, stamp: max(stamp, known.stamp), tenant: chunk.Tenant, version: x.version})
	x.order.Use(v, chunk)
}

func (x *index) set(key sdk.Key, e entry) {
	old, known := x.shard(key)[key]
	if !known {
		x.count++
	}
	if old.bytes != e.bytes || old.tenant != e.tenant {
		x.usage.Add(old.tenant, -old.bytes)
		x.usage.Add(e.tenant, e.bytes)
	}
	x.shard(key)[key] = e
}

// label says whose a file is.
func (x *index) label(key sdk.Key, tenant sdk.Tenant) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.relabel(key, tenant)
}

func (x *index) relabel(key sdk.Key, tenant sdk.Tenant) {
	e, known := x.shard(key)[key]
	if !known || tenant.IsZero() || tenant == e.tenant {
		return
	}
	e.tenant = tenant
	x.set(key, e)
	if e.inherited {
		x.inherit(found{key: key, tenant: tenant, stamp: e.stamp})
	} else {
		x.order.Label(key, tenant)
	}
}

// A found file is one that this host came upon rather than used.
type found struct {
	key          sdk.Key
	tenant       sdk.Tenant
	bytes, stamp int64
}

// adopt adds the files that are news.
func (x *index) adopt(files ...found) {
	x.mu.Lock()
	defer x.mu.Unlock()
	v := x.order.Bygone()
	for _, file := range files {
		if _, known := x.shard(file.key)[file.key]; known {
			x.relabel(file.key, file.tenant)
			continue
		}
		e := entry{bytes: file.bytes, stamp: file.stamp, inherited: file.stamp < x.opened, tenant: file.tenant}
		x.set(file.key, e)
		if e.inherited {
			x.inherit(file)
		} else {
			x.order.Use(v, sdk.Chunk{Key: file.key, Tenant: file.tenant})
		}
	}
}

func (x *index) inherit(file found) {
	heap.Push(&x.inherited, file)
	if !x.shares.Enforced {
		return
	}
	if x.inheritedBy[file.tenant] == nil {
		x.inheritedBy[file.tenant] = &inheritance{}
	}
	heap.Push(x.inheritedBy[file.tenant], file)
}

// evict forgets the file that is worth least, and returns it.
func (x *index) evict() (key sdk.Key, e entry, ok bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if tenant, over := x.usage.Over(x.shares); over {
		key, ok = x.victimOf(tenant)
	} else {
		key, ok = x.victim()
	}
	return key, x.drop(key), ok
}

func (x *index) victim() (sdk.Key, bool) {
	if key, ok := x.oldestOf(&x.inherited); ok {
		return key, true
	}
	x.inherited = nil
	clear(x.inheritedBy)
	return x.order.Evict()
}

func (x *index) victimOf(tenant sdk.Tenant) (sdk.Key, bool) {
	if key, ok := x.oldestOf(x.inheritedBy[tenant]); ok {
		return key, true
	}
	delete(x.inheritedBy, tenant)
	return x.order.EvictFrom(tenant)
}

// oldestOf takes files off a heap until one is still as it was listed.
func (x *index) oldestOf(files *inheritance) (sdk.Key, bool) {
	for files != nil && len(*files) > 0 {
		file := heap.Pop(files).(found)
		if e := x.shard(file.key)[file.key]; e.inherited && e.tenant == file.tenant {
			return file.key, true
		}
	}
	return sdk.Key{}, false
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

// keepOnly forgets a shard's files but for those given and those used since version,
// and returns their keys.
func (x *index) keepOnly(shard int, files []found, version uint64) (gone []sdk.Key) {
	there := make(map[sdk.Key]bool, len(files))
	for _, file := range files {
		there[file.key] = true
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	for key, e := range x.entries[shard] {
		if !there[key] && e.version <= version {
			x.drop(key)
			gone = append(gone, key)
		}
	}
	return gone
}

func (x *index) drop(key sdk.Key) entry {
	e, known := x.shard(key)[key]
	if known {
		x.count--
	}
	x.usage.Add(e.tenant, -e.bytes)
	delete(x.shard(key), key)
	x.order.Remove(key)
	return e
}

func (x *index) reset() {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, shard := range &x.entries {
		for key := range shard {
			x.drop(key)
		}
	}
	x.inherited = nil
	clear(x.inheritedBy)
}

func (x *index) size() (chunks int, bytes int64) {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.count, x.usage.Total()
}

// oldest returns how long ago the stalest file was used. Of many files it takes a sample.
func (x *index) oldest() time.Duration {
	const samplePerShard = 64
	x.mu.Lock()
	defer x.mu.Unlock()
	now := time.Now().UnixNano()
	oldest := now
	for _, shard := range &x.entries {
		sampled := 0
		for _, e := range shard {
			oldest = min(oldest, e.stamp)
			if sampled++; sampled == samplePerShard {
				break
			}
		}
	}
	return time.Duration(now - oldest)
}

func (x *index) tenantStats() []sdk.Stat {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.usage.Stats(Source)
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
