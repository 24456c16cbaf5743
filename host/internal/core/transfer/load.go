package transfer

import (
	"cmp"
	"slices"
	"time"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/source"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
	"github.com/kvhost/kvhost/sdk/supervise"
)

// ChunkState is what has become of one chunk of a load.
type ChunkState uint8

// A chunk is Wanted until it reaches one of the other states, and then stays in that.
const (
	Wanted   ChunkState = iota
	Verified            // its bytes are in its blocks, and matched their seal
	Lost                // the connector no longer has it, or has it damaged
	Dropped             // it was given up on; the connector may still have it
)

// Load brings chunks into blocks that only their requester can see. The requester
// holds a chunk's blocks while it is Wanted. From then on nothing writes to them but
// a copy under way, which pins them itself.
type Load struct {
	// Chunks are sent in order, and States matches them.
	Chunks []Chunk
	States []ChunkState
	// Faulted is set if something went wrong, as opposed to a chunk having been
	// evicted since the lookup.
	Faulted bool
	// GivenUp is set if the tracker dropped chunks, after a failed call or at the deadline.
	GivenUp bool

	options         LoadOptions
	began, deadline time.Time
	// blamed is set once it has counted towards the circuit breaker.
	blamed bool
	// next is the first chunk that has not been sent or passed over.
	next    int
	started bool
	// wanted counts the Wanted chunks, and wantedBytes their bytes.
	wanted      int
	wantedBytes int
	// verified lists the chunks that TakeVerified has not returned yet.
	verified []int
}

// LoadOptions says how a load's requester is going to wait for it.
type LoadOptions struct {
	// Interval is for a requester that uses chunks as they come. Jobs are sized to
	// arrive about that often, and the load has no deadline but those of its jobs.
	// With 0, jobs are large, and the whole load is given up after the job timeout.
	Interval time.Duration
}

func newLoad(chunks []Chunk) *Load {
	return &Load{Chunks: chunks, States: make([]ChunkState, len(chunks)), wanted: len(chunks), wantedBytes: totalBytes(chunks)}
}

// Done reports whether no chunk is Wanted any more.
func (l *Load) Done() bool { return l.wanted == 0 }

// Started reports whether any of it has been sent.
func (l *Load) Started() bool { return l.started }

// TakeVerified returns the indices of the chunks verified since the last call.
func (l *Load) TakeVerified() []int {
	verified := l.verified
	l.verified = nil
	return verified
}

func (l *Load) hasUnsent() bool {
	for l.next < len(l.Chunks) && l.States[l.next] != Wanted {
		l.next++
	}
	return l.next < len(l.Chunks)
}

type loads struct {
	// active are those that are not Done, oldest first.
	active  []*Load
	slots   slots
	breaker supervise.Breaker
	// unreadable keys failed to load. That says nothing of the stored bytes, so those are
	// deleted only when there is a fresh copy to store.
	unreadable map[sdk.Key]bool
}

// StartLoad takes over at least one chunk. The caller has just checked CanLoad.
func (t *Tracker) StartLoad(chunks []Chunk, options LoadOptions) *Load {
	load := newLoad(chunks)
	load.options = options
	load.began = t.now
	t.loads.breaker.Allow(t.now) // If it is half open, this load is its one probe.
	if options.Interval == 0 {
		load.deadline = t.jobDeadline()
	}
	t.loads.active = append(t.loads.active, load)
	return load
}

// Probe measures the source of some chunks by loading a part of them into nothing,
// unless it is busy or was probed a short while ago. It is how a source that was judged
// too slow to use gets another chance, without a request waiting for it.
func (t *Tracker) Probe(chunks []Chunk) {
	from := t.source(chunks[0].Source)
	enough, due := from.ProbeBytes(t.now, t.config.JobTimeout, t.loads.slots.size)
	if !due || !t.CanLoad() {
		return
	}
	var probe []Chunk
	bytes := 0
	for _, chunk := range chunks {
		chunk.Blocks = []kv.Block{kv.NoBlock}
		probe = append(probe, chunk)
		bytes += chunk.Bytes
		if bytes >= enough {
			break
		}
	}
	from.Probed(t.now, t.config.JobTimeout, bytes)
	t.StartLoad(probe, LoadOptions{Interval: time.Nanosecond})
}

