// Package transfer keeps the books of everything between the host and its
// connector: lookups, jobs, window slots and deadlines.
//
// It is pure. Events go in through Replied, Copied, Tick, Up and Down; orders come
// out through Flush; and somebody else does the talking and the copying.
package transfer

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/kvhost/kvhost/host/internal/core/blockpool"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// Config sets a ledger's limits.
type Config struct {
	Role sdk.Role
	// WindowBytes is at least [MinWindowBytes].
	WindowBytes               int
	LookupTimeout, JobTimeout time.Duration
	// StoreShare is the fraction of a pool that stores may hold while they wait for slots.
	StoreShare float64
}

// ID names a job. It is never reused.
type ID uint64

// Chunk is a key and where its bytes are, in the pools and in the window.
type Chunk struct {
	Key      sdk.Key
	Group    int
	Position sdk.Chunks
	// Blocks are a store's sources or a load's destinations. A load checks but
	// does not keep the bytes for kv.NoBlock.
	Blocks []kv.Block
	Slot   Slot
	// Accepted, if not nil, is set once the connector has stored or declined the chunk.
	Accepted *bool
}

// Order is a call to make, or a copy between the pools and the window: into the
// window for a store, out of it for a load.
type Order struct {
	ID     ID
	Op     client.Op
	Chain  uint64
	Chunks []Chunk
}

// Orders is what one Flush asks for. All but the copies form one batch.
type Orders struct {
	Hints   []sdk.Chain
	Calls   []Order
	Cancels []ID
	Copies  []Order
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
	// Rests counts the times that a failing connector was left alone for a while.
	Rests int64
}

// Ledger is the state of all transfers. It starts with its connector down.
type Ledger struct {
	Counts Counts

	config Config
	layout *kv.Layout
	pools  blockpool.Set
	now    time.Time
	up     bool
	paused bool
	lastID ID
	jobs   []*job // by ID
	orders Orders

	lookups lookups
	loads   loads
	stores  stores
}

// New returns an empty ledger over the pools.
func New(config Config, layout *kv.Layout, pools blockpool.Set) *Ledger {
	groups := len(layout.Groups)
	l := &Ledger{config: config, layout: layout, pools: pools}
	l.Counts = Counts{StoredBytes: make([]int64, groups), LoadedBytes: make([]int64, groups), LoadedBytesBySource: map[string]int64{}}
	l.lookups.questions, l.lookups.missed = map[sdk.Key]*question{}, map[sdk.Key][]asker{}
	l.stores.keys, l.stores.waitingBlocks = map[sdk.Key]bool{}, make([]int, groups)
	l.stores.slots, l.loads.slots = splitWindow(config.WindowBytes)
	return l
}

// Up records that a connector has started, with an empty window.
func (l *Ledger) Up() { l.up = true }

// Pause starts no more lookups, loads or stores until Resume, so that the ledger
// becomes Idle while requests go on.
func (l *Ledger) Pause() {
	l.paused = true
	l.ShedStores()
}

// Resume ends a Pause.
func (l *Ledger) Resume() { l.paused = false }

var (
	errGone    = errors.New("the connector is gone")
	errTimeout = errors.New("timed out")
)

// Down records that the connector is gone and can touch no slot. No copy may be running.
func (l *Ledger) Down() {
	l.up, l.orders = false, Orders{}
	for len(l.jobs) > 0 {
		j := l.jobs[0]
		if j.stage == copying {
			l.releaseCopied(j)
		}
		l.end(j, nil, errGone)
	}
	l.missAll(l.lookups.unsent)
	l.lookups.unsent, l.lookups.hints = nil, nil
	l.failWaitingLoads()
	l.ShedStores()
}

// Flush gives slots to waiting transfers and returns all that is to be done.
func (l *Ledger) Flush() Orders {
	l.order()
	return l.take(len(l.orders.Calls))
}

// FlushOne is Flush for a link that makes one call at a time. The other calls wait
// in order, and their deadlines have not started.
func (l *Ledger) FlushOne() Orders {
	if len(l.orders.Calls) == 0 {
		l.order()
	}
	return l.take(min(len(l.orders.Calls), 1))
}

// order turns what waits into orders.
func (l *Ledger) order() {
	l.flushLookups()
	l.flushLoads()
	l.flushStores()
}

// take hands out the orders, with the first calls only. A deadline starts here, so
// that a long step before now does not count against the connector.
func (l *Ledger) take(calls int) Orders {
	orders := l.orders
	orders.Calls, l.orders = orders.Calls[:calls:calls], Orders{Calls: slices.Clone(orders.Calls[calls:])}
	for _, call := range orders.Calls {
		j, timeout := l.find(call.ID), l.config.JobTimeout
		if j.Op == client.OpLookup {
			timeout = l.config.LookupTimeout
		}
		j.stage, j.deadline = sent, cmp.Or(j.deadline, l.now.Add(timeout))
	}
	return orders
}

