package tier

import (
	"slices"
	"time"

	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk"
)

// job is one store or load of the engine's, which keeps its rows for it until it ends.
type job struct {
	id      int64
	started time.Time
	chunks  []transfer.Chunk
	// accepted is for a store. A job that was never begun has no load and is not storing.
	accepted []sdk.Outcome
	storing  bool
	load     *transfer.Load
	// followed is set for a store whose keys' evictions are awaited.
	followed bool
}

func (t *Tier) newJob(r request) *job {
	j := &job{id: r.ID, started: time.Now(), chunks: make([]transfer.Chunk, len(r.wrapped)), accepted: make([]sdk.Outcome, len(r.wrapped))}
	for i, key := range r.wrapped {
		j.chunks[i] = transfer.Chunk{Key: key, Position: r.Positions[i], Bytes: t.chunkBytes(r, i), Blocks: []kv.Block{t.rows.blockOfChunk(r, i)}}
		if len(r.Salts) > 0 {
			j.chunks[i].Tenant = t.keys.Tenant(r.Salts[i])
		}
	}
	return j
}

func (t *Tier) store(r request) *job {
	j := t.newJob(r)
	j.storing = t.spec.Role.Stores()
	for i := range j.chunks {
		j.chunks[i].Accepted = &j.accepted[i]
		if !j.storing {
			j.accepted[i] = sdk.Declined // A consumer's stores do nothing, which is no failure.
		}
	}
	if !j.storing {
		return j
	}
	plugin, _ := t.session.Link().(*connector.Plugin)
	j.followed = t.evictions != nil && plugin != nil && plugin.Traits().Notices
	if j.followed {
		for i, key := range r.wrapped {
			t.evictions.follow(key, r.Keys[i])
		}
	}
	t.tracker.Store(r.Chain, slices.Clone(j.chunks))
	return j
}

// load starts a load, which the tracker ends at the job timeout at the latest.
func (t *Tier) load(r request) *job {
	j := t.newJob(r)
	for i, key := range r.wrapped {
		j.chunks[i].Source = t.sources[key]
	}
	if len(j.chunks) > 0 && t.tracker.CanLoad() {
		j.load = t.tracker.StartLoad(j.chunks, transfer.LoadOptions{})
	}
	return j
}

// ended reports whether a job has its outcome and no copy touches its rows.
func (t *Tier) ended(j *job) bool {
	if j.load == nil {
		return !j.storing || !slices.ContainsFunc(j.chunks, func(c transfer.Chunk) bool { return t.tracker.Storing(c.Key) })
	}
	// A load that is given up is Done at once, while copies that it began may still run.
	return j.load.Done() && !slices.ContainsFunc(j.chunks, func(c transfer.Chunk) bool { return t.rows.pins[c.Blocks[0]] > 0 })
}

// answerJob describes a job that has ended.
func (t *Tier) answerJob(j *job) answer {
	a := answer{ID: j.id, OK: j.outcomes(), Seconds: time.Since(j.started).Seconds(), Followed: j.followed}
	if t.evictions == nil || !j.storing {
		return a
	}
	for i, chunk := range j.chunks {
		kept := j.accepted[i] == sdk.Stored
		if j.followed {
			kept = t.evictions.settle(chunk.Key, kept)
		}
		a.Kept = append(a.Kept, kept)
	}
	return a
}

// outcomes says which chunks were loaded, or accepted.
func (j *job) outcomes() []bool {
	ok := make([]bool, len(j.chunks))
	for i := range ok {
		if j.load != nil {
			ok[i] = j.load.States[i] == transfer.Verified
		} else {
			ok[i] = j.accepted[i] != sdk.Failed
		}
	}
	return ok
}