// IsMostly reports whether some chunks make up at least half of what the load has yet to
// bring, and that at least half of them.
func (l *Load) IsMostly(chunks []Chunk) bool {
	bytes := totalBytes(chunks)
	if 2*bytes < l.wantedBytes || 2*l.wantedBytes < bytes {
		return false
	}
	keys := make(map[sdk.Key]bool, len(chunks))
	for _, chunk := range chunks {
		keys[chunk.Key] = true
	}
	shared := 0
	for i, chunk := range l.Chunks {
		if l.States[i] == Wanted && keys[chunk.Key] {
			shared += chunk.Bytes
		}
	}
	return 2*shared >= max(l.wantedBytes, bytes)
}

// Drop gives up on one chunk, whose blocks the requester may then release. A job
// that carries it goes on until CancelUnwanted, and so still measures its source.
func (t *Tracker) Drop(load *Load, i int) { t.settle(load, i, Dropped) }

// Abandon drops every chunk of a load, and cancels its jobs.
func (t *Tracker) Abandon(load *Load) {
	for i := range load.Chunks {
		t.Drop(load, i)
	}
	t.cancelWhere(func(j *job) bool { return j.load == load })
}

// AbandonLoads abandons them all, probes too.
func (t *Tracker) AbandonLoads() {
	for len(t.loads.active) > 0 {
		t.Abandon(t.loads.active[0])
	}
}

// CancelUnwanted cancels the jobs whose chunks have all been dropped.
func (t *Tracker) CancelUnwanted() {
	t.cancelWhere(func(j *job) bool {
		return !slices.ContainsFunc(j.indices, func(i int) bool { return j.load.States[i] == Wanted })
	})
}

func (t *Tracker) cancelWhere(matches func(*job) bool) {
	for _, j := range t.jobs {
		if j.Op == client.OpLoad && j.stage == sent && matches(j) {
			t.cancel(j)
		}
	}
}

func (t *Tracker) expireLoads() {
	for i := len(t.loads.active) - 1; i >= 0; i-- {
		load := t.loads.active[i]
		if load.deadline.IsZero() || t.now.Before(load.deadline) {
			continue
		}
		// A silent source gets few jobs, so they start too late to time out by themselves.
		if t.source(load.Chunks[0].Source).Silent() {
			t.blame(load, client.Failed)
		}
		load.GivenUp = true
		t.Abandon(load)
	}
}

// settle is the one path on which a chunk stops being Wanted.
func (t *Tracker) settle(load *Load, i int, state ChunkState) {
	if load.States[i] != Wanted {
		return
	}
	load.States[i] = state
	load.wanted--
	load.wantedBytes -= load.Chunks[i].Bytes
	if state == Verified {
		load.verified = append(load.verified, i)
	}
	if load.Done() {
		t.loads.active = slices.DeleteFunc(t.loads.active, func(other *Load) bool { return other == load })
	}
}

// flushLoads gives each turn to the load with the least left, so that a short one
// never waits for a long one.
func (t *Tracker) flushLoads() {
	for {
		var shortest *Load
		for _, load := range t.loads.active {
			if !load.hasUnsent() || shortest != nil && shortest.wantedBytes <= load.wantedBytes {
				continue
			}
			from := t.source(load.Chunks[load.next].Source)
			if t.hasTurn(from, len(t.sources) > 1) && t.loadJobBytes(load, from) > 0 {
				shortest = load
			}
		}
		if shortest == nil || !t.sendLoadJob(shortest) {
			return
		}
	}
}

func (t *Tracker) hasOpenJob(load *Load) bool {
	return slices.ContainsFunc(t.jobs, func(j *job) bool { return j.load == load && j.stage == sent })
}

// sendLoadJob sends a load's next chunks from one source, if the window has room.
func (t *Tracker) sendLoadJob(load *Load) bool {
	name := load.Chunks[load.next].Source
	from := t.source(name)
	size := jobSize{limit: t.loadJobBytes(load, from)}
	var indices []int
	for load.hasUnsent() {
		chunk := &load.Chunks[load.next]
		if chunk.Source != name || !size.fits(*chunk) || !t.loads.slots.assign(chunk) {
			break
		}
		size.add(*chunk)
		indices = append(indices, load.next)
		load.next++
	}
	if len(indices) == 0 {
		return false
	}

	// Whatever the load's order, a call lists each group's chunks by position.
	slices.SortFunc(indices, func(a, b int) int {
		return cmp.Or(cmp.Compare(load.Chunks[a].Group, load.Chunks[b].Group), cmp.Compare(load.Chunks[a].Position, load.Chunks[b].Position))
	})
	chunks := make([]Chunk, len(indices))
	for n, i := range indices {
		chunks[n] = load.Chunks[i]
	}
	j := t.newJob(client.OpLoad, chunks)
	j.load = load
	j.indices = indices
	j.flight = from.Send(t.now, size.bytes)
	load.started = true
	t.send(j, t.jobDeadline())
	return true
}

