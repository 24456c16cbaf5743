// Package memory is the memory tier of the offloading and nixl connectors.
package memory

import (
	"sync"
	"time"

	"github.com/kvhost/kvhost/plugins/internal/evict"
	"github.com/kvhost/kvhost/plugins/internal/tenants"
	"github.com/kvhost/kvhost/sdk"
)

// Config sizes a tier.
type Config struct {
	// Bytes bounds the values that are held. If Chunks is set, it does instead.
	Bytes, Chunks int
	MaxValueBytes int
	// SpareBytes is room beyond the bound for values that are pinned but not
	// held: those on their way in, and those evicted while being read.
	SpareBytes int
	Eviction   string
	// TTL, if not zero, is how long a value is kept after its last use.
	TTL time.Duration
	// Shares says whose values go first.
	Shares tenants.Shares
	Notify sdk.Notifier
}

// Tier holds values in memory. It is safe for concurrent use, and copies them
// outside its lock.
type Tier struct {
	maxBytes, maxChunks int
	ttl                 time.Duration
	shares              tenants.Shares
	notify              sdk.Notifier

	mu     sync.Mutex
	arena  *arena
	order  *evict.Order
	values map[sdk.Key]*Value
	usage  tenants.Usage
	// No value was last used before oldestUse.
	oldestUse time.Time

	evictions, expirations int64
}

// Value is a pinned value: its bytes stay as they are until Release.
type Value struct {
	tier   *Tier
	pieces []piece
	length int
	tenant sdk.Tenant
	used   time.Time
	pins   int // The tier has one for as long as it holds the value.
}

// New reserves address space for a tier. Memory is taken as it fills.
func New(config Config) (*Tier, error) {
	grain := grainFor(config.MaxValueBytes)
	t := &Tier{
		maxBytes: roundUp(config.Bytes, grain), maxChunks: config.Chunks, notify: config.Notify,
		order: evict.New(config.Eviction), values: map[sdk.Key]*Value{},
		ttl: config.TTL, shares: config.Shares,
	}
	if t.shares.Enforced {
		t.order.TrackTenants()
	}
	if config.Chunks > 0 {
		t.maxBytes = config.Chunks * roundUp(config.MaxValueBytes, grain)
	}
	var err error
	t.arena, err = newArena(t.maxBytes+config.SpareBytes, grain)
	return t, err
}

// Close returns the memory. No value may be pinned.
func (t *Tier) Close() error { return t.arena.close() }

// Mapping returns the memory that all values lie in, for registering with a device.
func (t *Tier) Mapping() []byte { return t.arena.mapping }

// Begin starts a request with the given chain.
func (t *Tier) Begin(chain []sdk.Chunk) *evict.Visit {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.order.Begin(chain)
}

// Lookup makes the result of each chunk that is held a hit in this tier.
func (t *Tier) Lookup(chunks []sdk.Chunk, results []sdk.Result) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i, chunk := range chunks {
		if t.renew(chunk.Key) != nil {
			results[i] = sdk.Result{Outcome: sdk.Hit, Source: Source}
			t.notify.Held(Source, chunk.Key) // The host may have forgotten.
		}
	}
}

// Pin returns a key's value pinned, or nil.
func (t *Tier) Pin(v *evict.Visit, chunk sdk.Chunk) *Value {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.pin(v, chunk)
}

// Load copies a value into chunk.Value.
func (t *Tier) Load(v *evict.Visit, chunk sdk.Chunk) sdk.Outcome {
	value := t.Pin(v, chunk)
	if value == nil {
		return sdk.Missing
	}
	defer value.Release()
	if value.length != len(chunk.Value) {
		return sdk.Failed
	}
	rest := chunk.Value
	for _, p := range value.pieces {
		rest = rest[copy(rest, t.arena.mapping[p.start:p.end]):]
	}
	return sdk.Loaded
}

// Store keeps a copy of chunk.Value, or the value that the key has already, and
// returns it pinned. It returns nil if all that is held is worth more.
func (t *Tier) Store(v *evict.Visit, chunk sdk.Chunk) *Value {
	value, held := t.reserve(v, chunk)
	if held || value == nil {
		return value
	}
	rest := chunk.Value
	for _, p := range value.pieces {
		rest = rest[copy(t.arena.mapping[p.start:p.end], rest):]
	}
	return t.insert(v, chunk, value)
}

