package offloading

import (
	"sync"

	"github.com/kvhost/kvhost/plugins/internal/evict"
	"github.com/kvhost/kvhost/plugins/internal/recent"
	"github.com/kvhost/kvhost/plugins/offloading/internal/disk"
	"github.com/kvhost/kvhost/sdk"
)

// Nothing says when a request ends, so only the latest are remembered. A call
// for a forgotten one counts as a new request.
const (
	rememberedChains = 4 << 10
	rememberedKeys   = 32 << 10
	// countedKeys is how far apart two sightings may be and still add up.
	countedKeys = 256 << 10
)

// A request is what ties a chain to the loads and stores that follow it.
type request struct {
	number int64
	memory *evict.Visit
	disk   disk.Visit
}

// requests finds the request behind each call, and applies store_threshold.
type requests struct {
	threshold int
	visit     func(r *request, chain []sdk.Chunk) // starts r in the tiers

	mu        sync.Mutex
	count     int64
	hinted    bool
	byChain   recent.Map[*request]
	byKey     recent.Map[*request]
	sightings recent.Map[sighting]
}

type sighting struct {
	count       int
	lastRequest int64
}

func newRequests(threshold int, visit func(*request, []sdk.Chunk)) *requests {
	rs := &requests{threshold: threshold, visit: visit}
	rs.byChain.Capacity, rs.byKey.Capacity, rs.sightings.Capacity = rememberedChains, rememberedKeys, countedKeys
	return rs
}

func (rs *requests) hint(chain sdk.Chain) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	rs.hinted = true
	rs.name(chain.ID, rs.begin(chain.Chunks))
}

// lookup lets a lookup stand in for the hint, under a host that sends none.
func (rs *requests) lookup(chunks []sdk.Chunk) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if !rs.hinted {
		rs.begin(chunks)
	}
}

// of returns the request that a call belongs to: the one that it
// names, or else the latest to list the deepest of its keys.
func (rs *requests) of(chunks []sdk.Chunk) *request {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if len(chunks) == 0 {
		return nil
	}
	chain := chunks[0].Chain
	r, ok := rs.byChain.Get(chain)
	for i := len(chunks) - 1; chain == 0 && !ok && i >= 0; i-- {
		r, ok = rs.byKey.Get(recent.ID(chunks[i].Key))
	}
	if !ok {
		r = rs.start(chunks)
		rs.name(chain, r)
	}
	return r
}

func (rs *requests) name(chain uint64, r *request) {
	if chain != 0 {
		rs.byChain.Put(chain, r)
	}
}

func (rs *requests) start(chain []sdk.Chunk) *request {
	rs.count++
	r := &request{number: rs.count}
	rs.visit(r, chain)
	return r
}

func (rs *requests) begin(chain []sdk.Chunk) *request {
	r := rs.start(chain)
	for _, chunk := range chain {
		rs.byKey.Put(recent.ID(chunk.Key), r)
		rs.sight(r, chunk.Key)
	}
	return r
}

// admits reports whether enough requests, r included, have had this key.
func (rs *requests) admits(r *request, key sdk.Key) bool {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	return rs.sight(r, key)
}

func (rs *requests) sight(r *request, key sdk.Key) (enough bool) {
	if rs.threshold <= 1 {
		return true
	}
	id := recent.ID(key)
	seen, _ := rs.sightings.Get(id)
	if r.number > seen.lastRequest {
		seen = sighting{count: seen.count + 1, lastRequest: r.number}
		rs.sightings.Put(id, seen)
	}
	return seen.count >= rs.threshold
}