func (t *Tracker) loadEnded(j *job, reply client.Reply) {
	if j.stage == cancelled {
		t.close(j)
		return
	}
	if reply.Err != nil {
		t.loadFailed(j, reply.Verdict())
		t.close(j)
		return
	}
	scatter := Job{ID: j.ID, Op: client.OpLoad, Chunks: make([]Chunk, 0, len(j.Chunks))}
	delivered := 0
	for n, chunk := range j.Chunks {
		if reply.Results[n].Outcome != sdk.Loaded {
			continue
		}
		delivered += chunk.Bytes
		if j.load.States[j.indices[n]] == Wanted {
			t.pinner.Pin(chunk.Group, chunk.Blocks)
			j.copied = append(j.copied, n)
			scatter.Chunks = append(scatter.Chunks, chunk)
		}
	}
	j.flight.Deliver(t.now, t.config.JobTimeout, delivered)
	j.stage = copying
	j.results = slices.Clone(reply.Results)
	t.batch.Copies = append(t.batch.Copies, scatter)
}

// loadFailed follows a call that failed as a whole. The rest of its load is not
// sent, since the connector is unlikely to do better with that.
func (t *Tracker) loadFailed(j *job, verdict client.Verdict) {
	load := j.load
	if !load.Done() {
		load.GivenUp = true
		t.fault(load, verdict)
	}
	for _, i := range j.indices {
		t.Drop(load, i)
	}
	for i := load.next; i < len(load.Chunks); i++ {
		t.Drop(load, i)
	}
}

// fault counts a load in which something went wrong.
func (t *Tracker) fault(load *Load, verdict client.Verdict) {
	if !load.Faulted {
		load.Faulted = true
		t.Counts.LoadFailures++
	}
	t.blame(load, verdict)
}

// blame tells the circuit breaker of a call's verdict. A load fails once at most, so that one
// damaged prompt cannot open it.
func (t *Tracker) blame(load *Load, verdict client.Verdict) {
	if !load.blamed {
		load.blamed = verdict == client.Failed
		t.record(&t.loads.breaker, load.began, verdict)
	}
}

// loadCopied settles a job's chunks. A gap does not end the load: the chunks on
// both sides of it are still of use, and damaged ones must all be found.
func (t *Tracker) loadCopied(j *job, verified []bool) {
	load := j.load
	var rejected []Chunk
	for n, result := range j.results {
		if result.Outcome == sdk.Missing {
			t.Counts.Evicted++
		} else if result.Outcome != sdk.Loaded && len(t.loads.unreadable) < source.MostUnreadable {
			t.loads.unreadable[j.Chunks[n].Key] = true
		}
	}
	for k, n := range j.copied {
		delete(t.loads.unreadable, j.Chunks[n].Key)
		if verified[k] {
			t.countLoaded(j.Chunks[n], j.results[n].Source)
			t.settle(load, j.indices[n], Verified)
		} else {
			rejected = append(rejected, j.Chunks[n])
			j.results[n].Outcome = sdk.Failed
		}
	}
	verdict := client.Reply{Results: j.results}.Verdict()
	t.blame(load, verdict)
	for n, result := range j.results {
		if result.Outcome == sdk.Loaded {
			continue
		}
		if result.Outcome != sdk.Missing {
			t.fault(load, verdict)
		}
		t.settle(load, j.indices[n], Lost)
	}
	t.close(j)
	// Deleted at the source, so that the next store heals the key.
	t.Counts.Rejected += int64(len(rejected))
	t.Delete(rejected)
}

func (t *Tracker) countLoaded(chunk Chunk, name string) {
	bySource := t.Counts.LoadedBytesBySource
	t.Counts.LoadedBytes[chunk.Group] += int64(chunk.Bytes)
	if name != "" && (len(bySource) < source.MostSources || bySource[name] > 0) {
		bySource[name] += int64(chunk.Bytes)
	}
}
