package tier

import (
	"time"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk"
)

// The engine waits for whatever it is told is a hit, so there is no race here. Instead,
// once the engine's speed is known, a lookup is answered after at most a small share of
// the time that computing its keys would take, and with misses wherever loading would
// take longer than computing.
const (
	waitShare = 10
	// mostSources bounds the hits whose source is remembered.
	mostSources = 1 << 16
)

type lookup struct {
	*transfer.Lookup
	keys []sdk.Chunk
	// deadline, if not zero, is when the engine gets the answers that there are.
	deadline time.Time
	// answered is set once it has them. The lookup goes on, to measure the connector.
	answered bool
}

func (t *Tier) observeStep(r request) {
	work := make([]kv.Work, len(r.Prefills))
	for i, span := range r.Prefills {
		work[i] = kv.Work{From: span[0], To: span[1]}
	}
	t.speed.Observe(work, time.Duration(r.Seconds*float64(time.Second)))
}

func (t *Tier) isWeighing() bool { return t.weighs && t.speed.Measured() }

// span returns the tokens that the chunks from one position to another cover.
func (t *Tier) span(first, last sdk.Chunks) (from, to sdk.Tokens) {
	return sdk.Tokens(first) * t.chunkTokens, sdk.Tokens(last+1) * t.chunkTokens
}

// startLookup takes keys in order of position.
func (t *Tier) startLookup(r request) {
	l := &lookup{keys: make([]sdk.Chunk, len(r.wrapped))}
	for i, key := range r.wrapped {
		l.keys[i] = sdk.Chunk{Key: key, Position: r.Positions[i]}
	}
	l.Lookup = t.tracker.StartLookup(l.keys, r.Chain)
	if t.isWeighing() && len(l.keys) > 0 {
		wait := t.speed.Time(t.span(l.keys[0].Position, l.keys[len(l.keys)-1].Position))/waitShare + t.speed.Step()
		if t.tracker.LookupLatency() > wait {
			wait = 0
		}
		l.deadline = t.tracker.Now().Add(wait)
	} else if r.Seconds > 0 {
		l.deadline = t.tracker.Now().Add(time.Duration(r.Seconds * float64(time.Second)))
	}
	t.lookups[r.ID] = l
}

// withdraw ends a lookup. The tracker keeps even an answered one's misses until then.
func (t *Tier) withdraw(id int64) {
	if l := t.lookups[id]; l != nil {
		t.tracker.Withdraw(l.Lookup)
		delete(t.lookups, id)
	}
}

func (t *Tier) answerLookups() []answer {
	var answers []answer
	for id, l := range t.lookups {
		overdue := !l.deadline.IsZero() && !t.tracker.Now().Before(l.deadline)
		if !l.answered && (l.Done() || overdue) {
			l.answered = true
			answers = append(answers, answer{ID: id, OK: t.hits(l)})
		}
		if l.Done() {
			t.withdraw(id)
		}
	}
	return answers
}

// hits says which of a lookup's keys the engine should load.
func (t *Tier) hits(l *lookup) []bool {
	hits := make([]bool, len(l.keys))
	var chunks []transfer.Chunk
	for i, key := range l.keys {
		hits[i] = l.Hit(i)
		if hits[i] {
			chunks = append(chunks, transfer.Chunk{Key: key.Key, Position: key.Position, Bytes: t.rows.size, Source: l.Source(i)})
		}
	}
	if len(chunks) > 0 && t.isWeighing() && !t.worthLoading(chunks) {
		clear(hits)
		return hits
	}
	if len(t.sources) > mostSources {
		clear(t.sources)
	}
	for _, chunk := range chunks {
		t.sources[chunk.Key] = chunk.Source
	}
	return hits
}

func (t *Tier) worthLoading(chunks []transfer.Chunk) bool {
	from, to := t.span(chunks[0].Position, chunks[len(chunks)-1].Position)
	computing := t.speed.Time(from, to)
	t.tracker.Judge(chunks, computing)
	if t.tracker.LastArrival(chunks) <= computing {
		return true
	}
	t.overtaken += int64(to - from)
	t.tracker.Probe(chunks)
	return false
}
