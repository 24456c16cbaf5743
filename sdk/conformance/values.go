package conformance

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/internal/seal"
)

// content is what a value looks like. Real KV is not noise: it has pages of zeros, and
// equal chunks under different keys. Stores that compress, deduplicate, write sparse
// files or treat bytes as text take other paths for those.
type content uint8

const (
	noise content = iota
	zeros
	// holes is noise with runs of zeros.
	holes
	// repeating is one short run of bytes, over and over.
	repeating
	// twin is the same under every key.
	twin
	// text has line ends, starts like a compressed file, and ends in a byte that is often trimmed.
	text
	contents
)

// noisePool is what payloads are cut from, which is quicker than drawing each.
var noisePool = sync.OnceValue(func() []byte {
	pool := make([]byte, 4<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(pool)
	return pool
})

func cutNoise(r *rand.Rand, length int) []byte {
	pool := noisePool()
	payload := make([]byte, 0, length)
	for len(payload) < length {
		part := pool[r.IntN(len(pool)):]
		payload = append(payload, part[:min(len(part), length-len(payload))]...)
	}
	return payload
}

// valueOf returns the same sealed bytes whenever it is given the same arguments.
func valueOf(key sdk.Key, index int, shape keyShape, number int) *chunk {
	if shape.content == twin {
		index = -1
	}
	r := rand.New(rand.NewPCG(uint64(index), uint64(number)))
	payload := cutNoise(r, shape.payload)
	switch shape.content {
	case zeros:
		clear(payload[min(number, 4, len(payload)):])
	case holes:
		for run := range slices.Chunk(payload, oneOf(r, 512, seal.PageBytes, seal.LargeBytes)) {
			if r.IntN(2) == 0 {
				clear(run)
			}
		}
	case repeating:
		fill(payload, payload[:min(len(payload), oneOf(r, 1, 2, 64))])
	case text:
		fill(payload, fmt.Appendf(nil, "%s%d\r\n\x00\\'\"%%s\n", oneOf(r, "\x1f\x8b\x08", "\x28\xb5\x2f\xfd", "\x00", "\x01", " "), number))
	}
	c := sealed(key, payload)
	// The seal comes last, so only trying can choose the last byte.
	const mostTries, longestToTry = 1000, 8 << 10
	if shape.content == text && len(payload) > 8 && len(payload) <= longestToTry {
		for try := 0; try < mostTries && !bytes.ContainsAny(c.value[c.length-1:], "\x00\n "); try++ {
			payload[4], payload[5] = byte(try), byte(try>>8)
			c = sealed(key, payload)
		}
	}
	return c
}

func fill(memory, pattern []byte) {
	for done := copy(memory, pattern); done < len(memory); {
		done += copy(memory[done:], memory[:done])
	}
}
