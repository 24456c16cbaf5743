package transfer

import (
	"maps"
	"slices"
	"time"

	"github.com/kvhost/kvhost/host/internal/core/source"
)

// source returns what is measured under a name that a lookup gave.
func (t *Tracker) source(name string) *source.Source {
	if t.sources[name] == nil && len(t.sources) >= source.MostSources {
		name = ""
	}
	if t.sources[name] == nil {
		t.sources[name] = &source.Source{}
	}
	return t.sources[name]
}

// Forecast returns how long from now each chunk of a load should take to arrive; 0
// for those that are not Wanted. It reuses into. A source that has never been
// measured is taken to be instant, until it is late.
func (t *Tracker) Forecast(load *Load, into []time.Duration) []time.Duration {
	into = into[:0]
	var from *source.Source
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
			backlog, earliest = from.Outlook(t.now, t.bytesAhead(from, load), load.started)
			ahead += backlog
		}
		ahead += from.TransferTime(chunk.Bytes)
		arrival = max(arrival, ahead, earliest)
		into = append(into, arrival)
	}
	return into
}

// MayBeQuicker reports whether a load's source has yet to show how fast it can go.
func (t *Tracker) MayBeQuicker(load *Load) bool { return !t.source(load.Chunks[0].Source).Saturated() }

// FirstArrival returns how long the first chunk should take, if these were loaded now.
func (t *Tracker) FirstArrival(chunks []Chunk) time.Duration {
	return t.Forecast(newLoad(chunks), nil)[0]
}

// LastArrival returns how long all of them should take.
func (t *Tracker) LastArrival(chunks []Chunk) time.Duration {
	return t.Forecast(newLoad(chunks), nil)[len(chunks)-1]
}

// bytesAhead returns what a source has to deliver to others before it gets to a load.
func (t *Tracker) bytesAhead(from *source.Source, load *Load) int {
	ahead := 0
	for _, j := range t.jobs {
		if j.flight.Source == from && j.load != load {
			ahead += j.flight.OpenBytes()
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
	return ahead
}

// LoadTime returns how long some bytes would take from a source that had nothing else to do.
func (t *Tracker) LoadTime(name string, bytes int) time.Duration {
	return t.source(name).LoadTime(bytes)
}

// Judge records that computing some chunks would take a time, beside what their
// source would. It decides nothing: the verdict is for operators.
func (t *Tracker) Judge(chunks []Chunk, computing time.Duration) {
	t.source(chunks[0].Source).Compare(t.LastArrival(chunks), computing)
}

// Estimate is what Estimates returns.
type Estimate = source.Estimate

// Estimates returns those of all sources, by name.
func (t *Tracker) Estimates() []Estimate {
	var estimates []Estimate
	for _, name := range slices.Sorted(maps.Keys(t.sources)) {
		estimates = append(estimates, t.sources[name].Estimate(name, t.now))
	}
	return estimates
}
