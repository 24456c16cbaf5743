package tier

import (
	"slices"
	"time"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
)

// job is one store or load of the engine's, which keeps its rows for it until it ends.
type job struct {
	id      int64
	started time.Time
	chunks  []transfer.Chunk
	ok      []bool
	// A job that was never begun has neither of these.
	load    *transfer.Load
	storing bool
}

func newJob(r request) *job {
	j := &job{id: r.ID, started: time.Now(), chunks: make([]transfer.Chunk, len(r.Rows)), ok: make([]bool, len(r.Rows))}
	for i, key := range r.wrapped {
		j.chunks[i] = transfer.Chunk{Key: key, Position: r.Positions[i], Blocks: []kv.Block{kv.NoBlock + 1 + kv.Block(r.Rows[i])}}
	}
	return j
}

func (b *Bridge) store(r request) *job {
	j := newJob(r)
	for i := range j.chunks {
		// A consumer's stores do nothing, which is no failure.
		j.chunks[i].Accepted, j.ok[i] = &j.ok[i], !b.spec.Role.Stores()
	}
	if j.storing = b.spec.Role.Stores(); j.storing {
		b.ledger.Store(r.Chain, slices.Clone(j.chunks))
	}
	return j
}

func (b *Bridge) load(r request) *job {
	j := newJob(r)
	if len(j.chunks) > 0 && b.ledger.CanLoad() {
		j.load = b.ledger.Load(j.chunks)
		j.ok = j.load.Verified
	}
	return j
}

// ended reports whether a job has its outcome and no copy touches its rows.
func (b *Bridge) ended(j *job) bool {
	if j.load == nil {
		return !j.storing || !slices.ContainsFunc(j.chunks, func(c transfer.Chunk) bool { return b.ledger.Storing(c.Key) })
	}
	// A load that fails is Done at once, while copies that it began may still run.
	return j.load.Done && !slices.ContainsFunc(j.chunks, func(c transfer.Chunk) bool { return b.rows.Holders(c.Blocks[0]) > 0 })
}
