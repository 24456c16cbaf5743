package transfer

import (
	"maps"
	"slices"
	"time"
)

// Forecast returns how long from now each chunk of a load should take to arrive; 0
// for those that are not Wanted. It reuses into. A source that has never been
// measured is taken to be instant, until it is late.
func (t *Tracker) Forecast(load *Load, into []time.Duration) []time.Duration {
	into = into[:0]
	var from *source
	var name string
	var ahead, earliest, arrival time.Duration
	for i, chunk := range load.Chunks {
		if load.States[i] != Wanted {
			into = append(into, 0)
			continue
		}
		if from == nil || chunk.Source != name {
			name = chunk.Source
			from = t.source(name)
			var backlog time.Duration
			backlog, earliest = t.outlook(from, load)
			ahead += backlog
		}
		ahead += from.transferTime(chunk.Bytes)
		arrival = max(arrival, ahead, earliest)
		into = append(into, arrival)
	}
	return into
}

// MayBeQuicker reports whether a load's source has yet to show how fast it can go.
func (t *Tracker) MayBeQuicker(load *Load) bool { return !t.source(load.Chunks[0].Source).saturated }

// FirstArrival returns how long the first chunk should take, if these were loaded now.
func (t *Tracker) FirstArrival(chunks []Chunk) time.Duration {
	return t.Forecast(newLoad(chunks), nil)[0]
}

// LastArrival returns how long all of them should take.
func (t *Tracker) LastArrival(chunks []Chunk) time.Duration {
	return t.Forecast(newLoad(chunks), nil)[len(chunks)-1]
}

// outlook returns how long a source needs for what is ahead of a load, and how soon
// anything at all can come from it. The first is negative while the source is part of
// the way through the load's own jobs. The longer it has been silent beyond what its
// speed explains, the longer it is expected to stay so.
func (t *Tracker) outlook(from *source, load *Load) (backlog, earliest time.Duration) {
	ahead := 0
	for _, j := range t.jobs {
		if j.flight.source == from && !j.flight.ended && j.load != load {
			ahead += j.flight.bytes
		}
	}
	older := true
	for _, other := range t.loads.active {
		older = older && other != load
		goesFirst := other.wantedBytes < load.wantedBytes || other.wantedBytes == load.wantedBytes && older
		if goesFirst && other.hasUnsent() && t.source(other.Chunks[other.next].Source) == from {
			ahead += min(other.wantedBytes, totalBytes(other.Chunks[other.next:]))
		}
	}
	backlog = from.transferTime(ahead)
	if from.openJobs == 0 {
		return backlog, from.latency
	}
	silence := t.now.Sub(from.progress)
	busy := from.transferTime(from.openBytes)
	late := from.overdue(t.now)
	earliest = max(from.latency-silence, late)
	if !load.started {
		earliest = from.latency + late
	}
	return backlog - min(silence, busy) + late, earliest
}

// overdue returns how much longer a source has been silent than its speed explains.
func (s *source) overdue(now time.Time) time.Duration {
	if s.openJobs == 0 {
		return 0
	}
	return max(now.Sub(s.progress)-max(s.latency, s.transferTime(s.openBytes)), 0)
}

// LoadTime returns how long some bytes would take from a source that had nothing else to do.
func (t *Tracker) LoadTime(name string, bytes int) time.Duration {
	from := t.source(name)
	return max(from.latency, from.transferTime(bytes))
}

// payoff compares recent loads from a source with computing the same tokens.
type payoff struct {
	// These are fading sums, so that a long prompt counts for more than a short one.
	loading, computing time.Duration
	tooSlow            bool
}

// Judge records that computing some chunks would take a time, beside what their
// source would. It decides nothing: the verdict is for operators.
func (t *Tracker) Judge(chunks []Chunk, computing time.Duration) {
	p := &t.source(chunks[0].Source).payoff
	p.loading = p.loading/2 + t.LastArrival(chunks)
	p.computing = p.computing/2 + computing
	// The margins keep a source near break-even from changing sides with every load.
	if p.loading > p.computing*5/4 {
		p.tooSlow = true
	} else if p.loading < p.computing*4/5 {
		p.tooSlow = false
	}
}

// Estimate is what is known about a source.
type Estimate struct {
	// Source is empty for a connector that names none.
	Source string
	// Latency includes the time by which its open jobs are overdue.
	Latency time.Duration
	// BytesPerSecond is 0 until it has been measured.
	BytesPerSecond float64
	// BacklogBytes is what it has been asked for and has not delivered.
	BacklogBytes int
	// PaysOff is false while loading from it takes longer than computing.
	PaysOff bool
}

// Estimates returns those of all sources, by name.
func (t *Tracker) Estimates() []Estimate {
	var estimates []Estimate
	for _, name := range slices.Sorted(maps.Keys(t.sources)) {
		s := t.sources[name]
		estimates = append(estimates, Estimate{
			Source:         name,
			Latency:        s.latency + s.overdue(t.now),
			BytesPerSecond: s.bandwidth,
			BacklogBytes:   s.openBytes,
			PaysOff:        !s.payoff.tooSlow,
		})
	}
	return estimates
}
