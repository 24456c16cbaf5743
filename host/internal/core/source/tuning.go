package source

import "time"

// The tuning numbers of lookups, loads and stores. None of them bears on how long a request
// may wait; those are in package race.
const (
	// Lookups.

	// LeastSliceKeys and MostSliceKeys bound the keys in one call.
	LeastSliceKeys = 64
	MostSliceKeys  = 4096
	// OpenSlices is how many such calls are open at once.
	OpenSlices = 4
	// PendingDelay is the pause before a key that was pending is asked for again.
	PendingDelay = 2 * time.Millisecond

	// The size of jobs.

	// MostJobChunks and MostJobBytes bound one job.
	MostJobChunks = 1024
	MostJobBytes  = 32 << 20
	// LeastBulkBytes keeps jobs from being needlessly small where nobody races them.
	LeastBulkBytes = 4 << 20
	// BulkRounds is how many rounds of such jobs fit the job timeout.
	BulkRounds = 4
	// LongestRound is how long a short load may find the link taken by a raced one.
	LongestRound = 250 * time.Millisecond
	// BlindRounds is how many rounds a load is cut into while its source is not measured.
	BlindRounds = 8
	// LeastOpenJobs are kept open for a raced load, so that latency overlaps transfer.
	LeastOpenJobs = 2
	// MostStagedJobs bounds the stores that are in the window and not yet sent. Tiny chunks
	// could otherwise queue up more work than a slow connector ever finishes.
	MostStagedJobs = 64

	// Measuring.

	// linkBound is how many latencies a job must last to show the bandwidth.
	linkBound = 2
	// probeRounds of jobs are enough to show that a source is quicker than was thought.
	probeRounds = 2
	// probeRest is how many times its own length passes between two probes, and
	// leastProbeRest the shortest such pause.
	probeRest      = 4
	leastProbeRest = time.Second
	// payoffMargin keeps a source near break-even from changing sides with every load.
	payoffMargin = 1.25
	// MostSources bounds the names that a connector can make the host remember.
	MostSources = 256

	// Failures.

	// quickShare is how many jobs must fit the job timeout, one after another, for a source
	// that has timed out to be given one more at once. Otherwise that takes retryTimeouts.
	quickShare    = 3
	retryTimeouts = 3
	// BreakerFailures in a row open a circuit breaker, for a time that grows from
	// BreakerFirst to BreakerLongest.
	BreakerFailures = 8
	BreakerFirst    = 250 * time.Millisecond
	BreakerLongest  = 5 * time.Second
	// MostUnreadable bounds the keys that are remembered as having failed to load.
	MostUnreadable = 1 << 16
)
