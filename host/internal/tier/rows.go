package tier

import "github.com/kvhost/kvhost/host/internal/core/kv"

// rows is the engine's memory as a session sees it: each row is a block. The engine
// does the allocating, so this only counts the tracker's pins.
type rows struct {
	memory []byte
	size   int
	pins   map[kv.Block]int
	pools
}

func newRows(memory []byte, size int) *rows {
	return &rows{memory: memory, size: size, pins: map[kv.Block]int{}, pools: pools{mapped: [][]byte{memory}}}
}

func blockOf(row int) kv.Block { return kv.NoBlock + 1 + kv.Block(row) }

// blockOfChunk returns the block for one of a job's chunks, be it a row or spans.
func (r *rows) blockOfChunk(job request, i int) kv.Block {
	if job.parts != nil {
		return r.lend(job.parts[i])
	}
	return blockOf(job.Rows[i])
}

// locate finds the memory that a request names, or maps a pool for those that follow.
func (r *rows) locate(req *request) (err error) {
	if req.Op == "map" {
		return r.add(req.Pool)
	}
	req.parts, err = r.resolve(*req)
	return err
}

func (r *rows) count() int { return len(r.memory) / r.size }

// hold reports whether a chunk that starts at a row lies inside the memory.
func (r *rows) hold(row, bytes int) bool {
	return row >= 0 && row < r.count() && bytes <= len(r.memory)-row*r.size
}

// Block implements [connector.Memory]. The rows that follow come with it, since a
// chunk may run on into them.
func (r *rows) Block(_ int, block kv.Block) []byte {
	return r.memory[int(block-blockOf(0))*r.size:]
}

// Pin implements [transfer.Pinner].
func (r *rows) Pin(_ int, blocks []kv.Block) { r.pins[blocks[0]]++ }

// Unpin implements [transfer.Pinner].
func (r *rows) Unpin(_ int, blocks []kv.Block) {
	r.pins[blocks[0]]--
	if r.pins[blocks[0]] == 0 {
		delete(r.pins, blocks[0])
	}
}