// TakeCopies gives slots to waiting stores, and flushes the copies alone.
func (l *Ledger) TakeCopies() (copies []Order) {
	l.flushStores()
	copies, l.orders.Copies = l.orders.Copies, nil
	return copies
}

// TakeCancels flushes the cancellations alone.
func (l *Ledger) TakeCancels() (ids []ID) {
	ids, l.orders.Cancels = l.orders.Cancels, nil
	return ids
}

// Replied ends a call. Results match its chunks one to one unless err is set.
func (l *Ledger) Replied(id ID, results []sdk.Result, err error) {
	j := l.find(id)
	if j == nil || j.stage != sent && j.stage != cancelled {
		l.Counts.StrayReplies++
		return
	}
	l.end(j, results, err)
}

func (l *Ledger) end(j *job, results []sdk.Result, err error) {
	switch j.Op {
	case client.OpLookup:
		l.lookupEnded(j, results, err)
	case client.OpLoad:
		l.loadEnded(j, results, err)
	case client.OpStore:
		l.storeEnded(j, results, err)
	default:
		l.close(j)
	}
}

// Copied ends a copy. For a load, verified says which chunks matched their seals.
func (l *Ledger) Copied(id ID, verified []bool) {
	j := l.find(id)
	l.releaseCopied(j)
	if j.Op == client.OpLoad {
		l.scattered(j, verified)
	} else if !l.join(j) {
		l.send(j)
	}
}

// Tick moves the clock and fires deadlines. A time-out lets requests move on, but
// frees no slot: the connector may still write there.
func (l *Ledger) Tick(now time.Time) {
	l.now = now
	for _, j := range slices.Clone(l.jobs) {
		switch {
		case now.Before(j.deadline):
		case j.stage == postponed:
			l.Counts.Timeouts++
			l.lookupEnded(j, nil, errTimeout)
		case j.stage == sent:
			l.Counts.Timeouts++
			l.fail(j, errTimeout)
			l.cancel(j)
		}
	}
	if len(l.loads.waiting) > 0 && l.loads.slots.overdue(now) {
		l.Counts.Timeouts++
		l.failWaitingLoads()
	}
	if len(l.stores.waiting) > 0 && l.stores.slots.overdue(now) {
		l.Counts.Timeouts++
		l.ShedStores()
	}
}

// NextDeadline returns when Tick and Flush must next be called, if ever.
func (l *Ledger) NextDeadline() (next time.Time, ok bool) {
	consider := func(deadline time.Time, applies bool) {
		if applies && !deadline.IsZero() && (!ok || deadline.Before(next)) {
			next, ok = deadline, true
		}
	}
	for _, j := range l.jobs {
		consider(j.deadline, j.stage == sent || j.stage == postponed)
		consider(j.askAgain, j.stage == postponed)
	}
	consider(l.loads.slots.deadline, len(l.loads.waiting) > 0)
	consider(l.stores.slots.deadline, len(l.stores.waiting) > 0)
	return next, ok
}

// fail gives up on a job once, without closing it.
func (l *Ledger) fail(j *job, err error) {
	if j.stage == cancelled {
		return
	}
	switch j.Op {
	case client.OpLookup:
		l.Counts.LookupFailures++
		l.record(&l.lookups.breaker, false)
		l.missAll(l.openQuestions(j))
	case client.OpLoad:
		l.record(&l.loads.breaker, false)
		l.finishLoad(j.load, true)
	case client.OpStore:
		l.Counts.StoreFailures++
		// A store that is full or refuses a size is working as it should.
		l.record(&l.stores.breaker, errors.Is(err, sdk.ErrFull) || errors.Is(err, sdk.ErrTooLarge))
	}
}

// Unsent reports whether Flush may have something to say.
func (l *Ledger) Unsent() bool { return l.unordered() || len(l.orders.Calls) > 0 }

func (l *Ledger) unordered() bool {
	return len(l.lookups.hints)+len(l.lookups.unsent)+len(l.loads.waiting)+len(l.stores.waiting)+
		len(l.orders.Cancels)+len(l.orders.Copies) > 0
}

// Awaited reports whether anything is unfinished but stores that are in the
// window, on which no request and no block depends.
func (l *Ledger) Awaited() bool {
	return l.unordered() || slices.ContainsFunc(l.jobs, func(j *job) bool { return j.Op != client.OpStore || j.stage == copying })
}

// Copying reports whether a copy holds blocks, which will soon be released.
func (l *Ledger) Copying() bool {
	return slices.ContainsFunc(l.jobs, func(j *job) bool { return j.stage == copying })
}

// Idle reports whether the ledger holds no job, question, slot or block.
func (l *Ledger) Idle() bool {
	return !l.Unsent() && len(l.jobs)+len(l.lookups.questions)+len(l.stores.keys)+l.loads.slots.used+l.stores.slots.used == 0
}
