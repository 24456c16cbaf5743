package conformance

import (
	"testing"

	"github.com/kvhost/kvhost/sdk/internal/pb"
)

// Mooncake answers a store at once if another is writing its key.
func TestASharedStoreMayLeaveAKeyToItsFirstWriter(t *testing.T) {
	for _, shared := range []bool{false, true} {
		m, k, by := model{traits: Declared{Shared: shared}}, &keyState{}, &process{died: never}
		send := func(op pb.Op) *record {
			r := &record{call: &call{op: op}, by: by, keys: []*keyState{k}}
			m.send(r)
			return r
		}
		succeed := func(store *record) {
			store.reply = &pb.Reply{Outcomes: []pb.Outcome{stored}}
			m.end(store)
		}

		first, second := send(opStore), send(opStore)
		succeed(second)
		meanwhile := send(opLookup)
		succeed(first)
		if promised := m.promise(k, meanwhile) != nil; promised == shared {
			t.Errorf("shared: %v; the key is promised while its first writer is at work: %v", shared, promised)
		}
		if m.promise(k, send(opLookup)) == nil {
			t.Errorf("shared: %v; the key is not promised once both have ended", shared)
		}
	}
}
