package disk

import (
	"context"
	"errors"
	"sync"
	"time"
)

// ledger keeps the hosts of a directory to one size, without making them take turns.
//
// Across a network, one update of the usage file takes tens of milliseconds, under a lock
// that all hosts share. So files are made and removed without that lock. Each host notes
// its changes, and now and then settles: it adds them to the file, and learns the total.
//
// Between settlements a host may grow by a small part of the room that it last saw. To
// grow by more, it settles first and takes the room under the lock. So the size is kept
// exactly as the room runs out, and a store that evicts as much as it adds waits for nobody.
//
// A crash loses the changes that were not settled. Surveys set the counts right.
type ledger struct {
	// slack is the most that this host may grow by between settlements.
	slack int64
	// countFiles is for a usage file that is new or damaged.
	countFiles func(context.Context) (counts, error)
	// failed hears of the errors of settlements in the background.
	failed func(error)

	// turn admits one settlement at a time, and guards the two fields below.
	turn  chan struct{}
	usage usage
	cost  time.Duration // of a settlement, at its quickest

	mu sync.Mutex
	// settled is what the file held at the last settlement, and unsettled our changes since.
	settled, unsettled counts
	// corrections are what surveys have found the counts to be short of.
	corrections counts
	freshUntil  time.Time
	due         *time.Timer // nil if no settlement is planned
	// open counts the changes under way in each shard, and begun all that ever were.
	open, begun [shards]int
}

const (
	// A host's slack is this part of the size, and it takes at most roomShare of the
	// room unsettled, so that as many hosts cannot overfill it together.
	slackShare = 100
	roomShare  = 32
	// The last room is this many slacks.
	lastRoomSlacks = 4
	// A host settles after this many times the cost of doing so, which leaves the lock
	// to the others, and at the latest after longestUnsettled.
	settleFactor     = 20
	longestUnsettled = 5 * time.Second
)

func (l *ledger) total() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return max(l.settled.total()+l.unsettled.total(), 0)
}

// A change is what one store or delete does to the counts. It must be ended.
type change struct {
	*ledger
	bytes map[int]int64 // by shard; not yet in the ledger
	held  []int
}

func (l *ledger) begin() *change { return &change{ledger: l, bytes: map[int]int64{}} }

// hold comes before the shard's files are touched, and keeps surveys from counting a
// change that is half made.
func (c *change) hold(shard int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.open[shard]++
	c.begun[shard]++
	c.held = append(c.held, shard)
}

func (c *change) growth() (growth int64) {
	for _, bytes := range c.bytes {
		growth += bytes
	}
	return growth
}

// enter needs mu.
func (c *change) enter() {
	for shard, bytes := range c.bytes {
		c.unsettled[shard] += bytes
		c.planSettlement()
	}
	clear(c.bytes)
}

// flush shows the change so far to the other stores of this host.
func (c *change) flush() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.enter()
}

func (c *change) end() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.enter()
	for _, shard := range c.held {
		c.open[shard]--
	}
}

// reserve enters the change together with a new file's bytes, if the total stays within limit.
func (c *change) reserve(ctx context.Context, shard int, bytes, limit int64, remote bool) (reserved bool, err error) {
	// decide reports false if only a settlement can.
	decide := func(locked bool) bool {
		growth, ahead := c.growth()+bytes, c.unsettled.total()
		room := limit - c.settled.total()
		fits := ahead+growth <= room
		small := growth <= 0 || ahead+growth <= max(min(c.slack, room/roomShare), 0)
		// Across a network, one more eviction is quicker than a settlement for the last room.
		worthSettling := fits && !small && (!remote || room >= lastRoomSlacks*c.slack)
		if !locked && (time.Now().After(c.freshUntil) || worthSettling) {
			return false
		}
		if reserved = fits && (locked || small); reserved {
			c.bytes[shard] += bytes
			c.enter()
		}
		return true
	}
	err = c.settleUnless(ctx, func() bool { return decide(false) }, func() { decide(true) })
	if err != nil && reserved {
		c.bytes[shard] -= bytes
	}
	return reserved && err == nil, err
}

// refresh settles if what is known of the other hosts is old.
func (l *ledger) refresh(ctx context.Context) error {
	return l.settleUnless(ctx, func() bool { return time.Now().Before(l.freshUntil) }, nil)
}

