package transfer

import (
	"slices"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// Load brings chunks into blocks that only their requester can see. The requester
// holds those blocks until the load is Done or abandoned; from then on nothing
// writes to them but a copy under way, which holds them itself.
type Load struct {
	Chunks []Chunk
	// Verified says which chunks arrived and matched their seals.
	Verified []bool
	Done     bool
	// Faulted is set if something went wrong, as opposed to a chunk having been
	// evicted since the lookup.
	Faulted bool

	next    int // the first chunk without a slot
	running int // jobs
}

type loads struct {
	waiting []*Load
	slots   slots
	breaker breaker
}

// CanLoad reports whether lookups and loads are worth starting.
func (l *Ledger) CanLoad() bool {
	return l.up && !l.paused && l.config.Role.Loads() && !l.lookups.breaker.resting(l.now) && !l.loads.breaker.resting(l.now)
}

// Load starts a load, which streams through the window in the order of its chunks.
// The caller has checked CanLoad.
func (l *Ledger) Load(chunks []Chunk) *Load {
	load := &Load{Chunks: chunks, Verified: make([]bool, len(chunks))}
	l.loads.waiting = append(l.loads.waiting, load)
	return load
}

// Abandon ends a load whose requester is gone.
func (l *Ledger) Abandon(load *Load) { l.finishLoad(load, false) }

func (l *Ledger) flushLoads() {
	for len(l.loads.waiting) > 0 {
		load := l.loads.waiting[0]
		chunks := l.assignSlots(&l.loads.slots, load.Chunks[load.next:])
		if len(chunks) == 0 {
			return
		}
		j := l.open(client.OpLoad, chunks)
		j.load, j.offset = load, load.next
		l.send(j)
		load.running++
		if load.next += len(chunks); load.next == len(load.Chunks) {
			l.stopWaiting(load)
		}
	}
}

func (l *Ledger) loadEnded(j *job, results []sdk.Result, err error) {
	if err != nil || j.stage == cancelled || j.load.Done {
		if err != nil {
			l.fail(j, err)
		}
		l.close(j)
		return
	}
	j.stage, j.results = copying, results
	scatter := Order{ID: j.ID, Op: client.OpLoad}
	for i, chunk := range j.Chunks {
		if results[i].Outcome == sdk.Loaded {
			l.hold(chunk)
			scatter.Chunks = append(scatter.Chunks, chunk)
		}
	}
	l.orders.Copies = append(l.orders.Copies, scatter)
}

func (l *Ledger) scattered(j *job, verified []bool) {
	var rejected []Chunk
	load, faulted, whole := j.load, false, true
	for i, chunk := range j.Chunks {
		result, ok := j.results[i], false
		if result.Outcome == sdk.Loaded {
			ok, verified = verified[0], verified[1:]
		}
		switch {
		case ok:
			l.countLoaded(chunk, result.Source)
		case result.Outcome == sdk.Missing:
			l.Counts.Evicted++
		case result.Outcome == sdk.Loaded:
			rejected = append(rejected, Chunk{Key: chunk.Key, Group: chunk.Group, Position: chunk.Position})
			fallthrough
		default:
			faulted = true
		}
		load.Verified[j.offset+i], whole = ok && !load.Done, whole && ok
	}
	l.close(j)
	l.record(&l.loads.breaker, !faulted)
	if len(rejected) > 0 {
		// Deleted at the source, so that the next store heals the key.
		l.Counts.Rejected += int64(len(rejected))
		l.send(l.open(client.OpDelete, rejected))
	}
	if load.Done {
		return
	}
	if !whole {
		// Nothing after a gap is of use, but jobs before it may still be running.
		load.next, load.Faulted = len(load.Chunks), load.Faulted || faulted
		l.stopWaiting(load)
	}
	if load.running--; load.running == 0 && load.next == len(load.Chunks) {
		l.finishLoad(load, false)
	}
}

func (l *Ledger) countLoaded(chunk Chunk, source string) {
	const mostSources = 256 // The names are the connector's, so they are bounded here.
	bytes, bySource := int64(l.payload(chunk)), l.Counts.LoadedBytesBySource
	l.Counts.LoadedBytes[chunk.Group] += bytes
	if source != "" && (len(bySource) < mostSources || bySource[source] > 0) {
		bySource[source] += bytes
	}
}

func (l *Ledger) finishLoad(load *Load, faulted bool) {
	if load.Done {
		return
	}
	load.Done, load.Faulted = true, load.Faulted || faulted
	if load.Faulted {
		l.Counts.LoadFailures++
	}
	l.stopWaiting(load)
}

func (l *Ledger) stopWaiting(load *Load) {
	l.loads.waiting = slices.DeleteFunc(l.loads.waiting, func(other *Load) bool { return other == load })
}

func (l *Ledger) failWaitingLoads() {
	for len(l.loads.waiting) > 0 {
		l.finishLoad(l.loads.waiting[0], true)
	}
}
