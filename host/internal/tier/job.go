package tier

import (
	"slices"
	"time"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/race"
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
	// receipts also follow a chunk that another store has, or that the connector had already.
	receipts []transfer.Receipt
	storing  bool
	load     *transfer.Load
	// followed is set for a store whose keys' evictions are awaited.
	followed bool
	// A job is cancelled by the engine, or at its deadline if it has one. It then waits
	// for nothing but the copies that have begun.
	cancelled bool
	deadline  time.Time

	// visit is nil if the engine tells nothing of its requests.
	visit *visit
	// places are a load's, of whose chunks the first `leading` have come.
	places  []place
	leading int
	// stake is taken over from the visit, which has been lent a part of it for each of those chunks.
	stake, lent time.Duration
}

func (t *Tier) newJob(r request) *job {
	j := &job{id: r.ID, started: time.Now(), chunks: make([]transfer.Chunk, len(r.wrapped)), accepted: make([]sdk.Outcome, len(r.wrapped))}
	j.visit = t.visits[r.Chain]
	if r.Seconds > 0 {
		j.deadline = t.tracker.Now().Add(duration(r.Seconds))
	}
	for i, key := range r.wrapped {
		j.chunks[i] = transfer.Chunk{Key: key, Position: r.Positions[i], Bytes: t.chunkBytes(r, i), Blocks: []kv.Block{t.rows.blockOfChunk(r, i)}}
		j.chunks[i].Chain = r.Chain
		if len(r.Salts) > 0 {
			j.chunks[i].Tenant = t.keys.Tenant(r.Salts[i])
		}
	}
	return j
}

func (t *Tier) store(r request) *job {
	j := t.newJob(r)
	j.storing = t.spec.Role.Stores()
	if j.visit != nil {
		j.visit.handOff.storing++
		j.visit.handOff.reached = slices.Max(append(r.Ends, j.visit.handOff.reached))
	}
	for i := range j.chunks {
		j.chunks[i].Accepted = &j.accepted[i]
		if !j.storing {
			j.accepted[i] = sdk.Declined // A consumer's stores do nothing, which is no failure.
		}
	}
	if !j.storing {
		return j
	}
	j.followed = t.evictions != nil && t.traits().Notices
	if j.followed {
		for i, key := range r.wrapped {
			t.evictions.follow(key, r.Keys[i])
		}
	}
	if r.IfAbsent {
		t.tracker.StoreIfAbsent(slices.Clone(j.chunks))
	} else {
		t.tracker.Store(slices.Clone(j.chunks))
	}
	j.receipts = make([]transfer.Receipt, len(j.chunks))
	for i, chunk := range j.chunks {
		t.tracker.Expect(&j.receipts[i], chunk.Key)
	}
	return j
}

// load starts a load. The tracker ends it, or a call of it, at the job timeout at the latest.
func (t *Tier) load(r request) *job {
	j := t.newJob(r)
	for i, key := range r.wrapped {
		j.chunks[i].Source = t.sources[key]
	}
	if len(j.chunks) == 0 || len(r.Ends) == 0 {
		j.visit = nil
	}
	var options transfer.LoadOptions
	if v := j.visit; v != nil {
		j.places = t.layout.places(r)
		j.stake, v.stake = v.stake, 0
		t.addCalls(v, 1)
		for i := range j.chunks {
			j.chunks[i].Peer = v.handOff.Peer
		}
		if t.weighs {
			options.Interval = race.Interval(max(v.account.Cold, v.account.Grace))
		}
	}
	if len(j.chunks) > 0 && t.tracker.CanLoad() {
		j.load = t.tracker.StartLoad(j.chunks, options)
	}
	return j
}

// followJobs returns what has become of the jobs, and forgets those that have ended. It runs
// after a Send, so a cancelled store has had its chance of the window.
func (t *Tier) followJobs() (loading []progress, ended []answer) {
	t.jobs = slices.DeleteFunc(t.jobs, func(j *job) bool {
		var verified []int
		if j.load != nil && j.visit != nil {
			verified = j.load.TakeVerified()
			t.creditLeading(j)
		}
		if j.cancelled = j.cancelled || !j.deadline.IsZero() && !t.tracker.Now().Before(j.deadline); j.cancelled {
			t.cancel(j)
		}
		if !t.ended(j) {
			if len(verified) > 0 {
				loading = append(loading, progress{ID: j.id, Verified: verified})
			}
			return false
		}
		ended = append(ended, t.answerJob(j))
		t.release(j)
		return true
	})
	return loading, ended
}

