package sdk

import (
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/kvhost/kvhost/sdk/internal/pb"
)

func FuzzDecodeRuns(f *testing.F) {
	key := make([]byte, len(Key{}))
	seed, _ := proto.Marshal(&pb.Call{Runs: []*pb.Run{{
		Keys: [][]byte{key, key}, Reachable: []bool{false, true, false, true}, Slots: []*pb.Slot{{Length: 8}, {Offset: 56, Length: 8}},
	}}})
	f.Add(seed)
	window := make([]byte, 64, 128)
	f.Fuzz(func(t *testing.T, message []byte) {
		var call pb.Call
		if proto.Unmarshal(message, &call) != nil {
			return
		}
		chunks, err := decodeRuns(call.Runs, 0, window)
		if err != nil {
			return
		}
		for _, run := range call.Runs {
			for i, key := range run.Keys {
				chunk := chunks[0]
				if chunks = chunks[1:]; chunk.Key != Key(key) || cap(chunk.Value) != len(chunk.Value) {
					t.Fatalf("key %x became %v, with room to write past its slot", key, chunk)
				}
				if len(run.Slots) > 0 && run.Slots[i].Offset+uint64(len(chunk.Value)) > uint64(len(window)) {
					t.Fatalf("slot %v was taken", run.Slots[i])
				}
			}
		}
	})
}
