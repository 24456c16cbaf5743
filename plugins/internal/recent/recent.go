// Package recent is a map that forgets, for notes that nobody ever closes.
package recent

import (
	"encoding/binary"

	"github.com/kvhost/kvhost/sdk"
)

// Map keeps at least the last Capacity entries that were put, and about twice as
// many at most. What it forgets depends only on the order of the calls.
type Map[V any] struct {
	Capacity   int
	young, old map[uint64]V
}

// Get returns what was last put under id, if it is still remembered.
func (m *Map[V]) Get(id uint64) (V, bool) {
	value, ok := m.young[id]
	if !ok {
		value, ok = m.old[id]
	}
	return value, ok
}

// Put sets an entry and makes it the newest.
func (m *Map[V]) Put(id uint64, value V) {
	if len(m.young) >= m.Capacity {
		clear(m.old)
		m.young, m.old = m.old, m.young
	}
	if m.young == nil {
		m.young = map[uint64]V{}
	}
	m.young[id] = value
}

// ID shortens a key. A collision can misjudge a chunk's worth, never its bytes.
func ID(key sdk.Key) uint64 {
	var id uint64
	for rest := key[:]; len(rest) > 0; rest = rest[8:] {
		id = id*0x9e3779b97f4a7c15 + binary.LittleEndian.Uint64(rest)
	}
	return id
}
