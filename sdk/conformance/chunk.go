package conformance

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
	"github.com/kvhost/kvhost/sdk/internal/pb"
)

// chunk is a key and what the suite stores under it.
type chunk struct {
	key             sdk.Key
	tenant          sdk.Tenant
	group           uint32
	position        uint64
	length, aligned int
	// value is sealed. Cases that store a lot drop it, and rely on the seal.
	value []byte
	// declined is set if the connector chose not to keep the chunk, as it may.
	declined bool
}

func (c *chunk) String() string {
	return fmt.Sprintf("key %x..%x (group %d, position %d, %d bytes)", c.key[:4], c.key[30:], c.group, c.position, c.length)
}

// newChunks returns a chain of new chunks, one for each payload length.
func (t *trial) newChunks(payloads ...int) []*chunk {
	chunks := make([]*chunk, len(payloads))
	for i, payload := range payloads {
		chunks[i] = t.newChunk(t.newKey(), payload)
		chunks[i].position = uint64(i)
	}
	return chunks
}

// newKey returns a key that no other case, history or run has.
func (s *suite) newKey() sdk.Key {
	s.keysMade++
	return sha256.Sum256(fmt.Appendf(nil, "%s %d", s.report.Namespace, s.keysMade))
}

func (t *trial) newChunk(key sdk.Key, payload int) *chunk {
	return sealed(key, cutNoise(t.random, payload))
}

func sealed(key sdk.Key, payload []byte) *chunk {
	c := &chunk{key: key}
	c.length, c.aligned = client.SlotFor(len(payload))
	c.value = make([]byte, c.length)
	client.Gather(key, c.value, payload)
	return c
}

// smallPayload is the length of chunks whose length does not matter.
const smallPayload = 1000

func (t *trial) smallChunks(n int) []*chunk { return t.equalChunks(n, smallPayload) }

func (t *trial) equalChunks(n, payload int) []*chunk {
	return t.newChunks(slices.Repeat([]int{payload}, n)...)
}

// rivals returns chunks with the same keys and positions, and other valid bytes.
func (t *trial) rivals(chunks []*chunk, payload int) []*chunk {
	rivals := make([]*chunk, len(chunks))
	for i, c := range chunks {
		rivals[i] = t.newChunk(c.key, payload)
		rivals[i].tenant, rivals[i].group, rivals[i].position = c.tenant, c.group, c.position
	}
	return rivals
}

// encodeRuns packs chunks in order. A run with gaps gets a mask, which also
// covers an unreachable position at each end.
func encodeRuns(chunks []*chunk, slots []*pb.Slot) []*pb.Run {
	var runs []*pb.Run
	for start, end := 0, 1; start < len(chunks); start, end = end, end+1 {
		for end < len(chunks) && chunks[end].group == chunks[start].group && chunks[end].position > chunks[end-1].position {
			end++
		}
		run := &pb.Run{Group: chunks[start].group, First: chunks[start].position}
		if last := chunks[end-1].position; last-run.First >= uint64(end-start) {
			run.First -= min(run.First, 1)
			run.Reachable = make([]bool, last-run.First+2)
		}
		for _, c := range chunks[start:end] {
			run.Keys = append(run.Keys, c.key[:])
			if run.Reachable != nil {
				run.Reachable[c.position-run.First] = true
			}
		}
		if slots != nil {
			run.Slots = slots[start:end]
		}
		runs = append(runs, run)
	}
	return runs
}
