package transfer

import (
	"cmp"
	"slices"
	"time"

	"github.com/kvhost/kvhost/host/internal/core/lookup"
	"github.com/kvhost/kvhost/host/internal/core/source"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// ID names a job. It is never reused.
type ID uint64

// Job is a call to make, or the copy between memory and the window that goes with it.
type Job struct {
	ID ID
	Op client.Op
	// A load or a store has Chunks, and any other call has Keys.
	Chunks []Chunk
	Keys   []sdk.Chunk
}

// Call returns the job as the connector gets it.
func (j Job) Call(window []byte) *client.Call {
	if j.Chunks == nil {
		return &client.Call{Op: j.Op, Chunks: j.Keys}
	}
	call := &client.Call{Op: j.Op, Chunks: make([]sdk.Chunk, len(j.Chunks))}
	for i, chunk := range j.Chunks {
		call.Chunks[i] = chunk.labelled(j.Op)
		call.Chunks[i].Value = chunk.Slot.Of(window)
	}
	return call
}

func (c Chunk) labelled(op client.Op) sdk.Chunk {
	return c.Label(op, sdk.Chunk{Key: c.Key, Group: c.Group, Position: c.Position})
}

// job is one call, from the moment that it takes slots until it gives them back.
type job struct {
	Job
	stage    stage
	sentAt   time.Time
	deadline time.Time

	// A lookup's slice matches its Keys. If it is postponed, it is sent at askAgain.
	slice    lookup.Slice
	askAgain time.Time

	// A load's indices say where in load.Chunks its chunks are. While it copies, it
	// keeps the connector's results, and which of its chunks the copy has.
	load    *Load
	indices []int
	results []sdk.Result
	copied  []int

	// flight is a load's or a store's part in measuring its source.
	flight source.Flight
}

// A store is copying, staged and then sent. A load is sent and then copying.
type stage uint8

const (
	copying   stage = iota // the host is copying, and pins the blocks
	staged                 // a store is in the window, and waits for its turn
	sent                   // the connector has the slots
	cancelled              // it still has them, but nobody waits
	postponed              // a lookup that was answered "pending"
)

// isOpen reports whether the connector owes a reply.
func (j *job) isOpen() bool { return j.stage == sent || j.stage == cancelled }

func (j *job) hasDeadline() bool { return j.stage == sent || j.stage == postponed }

func (t *Tracker) newJob(op client.Op, chunks []Chunk) *job {
	t.lastID++
	j := &job{Job: Job{ID: t.lastID, Op: op, Chunks: chunks}}
	t.jobs = append(t.jobs, j)
	return j
}

// send puts a call into the next batch.
func (t *Tracker) send(j *job, deadline time.Time) {
	j.stage = sent
	j.sentAt = t.now
	j.deadline = deadline
	t.batch.Calls = append(t.batch.Calls, j.Job)
}

func (t *Tracker) jobDeadline() time.Time { return t.now.Add(t.config.JobTimeout) }

func (t *Tracker) cancel(j *job) {
	j.stage = cancelled
	j.flight.Cancel(t.now)
	t.batch.Cancels = append(t.batch.Cancels, j.ID)
}

func (t *Tracker) find(id ID) *job {
	i, found := slices.BinarySearchFunc(t.jobs, id, func(j *job, id ID) int { return cmp.Compare(j.ID, id) })
	if !found {
		return nil
	}
	return t.jobs[i]
}

func (t *Tracker) count(op client.Op, stage stage) int {
	n := 0
	for _, j := range t.jobs {
		if j.Op == op && j.stage == stage {
			n++
		}
	}
	return n
}

// hasTurn reports whether the connector can start another job for a source, or
// another store. If leaveOne is set, these may not be all that it runs, so that
// something quicker never waits behind them.
func (t *Tracker) hasTurn(from *source.Source, leaveOne bool) bool {
	all := 0
	own := 0
	for _, j := range t.jobs {
		if j.isOpen() && j.flight.Source != nil {
			all++
			if j.flight.Source == from {
				own++
			}
		}
	}
	if leaveOne && t.concurrency > 2 && t.config.FixedJobs == 0 && own >= t.concurrency-1 {
		return false
	}
	return all < t.concurrency && !from.IsFull()
}

func (t *Tracker) remove(j *job) {
	t.jobs = slices.DeleteFunc(t.jobs, func(other *job) bool { return other == j })
}

// close is the one path on which a job's slots come back.
func (t *Tracker) close(j *job) {
	t.remove(j)
	j.flight.End()
	for _, chunk := range j.Chunks {
		switch j.Op {
		case client.OpLoad:
			t.loads.slots.release(chunk.Slot)
		case client.OpStore:
			t.stores.slots.release(chunk.Slot)
			t.forgetStore(chunk.Key)
		}
	}
}

func (t *Tracker) unpinCopied(j *job) {
	for i, chunk := range slices.Backward(j.Chunks) {
		if _, copied := slices.BinarySearch(j.copied, i); copied || j.Op == client.OpStore {
			t.pinner.Unpin(chunk.Group, chunk.Blocks)
		}
	}
}

// Delete drops keys at the connector. A store of one of them waits until that has ended.
func (t *Tracker) Delete(chunks []Chunk) {
	if !t.up || len(chunks) == 0 {
		return
	}
	j := t.newJob(client.OpDelete, nil)
	for _, chunk := range chunks {
		j.Keys = append(j.Keys, chunk.labelled(client.OpDelete))
	}
	t.send(j, t.jobDeadline())
}

// beingDeleted reports whether an open delete has one of the chunks' keys.
func (t *Tracker) beingDeleted(chunks []Chunk) bool {
	for _, j := range t.jobs {
		if j.Op != client.OpDelete {
			continue
		}
		for _, deleted := range j.Keys {
			if slices.ContainsFunc(chunks, func(chunk Chunk) bool { return chunk.Key == deleted.Key }) {
				return true
			}
		}
	}
	return false
}

func totalBytes(chunks []Chunk) int {
	bytes := 0
	for _, chunk := range chunks {
		bytes += chunk.Bytes
	}
	return bytes
}
