package publisher

import (
	"bytes"
	"time"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/kvevents"
	"github.com/kvhost/kvhost/sdk"
)

// batchBytes is the size past which another batch is started.
const batchBytes = 256 << 10

// vLLM's types need each of these keys but extra_keys, even if it is nil.
type (
	blockStored struct {
		Type      kvevents.Kind `msgpack:"type"`
		Hashes    []uint64      `msgpack:"block_hashes"`
		Parent    *uint64       `msgpack:"parent_block_hash"`
		Tokens    tokens        `msgpack:"token_ids"`
		BlockSize sdk.Tokens    `msgpack:"block_size"`
		LoraID    *int          `msgpack:"lora_id"`
		Medium    string        `msgpack:"medium"`
		LoraName  *string       `msgpack:"lora_name"`
		ExtraKeys [][]string    `msgpack:"extra_keys,omitempty"`
	}
	blockRemoved struct {
		Type   kvevents.Kind `msgpack:"type"`
		Hashes []uint64      `msgpack:"block_hashes"`
		Medium string        `msgpack:"medium"`
	}
	allBlocksCleared struct {
		Type kvevents.Kind `msgpack:"type"`
	}
)

// tokens are most of every message, and this spares them the library's reflection.
type tokens []kv.Token

func (t tokens) EncodeMsgpack(encoder *msgpack.Encoder) error {
	err := encoder.EncodeArrayLen(len(t))
	for i := 0; err == nil && i < len(t); i++ {
		err = encoder.EncodeUint(uint64(t[i]))
	}
	return err
}

// encodeBatch returns vLLM's KVEventBatch of the first events, and those that did not fit.
func encodeBatch(events []kvevents.Event, now time.Time, fullBytes int) (batch []byte, rest []kvevents.Event) {
	encoded := []msgpack.RawMessage{} // Even with no event, it must be a list.
	for size := 0; len(events) > 0 && size < fullBytes; events = events[1:] {
		event := marshal(wireForm(events[0]))
		encoded = append(encoded, event)
		size += len(event)
	}
	const dataParallelRank = 0
	seconds := float64(now.UnixMicro()) / 1e6
	return bytes.Clone(marshal([]any{seconds, encoded, dataParallelRank})), events
}

func emptyBatch() []byte {
	batch, _ := encodeBatch(nil, time.Now(), 0)
	return batch
}

func wireForm(event kvevents.Event) any {
	switch event.Kind {
	case kvevents.BlockStored:
		stored := blockStored{
			Type: event.Kind, Hashes: event.Hashes, Parent: event.Parent, Tokens: event.Tokens,
			BlockSize: sdk.Tokens(len(event.Tokens) / len(event.Hashes)), Medium: event.Medium.String(),
		}
		if event.Salt != "" {
			stored.ExtraKeys = make([][]string, len(event.Hashes))
			stored.ExtraKeys[0] = []string{event.Salt}
		}
		return stored
	case kvevents.BlockRemoved:
		return blockRemoved{Type: event.Kind, Hashes: event.Hashes, Medium: event.Medium.String()}
	}
	return allBlocksCleared{Type: event.Kind}
}

func marshal(value any) []byte {
	encoded, _ := msgpack.Marshal(value) // Every type here can be encoded.
	return encoded
}