// publish settles if there is anything to tell.
func (l *ledger) publish(ctx context.Context) error {
	return l.settleUnless(ctx, func() bool { return l.unsettled == counts{} && l.corrections == counts{} }, nil)
}

func (l *ledger) settleNow(ctx context.Context) error {
	return l.settleUnless(ctx, func() bool { return false }, nil)
}

// planSettlement needs mu.
func (l *ledger) planSettlement() {
	if l.due != nil {
		return
	}
	l.due = time.AfterFunc(max(time.Until(l.freshUntil), time.Millisecond), func() {
		l.mu.Lock()
		l.due = nil
		l.mu.Unlock()
		if err := l.publish(context.Background()); err != nil {
			l.failed(err)
		}
	})
}

// settleUnless settles, unless needless says so before or after the wait for a turn.
// Both functions run with mu held; reserve, if any, also under the file's lock.
func (l *ledger) settleUnless(ctx context.Context, needless func() bool, reserve func()) error {
	ask := func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return needless()
	}
	if ask() {
		return nil
	}
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if ask() {
		return nil
	}
	return l.settle(ctx, reserve)
}

// settle needs the turn.
func (l *ledger) settle(ctx context.Context, reserve func()) (err error) {
	began := time.Now()
	file, err := l.usage.lock(ctx, reserve != nil)
	if isAbsent(err) && reserve == nil {
		l.forget()
		return nil
	} else if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	found, whole, err := readCounts(file)
	if err == nil && !whole {
		l.forget()
		found, err = l.countFiles(ctx)
		began = time.Now()
	}
	if err != nil {
		return err
	}
	next := l.merge(&found, reserve)
	if next != found || !whole {
		err = writeCounts(file, &next)
	}
	// One slow settlement may be chance, so the cost rises by steps.
	if took := time.Since(began); l.cost == 0 || took < 2*l.cost {
		l.cost = took
	} else {
		l.cost *= 2
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.freshUntil = time.Now().Add(min(settleFactor*l.cost, longestUnsettled))
	for shard := 0; err != nil && shard < shards; shard++ {
		l.unsettled[shard] += next[shard] - found[shard]
		l.settled[shard] = found[shard]
	}
	return err
}

// merge returns what the file should hold, and takes that as settled.
func (l *ledger) merge(found *counts, reserve func()) counts {
	l.mu.Lock()
	defer l.mu.Unlock()
	for shard, correction := range &l.corrections {
		// If another host has changed the count, the survey may have seen that very
		// change. A count that is too high is the lesser evil.
		if moved := found[shard] - l.settled[shard]; moved != 0 && correction != 0 {
			correction = max(min(correction, correction-moved), 0)
		}
		l.settled[shard] = found[shard] + correction
	}
	l.corrections = counts{}
	if reserve != nil {
		reserve()
	}
	for shard, bytes := range &l.unsettled {
		l.settled[shard] = max(l.settled[shard]+bytes, 0)
	}
	l.unsettled = counts{}
	return l.settled
}

// forget is for a directory that is gone.
func (l *ledger) forget() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.settled, l.unsettled, l.corrections = counts{}, counts{}, counts{}
	l.freshUntil = time.Time{}
}

// recount comes before a shard is listed, and returns its count. correct takes the bytes
// that were found, and does nothing if the count has changed meanwhile.
func (l *ledger) recount(shard int) (counted int64, correct func(listed int64)) {
	type state struct {
		bytes       int64
		open, begun int
	}
	now := func() state { return state{l.settled[shard] + l.unsettled[shard], l.open[shard], l.begun[shard]} }
	l.mu.Lock()
	defer l.mu.Unlock()
	before := now()
	return before.bytes, func(listed int64) {
		l.mu.Lock()
		defer l.mu.Unlock()
		if before.open > 0 || now() != before {
			return
		}
		l.corrections[shard] = listed - before.bytes
		if listed == before.bytes {
			return
		}
		l.planSettlement()
		if off := l.corrections.total(); max(off, -off) > l.slack {
			l.freshUntil = time.Time{}
		}
	}
}

// close makes the last settlement.
func (l *ledger) close() error {
	l.turn <- struct{}{} // One may be under way.
	<-l.turn
	err := l.publish(context.Background())
	l.mu.Lock()
	if l.due != nil {
		l.due.Stop()
	}
	l.mu.Unlock()
	l.forget()
	return err
}
