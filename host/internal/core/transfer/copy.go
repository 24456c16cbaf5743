package transfer

import (
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/sdk/client"
)

// Copy carries out one of [Orders.Copies] and returns what [Ledger.Copied] takes.
// It touches only the order's blocks and slots, so any goroutine may run it.
func (o Order) Copy(memory *kv.Memory, window []byte) (verified []bool) {
	var parts [][]byte
	for _, chunk := range o.Chunks {
		slot := chunk.Slot.Of(window)
		parts = parts[:0]
		for i, block := range chunk.Blocks {
			part := memory.Block(chunk.Group, block)
			if block == kv.NoBlock {
				part = slot[i*len(part):][:len(part)]
			}
			parts = append(parts, part)
		}
		if o.Op == client.OpStore {
			client.Gather(chunk.Key, slot, parts...)
		} else {
			verified = append(verified, client.Scatter(chunk.Key, slot, parts...))
		}
	}
	return verified
}
