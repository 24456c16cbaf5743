// Package transfer tracks everything between the host and its connector: the jobs
// of lookups, loads and stores, their window slots and their deadlines.
//
// It is pure. Events go in through Replied, Copied, Tick, Up and Down; work comes out
// through Flush; and a connector.Session does the talking and the copying.
//
// The tracker never sends the connector more jobs than that can run at once. The
// rest wait here, where they have no deadline to miss, cost nothing to cancel, and
// can be passed by more urgent ones.
package transfer

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/lookup"
	"github.com/kvhost/kvhost/host/internal/core/source"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
	"github.com/kvhost/kvhost/sdk/supervise"
)

// Config sets a tracker's limits.
type Config struct {
	Role                      sdk.Role
	LookupTimeout, JobTimeout time.Duration
	// Groups is how many cache groups chunks may belong to.
	Groups int
	// Sealer decides the length of a slot, and what a copy does to the bytes.
	Sealer client.Sealer
	// MaxWaitingStoreBytes, if not 0, bounds what stores pin while they wait for the
	// window. It is for an engine that cannot say when it needs its memory back.
	MaxWaitingStoreBytes int
	// FixedJobs and FixedJobBytes, if not 0, replace the tracker's own choice of how
	// many jobs are open and how much each carries. They are for measuring a connector.
	FixedJobs, FixedJobBytes int
}

// Pinner keeps the blocks of a chunk from being reused while a transfer needs them.
type Pinner interface {
	Pin(group int, blocks []kv.Block)
	Unpin(group int, blocks []kv.Block)
}

// Chunk is a key and where its bytes are, in the engine's memory and in the window.
type Chunk struct {
	Key      sdk.Key
	Group    int
	Position sdk.Chunks
	kv.Attributes
	// Bytes is the length of all Blocks together. Chunks may differ in it.
	Bytes int
	// Blocks are a store's sources or a load's destinations, of equal length. A load
	// checks but does not keep the bytes for kv.NoBlock.
	Blocks []kv.Block
	// Source is, in a load, the one that the lookup named.
	Source string
	// Accepted, if not nil, gets a store's outcome: sdk.Stored or sdk.Declined.
	Accepted *sdk.Outcome
	// Slot is the tracker's to set.
	Slot Slot
}

// Batch is what one Flush asks for.
type Batch struct {
	Hints   []sdk.Chain
	Calls   []Job
	Cancels []ID
	// TimedOut has the kind of each call that has missed its deadline.
	TimedOut []client.Op
	// Copies go into the window for a store, and out of it for a load.
	Copies []Job
}

// Counts is what has happened so far.
type Counts struct {
	// StoredBytes and LoadedBytes are KV bytes, by group.
	StoredBytes, LoadedBytes []int64
	// LoadedBytesBySource is by the child and tier that the connector named.
	LoadedBytesBySource map[string]int64
	// These count chunks.
	Rejected, Evicted, Declined, Dropped int64
	// These count calls.
	LookupFailures, StoreFailures, Timeouts, StrayReplies int64
	// LoadFailures counts loads, however many calls each took.
	LoadFailures int64
	// BreakerOpenings counts the times that a circuit breaker has opened.
	BreakerOpenings int64
}

// Tracker is the state of all transfers. It starts with its connector down.
type Tracker struct {
	Counts Counts

	config Config
	pinner Pinner
	now    time.Time
	up     bool
	paused bool
	// concurrency is how many loads and stores the connector runs at once.
	concurrency int
	lastID      ID
	jobs        []*job // by ID
	batch       Batch

	lookups lookups
	loads   loads
	stores  stores
	// sources holds the measured speed of each source that a lookup has named.
	sources map[string]*source.Source
}

