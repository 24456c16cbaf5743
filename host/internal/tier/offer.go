package tier

import (
	"time"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/race"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk"
)

// Which hit is the engine told of?
//
// The longest that the connector has, if it fits and pays.
//
// It must fit the engine's rows all at once, for every group, or its own chunks would evict
// each other. Requests that do not fit together take turns, for as long as their credit lasts.
//
// It pays if loading is quicker than computing, and the request can afford to wait for the
// first usable part. For a hybrid model that is the whole, since a hit needs the window at
// its end. So there a long hit is offered in stages, each paid for by those before it.
//
// That needs windows inside the hit, which vLLM keeps only if it is asked to. Without them
// the bound would rule out every store that is not ten times quicker than computing. So such
// a load may go on for as long as it keeps to its forecast. This is the one exception to the
// bound: if the store fails part of the way, the time until then is lost too.

// hitRounds is how many of the engine's rounds a hit costs after its lookup.
const hitRounds = 2

// offer returns a request's answer, unless a better one is worth waiting for. Once the
// lookup is due, any hit will do.
func (t *Tier) offer(l *lookup, due bool) (a answer, ready bool) {
	v := l.visit
	if !l.call.Done() && !due {
		// A connector that is known to answer too late is not waited for at all.
		if t.mayWait(v, t.tracker.LookupLatency()-t.tracker.Now().Sub(l.started)) {
			return a, false
		}
		v.shortfall = tooSlow
		return answer{OK: make([]bool, len(l.keys))}, true
	}
	t.collect(l)
	free := t.rows.count() - t.rowsBeingStored()
	longest := t.longestHit(l, func(sdk.Tokens) bool { return true })
	inTurn := t.longestHit(l, t.fits(v, free))
	end := t.longestHit(l, t.fits(v, free-(t.reserved-v.reserved)))
	v.offered = max(v.offered, longest)

	switch {
	case !due && (t.awaitsHandOff(l, longest) || t.isStoringAMiss(l)):
		return a, false
	case end < inTurn && (!due || end == 0) && t.mayWait(v, 0):
		return a, false
	case !l.call.Done() && end == 0 && !v.handOff.Decodes && t.mayWait(v, 0):
		return a, false
	case end < longest:
		v.shortfall = tooFewRows
	}
	if end == 0 {
		return answer{OK: make([]bool, len(l.keys))}, true
	}
	return t.weigh(l, end), true
}

// longestHit returns 0 unless it goes beyond what the request has.
func (t *Tier) longestHit(l *lookup, allowed func(end sdk.Tokens) bool) sdk.Tokens {
	if end := t.layout.longestHit(l.places, func(i int) bool { return l.found[i] }, allowed); end > l.from {
		return end
	}
	return 0
}

func (t *Tier) fits(v *visit, rows int) func(end sdk.Tokens) bool {
	return func(end sdk.Tokens) bool { return t.rowsOfHit(v, end) <= rows }
}

func (t *Tier) rowsOfHit(v *visit, end sdk.Tokens) int {
	rows := t.layout.rows(v.local, end)
	if end == v.prompt && t.layout.isHybrid() {
		// The last token is computed again, so a window may begin one chunk sooner.
		rows += len(t.layout.groups)
	}
	return rows
}

// isStoringAMiss reports whether a key is on its way to the connector, as after a reset.
func (t *Tier) isStoringAMiss(l *lookup) bool {
	for i, key := range l.keys {
		if !l.found[i] && t.tracker.Storing(key.Key) {
			return true
		}
	}
	return false
}

// weigh offers as much of a hit as pays.
func (t *Tier) weigh(l *lookup, end sdk.Tokens) answer {
	v := l.visit
	stage := end
	if t.weighs {
		stage = t.affordableHit(l, end)
	}
	a := answer{OK: make([]bool, len(l.keys))}
	if stage == 0 {
		v.shortfall = tooSlow
		t.overtaken += int64(end - l.from)
		t.tracker.Probe(t.chunksOfHit(l, end))
		return a
	}
	// The engine picks what it needs among them, and can fall back on an earlier window.
	for i, p := range l.places {
		a.OK[i] = l.found[i] && p.end <= stage
	}
	t.reserve(v, t.rowsOfHit(v, stage))
	if stage < end {
		a.Upto = stage
		l.from = stage
		l.paused = true
		t.addCalls(v, -1)
	}
	return a
}

// affordableHit returns where the next load should end; 0 if the request should compute.
func (t *Tier) affordableHit(l *lookup, end sdk.Tokens) sdk.Tokens {
	v := l.visit
	chunks := t.chunksOfHit(l, end)
	if len(chunks) == 0 {
		return end
	}
	if t.speed.Measured() && !t.pays(v, chunks, l.from, end) {
		return 0
	}
	if !t.layout.isHybrid() {
		if t.mayWait(v, t.tracker.FirstArrival(chunks)) {
			return end
		}
		return 0
	}
	if stage := t.longestStage(l, end); stage > 0 {
		return stage
	}
	loading := t.tracker.LastArrival(chunks)
	if loading > t.speed.Time(l.from, end)*3/4 || !t.mayWait(v, t.tracker.FirstArrival(chunks)) {
		return 0
	}
	v.stake = loading
	return end
}

// longestStage returns the end of a hit whose whole load a request can afford to lose; 0 if
// there is none. Each leaves a margin.
func (t *Tier) longestStage(l *lookup, end sdk.Tokens) sdk.Tokens {
	for chunks := t.chunksOfHit(l, end); len(chunks) > 0; chunks = t.chunksOfHit(l, end) {
		if t.mayWait(l.visit, t.tracker.LastArrival(chunks)*5/4) {
			return end
		}
		half := (l.from + end) / 2
		end = t.longestHit(l, func(end sdk.Tokens) bool { return end <= half })
	}
	return 0
}

// pays reports whether to load the tokens [from, to). The rounds that a hit costs delay one
// request, whereas computing holds up all that are in the engine.
func (t *Tier) pays(v *visit, chunks []transfer.Chunk, from, to sdk.Tokens) bool {
	computing := t.speed.Time(from, to)
	t.tracker.Judge(chunks, computing)
	rounds := hitRounds * v.round / time.Duration(max(len(t.visits), 1))
	return race.WorthLoading(v.account, t.tracker.LastArrival(chunks)+rounds, computing)
}

// chunksOfHit returns only those that the engine would load.
func (t *Tier) chunksOfHit(l *lookup, end sdk.Tokens) []transfer.Chunk {
	var chunks []transfer.Chunk
	for i, p := range l.places {
		if key := l.keys[i]; p.isNeededAt(end) && p.end > l.from {
			chunks = append(chunks, transfer.Chunk{Key: key.Key, Position: key.Position, Bytes: t.rows.size, Source: t.sources[key.Key], Attributes: kv.Attributes{Peer: key.Peer}})
		}
	}
	return chunks
}

// resumeLookups lets a request's next stage be offered, now that a load has ended.
func (t *Tier) resumeLookups(v *visit) {
	for _, l := range t.lookups {
		if l.visit == v && l.paused {
			l.paused = false
			t.addCalls(v, 1)
			v.account.Waited += v.round // Each further stage costs one.
		}
	}
}
