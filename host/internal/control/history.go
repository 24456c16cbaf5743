package control

import (
	"encoding/binary"
	"slices"
	"sync"
	"time"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

const (
	// generationChunks bounds a history to twice as many chunks, in about 26 MiB.
	generationChunks = 200_000
	mostSources      = 256
)

// history remembers what became of the chunks that a host has met, so that a miss can be
// explained. A store only says "not here". But each reply tells us what a later miss would
// mean: eviction after a store, a purge after a purge. When that miss comes, its cause is
// set aside, since the request will store the chunk again before its receipt is written.
//
// It has two generations. When the recent one is full, the older one is forgotten, and
// a chunk that was only there counts as new.
type history struct {
	origin time.Time

	mu            sync.Mutex
	recent, older map[uint64]chunk
	sources       []string
	// ttl is the longest that a store keeps an unused chunk; 0 if none says.
	ttl time.Duration
}

// moment is the time since a history's origin. 0 stands for never.
type moment = time.Duration

type chunk struct {
	firstSeen, lastUsed, lastHit, lastMissed moment
	// tenant is the start of its label.
	tenant uint32
	// ifMissed is what a miss would mean now, and missedFor what the last one did.
	ifMissed, missedFor Reason
	// source is an index into the history's.
	source uint8
}

func newHistory() *history {
	// The origin precedes every arrival, even of a request that is older than its host.
	return &history{origin: time.Now().Add(-24 * time.Hour), recent: map[uint64]chunk{}, sources: []string{""}}
}

func (h *history) at(t time.Time) moment { return max(t.Sub(h.origin), 1) }

func shortKey(key sdk.Key) uint64          { return binary.LittleEndian.Uint64(key[:]) }
func shortTenant(tenant sdk.Tenant) uint32 { return binary.LittleEndian.Uint32(tenant[:]) }

// find returns the zero chunk for one that is not remembered. The caller holds mu.
func (h *history) find(key sdk.Key) chunk {
	if c, ok := h.recent[shortKey(key)]; ok {
		return c
	}
	return h.older[shortKey(key)]
}

func (h *history) update(key sdk.Key, now moment, change func(*chunk)) {
	c := h.find(key)
	if c.firstSeen == 0 {
		c = chunk{firstSeen: now, ifMissed: NotStored}
	}
	change(&c)
	if len(h.recent) >= generationChunks {
		h.older, h.recent = h.recent, map[uint64]chunk{}
	}
	h.recent[shortKey(key)] = c
}

// replied takes in a connector's results, which match the call's chunks.
func (h *history) replied(call *client.Call, results []sdk.Result) {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := h.at(time.Now())
	for i, result := range results {
		asked := &call.Chunks[i]
		h.update(asked.Key, now, func(c *chunk) {
			if !asked.Tenant.IsZero() {
				c.tenant = shortTenant(asked.Tenant)
			}
			switch result.Outcome {
			case sdk.Hit, sdk.Loaded:
				c.lastHit = now
				c.source = h.sourceIndex(result.Source)
				fallthrough
			case sdk.Stored:
				c.lastUsed = now
				c.ifMissed = Evicted
			case sdk.Declined:
				c.ifMissed = Declined
			case sdk.Miss, sdk.Missing:
				if c.ifMissed == Evicted && h.ttl > 0 && now-c.lastUsed >= h.ttl {
					c.ifMissed = Expired
				}
				c.miss(now)
			}
		})
	}
}

func (c *chunk) miss(now moment) {
	c.lastMissed = now
	c.missedFor = c.ifMissed
}

func (h *history) sourceIndex(source string) uint8 {
	i := slices.Index(h.sources, source)
	if i < 0 && len(h.sources) < mostSources {
		i = len(h.sources)
		h.sources = append(h.sources, source)
	}
	return uint8(max(i, 0))
}

// damaged notes a loaded chunk that did not match its seal.
func (h *history) damaged(key sdk.Key) {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := h.at(time.Now())
	h.update(key, now, func(c *chunk) {
		c.ifMissed = Damaged
		c.miss(now)
	})
}

// purge notes the end of a tenant's chunks or, for the zero tenant, of all.
func (h *history) purge(tenant sdk.Tenant) {
	h.remove(Purged, func(c chunk) bool { return tenant.IsZero() || c.tenant == shortTenant(tenant) })
}

// remove notes why the chunks that match have left the store.
func (h *history) remove(why Reason, matches func(chunk) bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, generation := range []map[uint64]chunk{h.recent, h.older} {
		for key, c := range generation {
			if c.ifMissed == Evicted && matches(c) {
				c.ifMissed = why
				generation[key] = c
			}
		}
	}
}

func (h *history) setTTL(ttl time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.ttl = ttl
}

// recall returns what is known of some keys, and the names of the sources.
func (h *history) recall(keys []sdk.Key) (chunks []chunk, sources []string) {
	chunks = make([]chunk, len(keys))
	h.mu.Lock()
	defer h.mu.Unlock()
	for i, key := range keys {
		chunks[i] = h.find(key)
	}
	return chunks, h.sources
}

// watcher passes on what a session sees.
type watcher struct {
	history *history
	metrics *metrics
}

func (w watcher) Replied(call *client.Call, took time.Duration, reply client.Reply) {
	w.history.replied(call, reply.Results)
	w.metrics.observeCall(call.Op, took, reply)
}

func (w watcher) Damaged(key sdk.Key) { w.history.damaged(key) }

func (w watcher) Ended(traits sdk.Traits) {
	if !traits.Persistent && !traits.Shared {
		w.history.remove(Lost, func(chunk) bool { return true })
	}
}