// creditLeading credits a request with as much of a load as it could use, if that ended now.
func (t *Tier) creditLeading(j *job) {
	for j.leading < len(j.chunks) && j.load.States[j.leading] == transfer.Verified {
		j.leading++
	}
	t.lend(j, j.stake*time.Duration(j.leading)/time.Duration(len(j.chunks)))
	from := hitStart(j.places, j.visit.local)
	switch {
	case j.cancelled:
	case j.leading == len(j.chunks):
		t.earn(j.visit, from, j.places[j.leading-1].end)
	case j.leading > 0 && !t.layout.isHybrid():
		t.earn(j.visit, from, kv.RoundDown(j.places[j.leading].start(), t.layout.chunkTokens))
	}
}

// lend sets how much of a load's stake its request has as credit.
func (t *Tier) lend(j *job, lent time.Duration) {
	if lent != j.lent {
		j.visit.account.Grace += lent - j.lent
		j.lent = lent
		t.untold[j.visit.chain] = j.visit
	}
}

// cancel gives up what a job has not begun to copy.
func (t *Tier) cancel(j *job) {
	if j.load != nil {
		t.tracker.Abandon(j.load)
		return
	}
	blocks := make(map[kv.Block]bool, len(j.chunks))
	for _, chunk := range j.chunks {
		blocks[chunk.Blocks[0]] = true
	}
	for dropped := j.storing; dropped; {
		dropped = t.tracker.DropStore(func(c transfer.Chunk) bool { return blocks[c.Blocks[0]] })
	}
}

// ended reports whether a job has its outcome, or needs none, and no copy touches its rows.
func (t *Tier) ended(j *job) bool {
	if j.storing && !j.cancelled {
		return !slices.ContainsFunc(j.receipts, func(r transfer.Receipt) bool { return !r.Done() }) && !t.isPinned(j)
	}
	// A load that is given up is Done at once, while copies that it began may still run.
	return (j.load == nil || j.load.Done()) && !t.isPinned(j)
}

func (t *Tier) isPinned(j *job) bool {
	return slices.ContainsFunc(j.chunks, func(c transfer.Chunk) bool { return t.rows.pins[c.Blocks[0]] > 0 })
}

// release follows the end of a job.
func (t *Tier) release(j *job) {
	for _, chunk := range j.chunks {
		t.rows.forget(chunk.Blocks[0])
	}
	switch v := j.visit; {
	case v == nil:
	case j.places != nil:
		t.lend(j, 0)
		t.addCalls(v, -1)
		t.resumeLookups(v)
	default:
		v.handOff.storing--
		for i := range j.chunks {
			v.handOff.lost = v.handOff.lost || !j.isKept(i)
		}
		t.countPrefiller(v)
	}
}

// rowsBeingStored counts those that the engine keeps for stores.
func (t *Tier) rowsBeingStored() int {
	rows := 0
	for _, j := range t.jobs {
		if j.storing {
			rows += len(j.chunks)
		}
	}
	return rows
}

// answerJob describes a job that has ended.
func (t *Tier) answerJob(j *job) answer {
	a := answer{ID: j.id, OK: j.outcomes(), Seconds: time.Since(j.started).Seconds(), Followed: j.followed}
	if t.evictions == nil || !j.storing {
		return a
	}
	for i, chunk := range j.chunks {
		kept := j.isKept(i)
		if j.followed {
			kept = t.evictions.settle(chunk.Key, kept)
		}
		a.Kept = append(a.Kept, kept)
	}
	return a
}

// isKept reports whether the connector has a store's chunk.
func (j *job) isKept(i int) bool { return j.storing && j.receipts[i].Done() && !j.receipts[i].Lost() }

// outcomes says which chunks were loaded, or accepted.
func (j *job) outcomes() []bool {
	ok := make([]bool, len(j.chunks))
	for i := range ok {
		if j.load != nil {
			ok[i] = j.load.States[i] == transfer.Verified
		} else {
			ok[i] = j.accepted[i] != sdk.Failed || j.isKept(i)
		}
	}
	return ok
}
