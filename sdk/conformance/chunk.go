package conformance

import (
	"bytes"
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
		chunks[i] = t.newChunk(sha256.Sum256(fmt.Append(nil, t.report.Namespace, t.random.Uint64())), payload)
		chunks[i].position = uint64(i)
	}
	return chunks
}

func (t *trial) newChunk(key sdk.Key, payload int) *chunk {
	c := &chunk{key: key}
	c.length, c.aligned = client.SlotFor(payload)
	c.value = make([]byte, c.length)
	noise := make([]byte, payload)
	_, _ = t.noise.Read(noise)
	client.Gather(key, c.value, noise)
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
		rivals[i].group, rivals[i].position = c.group, c.position
	}
	return rivals
}

// mismatch says how got differs from the chunk's value, or "" if it does not.
func (c *chunk) mismatch(got []byte) string {
	switch {
	case bytes.Equal(got, c.value), c.value == nil && sdk.Verify(c.key, got):
		return ""
	case bytes.Count(got, []byte{canary}) == len(got):
		return "a slot full of the suite's filler: it was never written, or the value was read after its store had ended"
	case c.value == nil:
		return "bytes that do not match their seal"
	}
	first := 0
	for got[first] == c.value[first] {
		first++
	}
	if rest := got[first:]; len(rest) > 1 && bytes.Count(rest, []byte{canary}) == len(rest) {
		return fmt.Sprintf("only the first %d bytes: the rest is the suite's filler", first)
	}
	end := min(first+8, len(got))
	return fmt.Sprintf("other bytes from offset %d on: % x instead of % x", first, got[first:end], c.value[first:end])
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