// New returns an empty tracker.
func New(config Config, pinner Pinner) *Tracker {
	breaker := supervise.Breaker{
		Threshold: source.BreakerFailures,
		Backoff:   supervise.Backoff{First: source.BreakerFirst, Longest: source.BreakerLongest},
	}
	return &Tracker{
		Counts: Counts{
			StoredBytes:         make([]int64, config.Groups),
			LoadedBytes:         make([]int64, config.Groups),
			LoadedBytesBySource: map[string]int64{},
		},
		config:  config,
		pinner:  pinner,
		lookups: lookups{Table: lookup.NewTable(), breaker: breaker},
		loads:   loads{breaker: breaker, unreadable: map[sdk.Key]bool{}},
		stores:  stores{keys: map[sdk.Key]bool{}, receipts: map[sdk.Key][]*Receipt{}, breaker: breaker},
		sources: map[string]*source.Source{},
	}
}

// Up records that a connector has started, with an empty window of at least
// [MinWindowBytes] and the concurrency that it declared.
func (t *Tracker) Up(windowBytes, concurrency int) {
	t.up = true
	t.concurrency = cmp.Or(t.config.FixedJobs, concurrency)
	t.stores.slots, t.loads.slots = splitWindow(t.config.Sealer, windowBytes)
}

var (
	errGone    = errors.New("the connector is gone")
	errTimeout = errors.New("timed out")
)

// Down records that the connector is gone and can touch no slot. No copy may be running.
func (t *Tracker) Down() {
	t.up = false
	t.dropAllStores()
	for len(t.jobs) > 0 {
		j := t.jobs[0]
		if j.stage == copying {
			t.unpinCopied(j)
		}
		t.end(j, client.Reply{Err: errGone})
	}
	t.lookups.GiveUpUnsent()
	for len(t.loads.active) > 0 {
		load := t.loads.active[0]
		load.GivenUp = true
		t.fault(load, client.Failed)
		t.Abandon(load)
	}
	t.batch = Batch{}
	t.lookups.hints = nil
}

// Pause starts no more lookups, loads or stores until Resume, so that the tracker
// becomes Idle while requests go on.
func (t *Tracker) Pause() {
	t.paused = true
	t.dropAllStores()
}

// Resume ends a Pause.
func (t *Tracker) Resume() { t.paused = false }

// Now returns the time of the latest Tick. It is the core's only clock.
func (t *Tracker) Now() time.Time { return t.now }

// Sealer returns the one that slots are sized for.
func (t *Tracker) Sealer() client.Sealer { return t.config.Sealer }

// JobTimeout returns how long a load or a store may take.
func (t *Tracker) JobTimeout() time.Duration { return t.config.JobTimeout }

// LookupTimeout returns how long a lookup may take.
func (t *Tracker) LookupTimeout() time.Duration { return t.config.LookupTimeout }

// Flush starts all that can start, and returns what there is to do.
func (t *Tracker) Flush() Batch {
	if t.up {
		t.flushLookups()
		t.flushLoads()
		t.flushStores()
	}
	batch := t.batch
	t.batch = Batch{}
	return batch
}

// Cancelled reports whether a call is open although nobody waits for it.
func (t *Tracker) Cancelled(id ID) bool {
	j := t.find(id)
	return j != nil && j.stage == cancelled
}

// Replied ends a call. Results match its chunks one to one unless err is set.
func (t *Tracker) Replied(id ID, results []sdk.Result, err error) {
	j := t.find(id)
	if j == nil || !j.isOpen() {
		t.Counts.StrayReplies++
		return
	}
	t.end(j, client.Reply{Results: results, Err: err})
}

func (t *Tracker) end(j *job, reply client.Reply) {
	switch j.Op {
	case client.OpLookup:
		t.lookupEnded(j, reply)
	case client.OpLoad:
		t.loadEnded(j, reply)
	case client.OpStore:
		t.storeEnded(j, reply)
	default:
		t.close(j)
	}
}

// Copied ends a copy. For a load, verified says which of its chunks matched their seals.
func (t *Tracker) Copied(id ID, verified []bool) {
	j := t.find(id)
	t.unpinCopied(j)
	if j.Op == client.OpLoad {
		t.loadCopied(j, verified)
	} else {
		t.storeCopied(j)
	}
}

