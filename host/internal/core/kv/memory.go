package kv

import "github.com/kvhost/kvhost/sdk"

// Block identifies a block of one group's pool.
type Block int32

// NoBlock is never allocated.
const NoBlock Block = 0

// Table lists the blocks that a request holds in one group. A recurrent group's
// has just its state or, in a step that must not overwrite that state, the one to
// read and then the one to write.
type Table struct {
	// First is the index of Blocks[0]; those before it have left the window.
	First  sdk.Blocks
	Blocks []Block
}

// End returns the index after the last block.
func (t *Table) End() sdk.Blocks { return t.First + sdk.Blocks(len(t.Blocks)) }

// At returns the block at an index, or NoBlock if the table does not hold it.
func (t *Table) At(i sdk.Blocks) Block {
	if i < t.First || i >= t.End() {
		return NoBlock
	}
	return t.Blocks[i-t.First]
}

// Memory is the bytes of every pool. It is private to the host: no connector maps it.
type Memory struct {
	layout *Layout
	pools  [][]byte
}

// PoolBytes returns the size of all pools together.
func (l *Layout) PoolBytes() int {
	last := len(l.Groups) - 1
	return l.Offset(last, NoBlock) + int(l.Groups[last].PoolBlocks+1)*l.Groups[last].BlockBytes
}

// NewMemory allocates the pools.
func (l *Layout) NewMemory() *Memory { return l.MemoryOver(make([]byte, l.PoolBytes())) }

// MemoryOver wraps a region that somebody else owns, laid out as Offset says.
func (l *Layout) MemoryOver(region []byte) *Memory {
	m := &Memory{layout: l}
	for group := range l.Groups {
		m.pools = append(m.pools, region[l.Offset(group, NoBlock):])
	}
	return m
}

// Offset returns where a block lies if the pools follow each other, each starting
// with room for NoBlock.
func (l *Layout) Offset(group int, block Block) (offset int) {
	for _, g := range l.Groups[:group] {
		offset += int(g.PoolBlocks+1) * g.BlockBytes
	}
	return offset + int(block)*l.Groups[group].BlockBytes
}

// Block returns a block's bytes.
func (m *Memory) Block(group int, block Block) []byte {
	size := m.layout.Groups[group].BlockBytes
	return m.pools[group][int(block)*size:][:size:size]
}

// Prefetch reads both ends of each block. Small blocks lie scattered, and nothing
// waits for these reads, so their cache misses overlap instead of adding up.
//
//go:noinline
func (m *Memory) Prefetch(group int, blocks []Block) (ignored byte) {
	pool := m.pools[group]
	size := m.layout.Groups[group].BlockBytes
	for _, block := range blocks {
		ignored += pool[int(block)*size] + pool[int(block+1)*size-1]
	}
	return ignored
}
