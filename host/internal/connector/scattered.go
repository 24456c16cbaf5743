package connector

import "github.com/kvhost/kvhost/host/internal/core/kv"

// Scattered is a [Memory] in which a block may lie in several parts, of any lengths.
type Scattered interface {
	// Parts returns them in order, or false for a block that is in one piece. Any goroutine may call it.
	Parts(block kv.Block) ([][]byte, bool)
}

func partsOf(memory Memory, block kv.Block) ([][]byte, bool) {
	if scattered, ok := memory.(Scattered); ok {
		return scattered.Parts(block)
	}
	return nil, false
}