// Advance moves the clock to the time of an event, and fires no deadline.
func (t *Tracker) Advance(now time.Time) {
	if now.After(t.now) {
		t.now = now
	}
}

// Tick moves the clock and fires deadlines. A timeout lets requests move on, but
// frees no slot: the connector may still write there.
func (t *Tracker) Tick(now time.Time) {
	t.Advance(now)
	overdue := func(j *job) bool { return j.hasDeadline() && !now.Before(j.deadline) }
	for {
		i := slices.IndexFunc(t.jobs, overdue)
		if i < 0 {
			break
		}
		t.timeOut(t.jobs[i])
	}
	t.expireLoads()
}

// TimeOut fails a call as if its deadline had passed. It is for a clock that stands
// still while the connector works.
func (t *Tracker) TimeOut(id ID) {
	if j := t.find(id); j != nil && j.stage == sent {
		t.timeOut(j)
	}
}

func (t *Tracker) timeOut(j *job) {
	t.Counts.Timeouts++
	t.batch.TimedOut = append(t.batch.TimedOut, j.Op)
	if j.stage == postponed {
		t.end(j, client.Reply{Err: errTimeout})
		return
	}
	if j.flight.Source != nil && t.config.FixedJobs == 0 {
		j.flight.Source.TimedOut(t.now)
	}
	t.cancel(j)
	switch j.Op {
	case client.OpLookup:
		t.lookupFailed(j, client.Failed)
	case client.OpLoad:
		t.loadFailed(j, client.Failed)
	case client.OpStore:
		t.storeFailed(j, client.Failed)
	}
}

// NextDeadline returns when Tick and Flush must next be called; zero if never.
func (t *Tracker) NextDeadline() time.Time {
	var next time.Time
	for _, j := range t.jobs {
		if j.hasDeadline() {
			next = Earlier(next, j.deadline)
		}
		if j.stage == postponed {
			next = Earlier(next, j.askAgain)
		}
	}
	for _, load := range t.loads.active {
		next = Earlier(next, load.deadline)
	}
	return next
}

// Earlier returns the earlier of two deadlines, of which zero stands for never.
func Earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// record tells a circuit breaker the verdict on a call. A store that refuses is in order.
func (t *Tracker) record(breaker *supervise.Breaker, began time.Time, verdict client.Verdict) {
	if verdict != client.Failed {
		breaker.Succeed(began)
	} else if breaker.Fail(began, t.now) > 0 {
		t.Counts.BreakerOpenings++
	}
}

// BreakerOpen reports whether any kind of call is kept from the connector.
func (t *Tracker) BreakerOpen() bool { return t.now.Before(t.BreakerOpenUntil()) }

// BreakerOpenUntil returns when that ends, which may be in the past.
func (t *Tracker) BreakerOpenUntil() time.Time {
	ends := []time.Time{t.lookups.breaker.OpenUntil(), t.loads.breaker.OpenUntil(), t.stores.breaker.OpenUntil()}
	return slices.MaxFunc(ends, time.Time.Compare)
}

// Backlogged reports whether a load or a store waits for other jobs to end.
func (t *Tracker) Backlogged() bool {
	return len(t.stores.waiting) > 0 || t.count(client.OpStore, staged) > 0 || slices.ContainsFunc(t.loads.active, (*Load).hasUnsent)
}

// Copying reports whether a copy pins blocks, which it will soon give back.
func (t *Tracker) Copying() bool {
	return slices.ContainsFunc(t.jobs, func(j *job) bool { return j.stage == copying })
}

// Idle reports whether the tracker holds no job, key, slot or block.
func (t *Tracker) Idle() bool {
	return t.lookups.Idle() && len(t.jobs)+len(t.lookups.hints)+len(t.loads.active)+len(t.stores.keys) == 0 &&
		t.loads.slots.used+t.stores.slots.used == 0
}
