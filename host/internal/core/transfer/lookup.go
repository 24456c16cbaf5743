package transfer

import (
	"slices"
	"time"

	"github.com/kvhost/kvhost/host/internal/core/lookup"
	"github.com/kvhost/kvhost/host/internal/core/source"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
	"github.com/kvhost/kvhost/sdk/supervise"
)

// Lookup is what StartLookup returns.
type Lookup = lookup.Lookup

// lookups turns the table's slices into jobs.
type lookups struct {
	*lookup.Table
	// hints are the eviction hints that go with the next batch, unless they are withdrawn.
	hints   []hint
	breaker supervise.Breaker
}

type hint struct {
	sdk.Chain
	lookup *Lookup
}

// CanLoad reports whether lookups and loads are worth starting.
func (t *Tracker) CanLoad() bool { return t.canLookUp() && !t.loads.breaker.IsOpen(t.now) }

func (t *Tracker) canLookUp() bool {
	return t.up && !t.paused && t.config.Role.Loads() && !t.lookups.breaker.IsOpen(t.now)
}

// LookupLatency returns how long the connector has lately taken to answer.
func (t *Tracker) LookupLatency() time.Duration { return t.lookups.Latency() }

// StartLookup asks for keys, head first, sharing those that others already wait for.
// With a chain id, they also go to the connector as that request's eviction hint.
// The caller must Withdraw the lookup.
func (t *Tracker) StartLookup(chunks []sdk.Chunk, chain uint64) *Lookup {
	started := t.lookups.Start(chunks, t.CanLoad())
	t.hint(chunks, chain, started)
	return started
}

// Hint sends a request's eviction hint, and asks nothing.
func (t *Tracker) Hint(chunks []sdk.Chunk, chain uint64) { t.hint(chunks, chain, nil) }

func (t *Tracker) hint(chunks []sdk.Chunk, chain uint64, of *Lookup) {
	if t.up && chain != 0 && len(chunks) > 0 {
		t.lookups.hints = append(t.lookups.hints, hint{sdk.Chain{ID: chain, Chunks: chunks}, of})
	}
}

// Withdraw ends a request's interest in a lookup, which may be nil.
func (t *Tracker) Withdraw(l *Lookup) {
	if l != nil {
		t.lookups.hints = slices.DeleteFunc(t.lookups.hints, func(h hint) bool { return h.lookup == l })
		t.lookups.Withdraw(l)
	}
}

func (t *Tracker) flushLookups() {
	for _, h := range t.lookups.hints {
		t.batch.Hints = append(t.batch.Hints, h.Chain)
	}
	t.lookups.hints = nil

	for {
		i := slices.IndexFunc(t.jobs, func(j *job) bool { return j.stage == postponed && !t.now.Before(j.askAgain) })
		if i < 0 {
			break
		}
		j := t.jobs[i]
		t.close(j)
		t.sendSlice(t.lookups.Awaited(j.slice), j.deadline)
	}

	for t.count(client.OpLookup, sent) < source.OpenSlices && t.lookups.Prepare() {
		if !t.lookups.breaker.Allow(t.now) {
			if t.count(client.OpLookup, sent)+t.count(client.OpLookup, postponed) == 0 {
				t.lookups.GiveUpUnsent() // No probe is under way that could close it.
			}
			return
		}
		t.sendSlice(t.lookups.NextSlice(), t.now.Add(t.config.LookupTimeout))
	}
}

func (t *Tracker) sendSlice(slice lookup.Slice, deadline time.Time) {
	if len(slice) > 0 {
		j := t.newJob(client.OpLookup, nil)
		j.slice = slice
		j.Keys = slice.Chunks()
		t.send(j, deadline)
	}
}

// lookupEnded takes the answers of a cancelled call too: they are true, and a request
// that is computing may still save something.
func (t *Tracker) lookupEnded(j *job, reply client.Reply) {
	pending := reply.Err == nil && t.lookups.Answer(j.slice, reply.Results)
	switch {
	case j.stage == cancelled: // It was counted when it timed out.
	case reply.Err != nil:
		t.lookupFailed(j, reply.Verdict())
	case pending:
		j.stage = postponed
		j.askAgain = t.now.Add(source.PendingDelay)
		return
	default:
		t.lookups.Measure(j.slice, t.now.Sub(j.sentAt), t.config.LookupTimeout)
		t.record(&t.lookups.breaker, j.sentAt, client.Worked)
	}
	t.close(j)
}

// lookupFailed gives up on every lookup that waits for one of a call's keys.
func (t *Tracker) lookupFailed(j *job, verdict client.Verdict) {
	t.Counts.LookupFailures++
	t.record(&t.lookups.breaker, j.sentAt, verdict)
	t.lookups.Measure(j.slice, t.now.Sub(j.sentAt), t.config.LookupTimeout)
	t.lookups.GiveUp(j.slice)
}
