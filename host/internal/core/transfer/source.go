package transfer

import (
	"math"
	"time"
)

// mostSources bounds the names that a connector can make the host remember.
const mostSources = 256

// source is the measured speed of one place that chunks come from, such as a memory
// tier or a remote store. Every job measures it, much as TCP's BBR measures a path:
//
//   - Bandwidth is all that the source delivered while the job was open, over the
//     job's time. Jobs that share a link thus measure the link, not their share of it.
//   - Latency is the time of a job that had none of ours ahead of it. A quicker job
//     lowers it at once.
//   - A job that took little more than the latency was too small to show the
//     bandwidth, and so can only raise it.
//   - A job that was cancelled shows only that the source is no quicker than that.
//
// Each sample moves an estimate halfway, so old ones fade within a few jobs.
type source struct {
	latency time.Duration
	// bandwidth is in bytes a second; 0 until it has been measured.
	bandwidth float64
	// saturated is set once jobs have filled the link. Until then the bandwidth is a lower bound.
	saturated bool

	// mostJobs, if not 0, is how many jobs it may have open. See timedOut.
	mostJobs int
	// mostJobsSince is when that last changed.
	mostJobsSince time.Time
	// silent is set from a timeout until a job does its work.
	silent bool

	openJobs  int
	openBytes int
	delivered int
	// progress is when it last delivered, or was given a job while it had none.
	progress  time.Time
	nextProbe time.Time

	payoff payoff
}

func (t *Tracker) source(name string) *source {
	if t.sources[name] == nil && len(t.sources) >= mostSources {
		name = ""
	}
	if t.sources[name] == nil {
		t.sources[name] = &source{}
	}
	return t.sources[name]
}

// transferTime returns how long some bytes take, without latency; 0 if that is not known.
func (s *source) transferTime(bytes int) time.Duration {
	if s.bandwidth == 0 {
		return 0
	}
	const longest = 24 * time.Hour // keeps sums from overflowing
	return time.Duration(min(float64(bytes)/s.bandwidth*float64(time.Second), float64(longest)))
}

// flight is one job's stay at its source.
type flight struct {
	source *source
	bytes  int
	sentAt time.Time
	// deliveredBefore is the source's total when the job was sent.
	deliveredBefore int
	first           bool
	ended           bool
}

func (s *source) takeOff(now time.Time, bytes int) flight {
	f := flight{source: s, bytes: bytes, sentAt: now, deliveredBefore: s.delivered, first: s.openJobs == 0}
	if f.first {
		s.progress = now
	}
	s.openJobs++
	s.openBytes += bytes
	return f
}

// end takes the job off its source, and reports whether it was still on it.
func (f *flight) end() bool {
	if f.source == nil || f.ended {
		return false
	}
	f.ended = true
	f.source.openJobs--
	f.source.openBytes -= f.bytes
	return true
}

// took is never 0, although a virtual clock may not have moved.
func (f *flight) took(now time.Time) time.Duration { return max(now.Sub(f.sentAt), time.Microsecond) }

// land ends a job. One that delivered nothing says nothing about speed.
func (f *flight) land(now time.Time, delivered int) {
	if !f.end() || delivered == 0 {
		return
	}
	s := f.source
	s.delivered += delivered
	s.progress = now
	took := f.took(now)
	rate := float64(s.delivered-f.deliveredBefore) / took.Seconds()
	switch {
	case s.bandwidth == 0:
		s.bandwidth = rate
		s.latency = took
	case rate > s.bandwidth:
		s.saturated = s.saturated && rate < 2*s.bandwidth
		s.bandwidth = rate
	case took > 2*s.latency:
		s.saturated = true
		s.bandwidth = math.Sqrt(s.bandwidth * rate)
	}
	if took < s.latency {
		s.latency = took
	} else if f.first {
		s.latency = (s.latency + took) / 2
	}
}

// cutShort ends a job that was cancelled.
func (f *flight) cutShort(now time.Time) {
	if !f.end() {
		return
	}
	s := f.source
	took := f.took(now)
	if s.delivered == f.deliveredBefore && f.first {
		s.latency = max(s.latency, took)
	}
	most := float64(s.delivered-f.deliveredBefore+s.openBytes+f.bytes) / took.Seconds()
	if most < s.bandwidth {
		s.bandwidth = math.Sqrt(s.bandwidth * most)
	}
}

// timedOut halves the jobs that a source may have open. Jobs that share a link end
// together, so too many at once all miss a deadline that each alone would meet.
func (s *source) timedOut(now time.Time) {
	s.mostJobs = max(s.openJobs/2, 1)
	s.mostJobsSince = now
	s.silent = true
}

// isFull reports whether a source has all the jobs that its timeouts allow.
func (s *source) isFull() bool { return s.mostJobs > 0 && s.openJobs >= s.mostJobs }

// deliver lands a job that did its work. If its source was full, that may have one more
// job, provided that twice as many would still end well in time. Slower jobs earn one now
// and then, since only a try shows whether they share a link.
func (t *Tracker) deliver(f *flight, bytes int) {
	s := f.source
	quick := f.took(t.now) < t.config.JobTimeout/3
	dueForATry := t.now.Sub(s.mostJobsSince) >= 3*t.config.JobTimeout
	if s.isFull() && (quick || dueForATry) {
		s.mostJobs++
		s.mostJobsSince = t.now
	}
	s.silent = false
	f.land(t.now, bytes)
}

const (
	mostJobChunks = 1024
	mostJobBytes  = 32 << 20
	// leastBulkBytes keeps jobs from being needlessly small where nobody races them.
	leastBulkBytes = 4 << 20
)

// jobSize adds up a job's chunks. The first always fits.
type jobSize struct{ limit, chunks, bytes int }

func (s *jobSize) fits(chunk Chunk) bool {
	return s.chunks == 0 || s.chunks < mostJobChunks && s.bytes+chunk.Bytes <= s.limit
}

func (s *jobSize) add(chunk Chunk) {
	s.chunks++
	s.bytes += chunk.Bytes
}

// roundBytes returns what a source delivers in one round of concurrent jobs. A round
// lasts about one interval, but is never so short that it is mostly latency.
func (t *Tracker) roundBytes(from *source, interval time.Duration) int {
	round := min(max(interval, 2*from.latency), max(t.config.JobTimeout/2, from.latency))
	return int(min(from.bandwidth*round.Seconds(), float64(t.loads.slots.size)))
}

// jobBytes returns one job's share of a round. A full set of jobs fits the window.
func (t *Tracker) jobBytes(roundBytes int) int {
	if t.config.FixedJobBytes > 0 {
		return t.config.FixedJobBytes
	}
	return min(min(roundBytes, t.loads.slots.size)/t.concurrency, mostJobBytes)
}

// bulkJobBytes sizes a job that nobody races: large, but well inside its deadline.
func (t *Tracker) bulkJobBytes(from *source) int {
	return t.jobBytes(max(t.roundBytes(from, t.config.JobTimeout/4), leastBulkBytes*t.concurrency))
}
