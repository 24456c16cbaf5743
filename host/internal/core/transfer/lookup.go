package transfer

import (
	"slices"
	"time"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// pendingDelay is the pause before a key that was pending is asked for again.
const pendingDelay = 2 * time.Millisecond

// Query is one request's interest in a list of keys. A nil Query has no hits.
type Query struct {
	chunks     []sdk.Chunk
	hits       []bool
	unanswered int
	// chain, if not 0, makes the keys an eviction hint too.
	chain uint64
}

// Done reports whether every key has an answer, or has been given up on.
func (q *Query) Done() bool { return q == nil || q.unanswered == 0 }

// Hit reports whether the connector said that it has the i-th key.
func (q *Query) Hit(i int) bool { return q != nil && i < len(q.hits) && q.hits[i] }

// Forget withdraws the hits on keys that could not be loaded after all.
func (q *Query) Forget(keys map[sdk.Key]bool) {
	for i := 0; q != nil && i < len(q.chunks); i++ {
		q.hits[i] = q.hits[i] && !keys[q.chunks[i].Key]
	}
}

type lookups struct {
	// questions holds only keys without an answer. An answer goes to those who
	// waited for it and is not kept, so a newer request never gets a stale miss.
	questions map[sdk.Key]*question
	unsent    []*question
	// missed holds who was told "miss", so that a request that waits long in the
	// queue still learns of what this host stores meanwhile.
	missed  map[sdk.Key][]asker
	hints   []*Query
	breaker breaker
}

type question struct {
	chunk  sdk.Chunk
	askers []asker
	// generation is the call whose answer counts; 0 until the question is sent.
	generation ID
}

type asker struct {
	query *Query
	index int
}

// Ask starts a lookup, sharing keys that others already wait for. With a chain id,
// the keys also go to the connector as that request's eviction hint.
func (l *Ledger) Ask(chunks []sdk.Chunk, chain uint64) *Query {
	query := &Query{chunks: chunks, hits: make([]bool, len(chunks)), chain: chain}
	if l.up && chain != 0 && len(chunks) > 0 {
		l.lookups.hints = append(l.lookups.hints, query)
	}
	if !l.CanLoad() {
		return query
	}
	query.unanswered = len(chunks)
	for i, chunk := range chunks {
		q := l.lookups.questions[chunk.Key]
		if q == nil {
			q = &question{chunk: chunk}
			l.lookups.questions[chunk.Key], l.lookups.unsent = q, append(l.lookups.unsent, q)
		}
		q.askers = append(q.askers, asker{query, i})
	}
	return query
}

// Withdraw ends a request's interest. Keys that nobody else waits for are not
// sent, and if they have been, their answers are dropped.
func (l *Ledger) Withdraw(query *Query) {
	l.lookups.hints = slices.DeleteFunc(l.lookups.hints, func(hint *Query) bool { return hint == query })
	if query == nil {
		return
	}
	query.unanswered = 0
	own := func(a asker) bool { return a.query == query }
	for _, chunk := range query.chunks {
		if q := l.lookups.questions[chunk.Key]; q != nil {
			if q.askers = slices.DeleteFunc(q.askers, own); len(q.askers) == 0 {
				delete(l.lookups.questions, chunk.Key)
			}
		}
		if others := slices.DeleteFunc(l.lookups.missed[chunk.Key], own); len(others) > 0 {
			l.lookups.missed[chunk.Key] = others
		} else {
			delete(l.lookups.missed, chunk.Key)
		}
	}
}

// stored turns the misses on a key into hits.
func (l *Ledger) stored(key sdk.Key) {
	for _, a := range l.lookups.missed[key] {
		a.query.hits[a.index] = true
	}
	delete(l.lookups.missed, key)
}

func (l *Ledger) flushLookups() {
	for _, query := range l.lookups.hints {
		l.orders.Hints = append(l.orders.Hints, sdk.Chain{ID: query.chain, Chunks: query.chunks})
	}
	l.lookups.hints = nil

	l.sendQuestions(l.lookups.unsent, time.Time{})
	l.lookups.unsent = nil
	for _, j := range slices.Clone(l.jobs) {
		if j.stage == postponed && !l.now.Before(j.askAgain) {
			l.close(j)
			l.sendQuestions(l.openQuestions(j), j.deadline)
		}
	}
}

// sendQuestions starts a lookup, whose deadline is zero unless it asks again.
func (l *Ledger) sendQuestions(questions []*question, deadline time.Time) {
	questions = slices.DeleteFunc(questions, func(q *question) bool { return len(q.askers) == 0 })
	if len(questions) == 0 {
		return
	}
	j := l.open(client.OpLookup, make([]Chunk, len(questions)))
	for i, q := range questions {
		q.generation, j.Chunks[i] = j.ID, Chunk{Key: q.chunk.Key, Group: q.chunk.Group, Position: q.chunk.Position}
	}
	j.deadline = deadline
	l.send(j)
}

// current returns the question that a call's answer for a key would settle.
func (l *Ledger) current(j *job, key sdk.Key) *question {
	if q := l.lookups.questions[key]; q != nil && q.generation == j.ID {
		return q
	}
	return nil
}

func (l *Ledger) openQuestions(j *job) (open []*question) {
	for _, chunk := range j.Chunks {
		if q := l.current(j, chunk.Key); q != nil {
			open = append(open, q)
		}
	}
	return open
}

func (l *Ledger) lookupEnded(j *job, results []sdk.Result, err error) {
	if err != nil || j.stage == cancelled {
		l.fail(j, err)
		l.close(j)
		return
	}
	pending := false
	for i, chunk := range j.Chunks {
		switch q := l.current(j, chunk.Key); {
		case q == nil:
		case results[i].Outcome == sdk.Pending:
			pending = true
		default:
			l.answer(q, results[i].Outcome == sdk.Hit)
		}
	}
	if pending {
		j.stage, j.askAgain = postponed, l.now.Add(pendingDelay)
		return
	}
	l.record(&l.lookups.breaker, true)
	l.close(j)
}

func (l *Ledger) answer(q *question, hit bool) {
	for _, a := range q.askers {
		a.query.hits[a.index] = hit
		a.query.unanswered--
	}
	if !hit {
		l.lookups.missed[q.chunk.Key] = append(q.askers, l.lookups.missed[q.chunk.Key]...)
	}
	q.askers = nil
	delete(l.lookups.questions, q.chunk.Key)
}

func (l *Ledger) missAll(questions []*question) {
	for _, q := range questions {
		if len(q.askers) > 0 {
			l.answer(q, false)
		}
	}
}
