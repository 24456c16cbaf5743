package transfer

import (
	"time"

	"github.com/kvhost/kvhost/host/internal/core/source"
)

// jobSize adds up a job's chunks. The first always fits.
type jobSize struct{ limit, chunks, bytes int }

func (s *jobSize) fits(chunk Chunk) bool {
	return s.chunks == 0 || s.chunks < source.MostJobChunks && s.bytes+chunk.Bytes <= s.limit
}

func (s *jobSize) add(chunk Chunk) {
	s.chunks++
	s.bytes += chunk.Bytes
}

func (t *Tracker) roundBytes(from *source.Source, interval time.Duration) int {
	return from.RoundBytes(interval, t.config.JobTimeout, t.loads.slots.size)
}

// jobBytes returns one job's share of a round. A full set of jobs fits the window.
func (t *Tracker) jobBytes(roundBytes int) int {
	if t.config.FixedJobBytes > 0 {
		return t.config.FixedJobBytes
	}
	return min(min(roundBytes, t.loads.slots.size)/t.concurrency, source.MostJobBytes)
}

// bulkJobBytes sizes a job that nobody races: large, but well inside its deadline.
func (t *Tracker) bulkJobBytes(from *source.Source) int {
	return t.jobBytes(max(t.roundBytes(from, t.config.JobTimeout/source.BulkRounds), source.LeastBulkBytes*t.concurrency))
}

// loadJobBytes sizes a load's next job, or returns 0 if that should wait. Jobs that
// share a link end together, so a raced load keeps only one round of them open.
func (t *Tracker) loadJobBytes(load *Load, from *source.Source) int {
	const oneChunk = 1
	if load.options.Interval == 0 {
		return t.bulkJobBytes(from)
	}
	round := t.roundBytes(from, min(load.options.Interval, source.LongestRound))
	if !from.Measured() {
		round = load.wantedBytes / source.BlindRounds
	}
	switch jobs, bytes := from.Open(); {
	case jobs == 0 && load.wantedBytes > round:
		return oneChunk // By itself, it shows the source's latency.
	case jobs >= source.LeastOpenJobs && bytes >= round && t.hasOpenJob(load):
		return 0
	}
	return max(t.jobBytes(round), oneChunk)
}
