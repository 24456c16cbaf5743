package transfer

import (
	"slices"
	"time"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// job is one call, from the moment that it takes slots until it gives them back.
type job struct {
	Order
	stage    stage
	deadline time.Time
	// askAgain is when a postponed lookup is sent.
	askAgain time.Time
	// A load job carries load.Chunks[offset:], and keeps their results while it copies.
	load    *Load
	offset  int
	results []sdk.Result
}

type stage uint8

const (
	copying   stage = iota // the host is copying, and holds the blocks
	ready                  // the next Flush sends it
	sent                   // the connector has the slots
	cancelled              // it still has them, but nobody waits
	postponed              // a lookup that was answered "pending"
)

func (l *Ledger) open(op client.Op, chunks []Chunk) *job {
	l.lastID++
	j := &job{Order: Order{ID: l.lastID, Op: op, Chunks: chunks}}
	l.jobs = append(l.jobs, j)
	return j
}

// send puts a job into the next batch.
func (l *Ledger) send(j *job) {
	j.stage = ready
	l.orders.Calls = append(l.orders.Calls, j.Order)
}

func (l *Ledger) cancel(j *job) {
	j.stage = cancelled
	l.orders.Cancels = append(l.orders.Cancels, j.ID)
}

func (l *Ledger) find(id ID) *job {
	if i, ok := slices.BinarySearchFunc(l.jobs, id, func(j *job, id ID) int { return int(j.ID - id) }); ok {
		return l.jobs[i]
	}
	return nil
}

func (l *Ledger) remove(j *job) {
	l.jobs = slices.DeleteFunc(l.jobs, func(other *job) bool { return other == j })
}

// close is the one path on which a job's slots come back.
func (l *Ledger) close(j *job) {
	l.remove(j)
	for _, chunk := range j.Chunks {
		switch j.Op {
		case client.OpLoad:
			l.loads.slots.release(chunk.Slot)
		case client.OpStore:
			l.stores.slots.release(chunk.Slot)
			delete(l.stores.keys, chunk.Key)
		}
	}
}

func (l *Ledger) payload(chunk Chunk) int {
	return len(chunk.Blocks) * l.layout.Groups[chunk.Group].BlockBytes
}

func (l *Ledger) hold(chunk Chunk)    { l.pools[chunk.Group].Hold(chunk.Blocks...) }
func (l *Ledger) release(chunk Chunk) { l.pools[chunk.Group].Release(chunk.Blocks...) }

func (l *Ledger) releaseCopied(j *job) {
	for i, chunk := range slices.Backward(j.Chunks) {
		if j.Op == client.OpStore || j.results[i].Outcome == sdk.Loaded {
			l.release(chunk)
		}
	}
}
