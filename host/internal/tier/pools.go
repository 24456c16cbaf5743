package tier

import (
	"fmt"
	"math"
	"sync"

	"github.com/kvhost/kvhost/host/internal/core/kv"
)

// LMCache and SGLang keep KV in pools of their own, where a chunk may lie in many places.
// Where such a pool is a shared file, the engine has it mapped here and names a chunk's
// spans in place of a row. A byte is then copied once, between the pool and the window.

// span is a pool's number, an offset in that pool, and a length. Pool 0 is the rows, and
// the others count up in the order in which they were mapped.
type span [3]int

// pools holds the mapped pools, and the chunks in them that open jobs have.
type pools struct {
	// mapped belongs to the goroutine that reads requests.
	mapped [][]byte
	// chunks has each one's parts, under a negative block that no row can be taken for.
	chunks sync.Map
	last   kv.Block
}

// add maps a pool, for as long as the process lives.
func (p *pools) add(file poolFile) error {
	memory, err := mapPool(file)
	if err != nil {
		return fmt.Errorf("mapping the engine's pool: %w", err)
	}
	p.mapped = append(p.mapped, memory)
	return nil
}

// resolve returns the memory of each chunk that a request names by spans.
func (p *pools) resolve(r request) ([][][]byte, error) {
	if len(r.Spans) == 0 {
		return nil, nil
	}
	if len(r.Spans) != len(r.Lengths) {
		return nil, fmt.Errorf("it has spans for %d chunks and lengths for %d", len(r.Spans), len(r.Lengths))
	}
	chunks := make([][][]byte, len(r.Spans))
	for i, spans := range r.Spans {
		total := 0
		for _, s := range spans {
			pool, offset, length := s[0], s[1], s[2]
			if pool < 0 || pool >= len(p.mapped) || offset < 0 || length <= 0 || length > len(p.mapped[pool])-offset {
				return nil, fmt.Errorf("the span %v is outside the pools", s)
			}
			chunks[i] = append(chunks[i], p.mapped[pool][offset:offset+length])
			total += length
		}
		if total != r.Lengths[i] {
			return nil, fmt.Errorf("a chunk of %d bytes has spans of %d", r.Lengths[i], total)
		}
	}
	return chunks, nil
}

// lend returns a block that stands for a chunk's parts until it is forgotten.
func (p *pools) lend(parts [][]byte) kv.Block {
	if p.last == math.MinInt32 {
		p.last = kv.NoBlock
	}
	p.last--
	p.chunks.Store(p.last, parts)
	return p.last
}

func (p *pools) forget(block kv.Block) { p.chunks.Delete(block) }

// Parts implements [connector.Scattered].
func (p *pools) Parts(block kv.Block) ([][]byte, bool) {
	found, _ := p.chunks.Load(block)
	parts, ok := found.([][]byte)
	return parts, ok
}