func (t *Tier) reserve(v *evict.Visit, chunk sdk.Chunk) (value *Value, held bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if value := t.pin(v, chunk); value != nil || len(chunk.Value) > t.maxBytes {
		return value, value != nil
	}
	pieces, ok := t.arena.allocate(len(chunk.Value))
	if !ok {
		return nil, false
	}
	return &Value{tier: t, pieces: pieces, length: len(chunk.Value), tenant: chunk.Tenant, pins: 1}, false
}

func (t *Tier) insert(v *evict.Visit, chunk sdk.Chunk, value *Value) *Value {
	t.mu.Lock()
	defer t.mu.Unlock()
	if held := t.pin(v, chunk); held != nil {
		value.unpin() // Another store of the key was quicker.
		return held
	}
	value.used = time.Now()
	t.values[chunk.Key] = value
	t.notify.Held(Source, chunk.Key)
	t.usage.Add(value.tenant, value.footprint())
	t.order.Use(v, chunk)
	kept := true
	for t.usage.Total() > int64(t.maxBytes) || t.maxChunks > 0 && len(t.values) > t.maxChunks {
		victim := t.evict()
		kept = kept && victim != chunk.Key
		t.drop(victim)
		t.evictions++
	}
	if !kept {
		return nil
	}
	value.pins++
	return value
}

// evict takes a victim out of the order.
func (t *Tier) evict() sdk.Key {
	if tenant, over := t.usage.Over(t.shares); over {
		victim, _ := t.order.EvictFrom(tenant)
		return victim
	}
	victim, _ := t.order.Evict()
	return victim
}

func (t *Tier) pin(v *evict.Visit, chunk sdk.Chunk) *Value {
	value := t.renew(chunk.Key)
	if value != nil {
		value.pins++
		t.order.Use(v, chunk)
	}
	return value
}

// Delete drops keys.
func (t *Tier) Delete(keys []sdk.Key) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, key := range keys {
		t.remove(key)
	}
}

// Reset drops every key.
func (t *Tier) Reset() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for key := range t.values {
		t.remove(key)
	}
}

func (t *Tier) remove(key sdk.Key) {
	t.order.Remove(key)
	t.drop(key)
}

func (t *Tier) drop(key sdk.Key) {
	if value := t.values[key]; value != nil {
		delete(t.values, key)
		t.notify.Dropped(Source, key)
		t.usage.Add(value.tenant, -value.footprint())
		value.unpin()
	}
}

// Source names this tier in results and statistics.
const Source = "memory"

// Stats returns the tier's figures.
func (t *Tier) Stats() []sdk.Stat {
	t.mu.Lock()
	defer t.mu.Unlock()
	return append([]sdk.Stat{
		{Source: Source, Name: "chunks", Value: int64(len(t.values)), Gauge: true},
		{Source: Source, Name: "bytes", Value: t.usage.Total(), Gauge: true},
		{Source: Source, Name: "capacity_bytes", Value: int64(t.maxBytes), Gauge: true},
		{Source: Source, Name: "evicted_chunks", Value: t.evictions},
		{Source: Source, Name: "expired_chunks", Value: t.expirations},
		{Source: Source, Name: "oldest_seconds", Value: int64(t.oldest().Seconds()), Gauge: true},
	}, t.usage.Stats(Source)...)
}

func (v *Value) footprint() int64 { return int64(roundUp(v.length, v.tier.arena.grain)) }

// Parts returns the value's bytes, in order.
func (v *Value) Parts() [][]byte {
	parts, rest := make([][]byte, len(v.pieces)), v.length
	for i, p := range v.pieces {
		parts[i] = v.tier.arena.mapping[p.start:min(p.end, p.start+rest)]
		rest -= len(parts[i])
	}
	return parts
}

// Release ends the pin. It does nothing to a nil value.
func (v *Value) Release() {
	if v == nil {
		return
	}
	v.tier.mu.Lock()
	defer v.tier.mu.Unlock()
	v.unpin()
}

func (v *Value) unpin() {
	if v.pins--; v.pins == 0 {
		v.tier.arena.release(v.pieces)
	}
}
