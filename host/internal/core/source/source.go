// Package source measures the places that chunks come from, such as a memory tier or a
// remote store, and limits the jobs that each has open. Every job measures its source, much
// as TCP's BBR measures a path:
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
package source

import "time"

// Source is what has been measured of one source. The zero value is taken to be instant.
type Source struct {
	latency time.Duration
	// bandwidth is in bytes a second; 0 until it has been measured.
	bandwidth float64
	// saturated is set once jobs have filled the link. Until then the bandwidth is a lower bound.
	saturated bool

	// mostJobs, if not 0, is how many jobs it may have open. See TimedOut.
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

	// These are fading sums of what recent loads took, or would have, and of computing the
	// same tokens. So a long prompt counts for more than a short one.
	loading, computing time.Duration
	tooSlow            bool
}

// Measured reports whether a job has delivered.
func (s *Source) Measured() bool { return s.bandwidth > 0 }

// Saturated reports whether it has shown how fast it can go.
func (s *Source) Saturated() bool { return s.saturated }

// Silent reports whether no job has done its work since one timed out.
func (s *Source) Silent() bool { return s.silent }

// Open returns the jobs that it has, and their bytes.
func (s *Source) Open() (jobs, bytes int) { return s.openJobs, s.openBytes }

// TransferTime returns how long some bytes take, without latency; 0 if that is not known.
func (s *Source) TransferTime(bytes int) time.Duration {
	if s.bandwidth == 0 {
		return 0
	}
	const longest = 24 * time.Hour // keeps sums from overflowing
	return time.Duration(min(float64(bytes)/s.bandwidth*float64(time.Second), float64(longest)))
}

// LoadTime returns how long some bytes would take if it had nothing else to do.
func (s *Source) LoadTime(bytes int) time.Duration { return max(s.latency, s.TransferTime(bytes)) }

// RoundBytes returns what it delivers in one round of concurrent jobs, up to a limit. A
// round lasts about one interval, but is never so short that it is mostly latency.
func (s *Source) RoundBytes(interval, jobTimeout time.Duration, limit int) int {
	round := min(max(interval, linkBound*s.latency), max(jobTimeout/2, s.latency))
	return int(min(s.bandwidth*round.Seconds(), float64(limit)))
}

// Outlook returns how long it needs for the bytes that are ahead of a load, and how soon
// anything at all can come from it. The first is negative while it is part of the way through
// the load's own jobs. The longer it has been silent beyond what its speed explains, the
// longer it is expected to stay so.
func (s *Source) Outlook(now time.Time, bytesAhead int, started bool) (backlog, earliest time.Duration) {
	backlog = s.TransferTime(bytesAhead)
	if s.openJobs == 0 {
		return backlog, s.latency
	}
	silence := now.Sub(s.progress)
	late := s.overdue(now)
	earliest = s.latency + late
	if started {
		earliest = max(s.latency-silence, late)
	}
	return backlog - min(silence, s.TransferTime(s.openBytes)) + late, earliest
}

// overdue returns how much longer it has been silent than its speed explains.
func (s *Source) overdue(now time.Time) time.Duration {
	if s.openJobs == 0 {
		return 0
	}
	return max(now.Sub(s.progress)-s.LoadTime(s.openBytes), 0)
}

// ProbeBytes returns how much a probe should load now, up to a limit, and whether one is due.
func (s *Source) ProbeBytes(now time.Time, jobTimeout time.Duration, limit int) (bytes int, due bool) {
	return probeRounds * s.RoundBytes(0, jobTimeout, limit), s.openJobs == 0 && !now.Before(s.nextProbe)
}

// Probed puts off the next probe, so that probes take a small share of a slow link's time.
func (s *Source) Probed(now time.Time, jobTimeout time.Duration, bytes int) {
	s.nextProbe = now.Add(min(max(probeRest*s.TransferTime(bytes), leastProbeRest), jobTimeout))
}

// TimedOut halves the jobs that it may have open. Jobs that share a link end together, so
// too many at once all miss a deadline that each alone would meet.
func (s *Source) TimedOut(now time.Time) {
	s.mostJobs = max(s.openJobs/2, 1)
	s.mostJobsSince = now
	s.silent = true
}

// IsFull reports whether it has all the jobs that its timeouts allow.
func (s *Source) IsFull() bool { return s.mostJobs > 0 && s.openJobs >= s.mostJobs }

// Compare records how long a load takes, and computing the same tokens. It decides nothing:
// the verdict is for operators.
func (s *Source) Compare(loading, computing time.Duration) {
	s.loading = s.loading/2 + loading
	s.computing = s.computing/2 + computing
	if float64(s.loading) > float64(s.computing)*payoffMargin {
		s.tooSlow = true
	} else if float64(s.loading)*payoffMargin < float64(s.computing) {
		s.tooSlow = false
	}
}

// Estimate is what an operator is told about a source.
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

// Estimate describes it under a name.
func (s *Source) Estimate(name string, now time.Time) Estimate {
	return Estimate{Source: name, Latency: s.latency + s.overdue(now), BytesPerSecond: s.bandwidth, BacklogBytes: s.openBytes, PaysOff: !s.tooSlow}
}
