// Package disk is the offloading connector's disk tier: one file a chunk, in a
// directory that other hosts may be using too.
//
// The directory is the truth. Lookups and loads go straight to it and take no
// lock, so they work from the moment of opening, however many files there are.
// Any I/O error is a miss or a skipped store.
package disk

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/plugins/internal/evict"
	"github.com/kvhost/kvhost/plugins/internal/tenants"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/supervise"
)

// Source names this tier in results and statistics.
const Source = "disk"

// Config describes a tier.
type Config struct {
	Path, Namespace string
	// Bytes bounds the namespace's files, whichever host wrote them.
	Bytes    int64
	Eviction string
	// Direct keeps large values out of the page cache.
	Direct bool
	// TTL, if not zero, is how long a file is kept after its last use.
	TTL time.Duration
	// Shares says whose files go first.
	Shares tenants.Shares
	// ReadOnly is set if no store will come.
	ReadOnly bool
	Logger   hclog.Logger
	Notify   sdk.Notifier
}

// Tier holds values in files. It is safe for concurrent use.
type Tier struct {
	layout
	root     string
	capacity int64
	ttl      time.Duration
	direct   bool
	logger   hclog.Logger
	index    *index
	probes   chan struct{}

	notify    sdk.Notifier
	reporting sync.Mutex

	// turn queues this process's goroutines for the directory's lock, and
	// guards the three fields below.
	turn      chan struct{}
	lockedOut bool
	nextShard int
	// As of a shard's last survey, none of its files was last used before this.
	oldestUse [shards]time.Time

	stopSurvey context.CancelFunc
	background sync.WaitGroup

	// unwritten is the bytes of drafts that the volume may not count yet.
	usedBytes, unwritten, lastRoom atomic.Int64

	evictions, expirations, readErrors, writeErrors atomic.Int64
	monitor                                         *supervise.Monitor
}

// surveyHeadStart lets a small directory be known in full before the first call.
const surveyHeadStart = 200 * time.Millisecond

// Open returns a tier whatever state its directory is in.
func Open(config Config) *Tier {
	t := &Tier{
		layout: newLayout(config.Path, config.Namespace), capacity: config.Bytes, direct: config.Direct, logger: config.Logger,
		index: newIndex(config.Eviction, config.Shares), root: config.Path, ttl: config.TTL,
		probes: make(chan struct{}, maxProbes), turn: make(chan struct{}, 1), notify: config.Notify,
	}
	t.monitor = supervise.NewMonitor(config.Logger.Named(Source))
	t.lastRoom.Store(t.capacity)
	if !config.ReadOnly {
		defer t.warnOfSmallVolume() // By then the head start has read what is used.
	}
	var surveying context.Context
	surveying, t.stopSurvey = context.WithCancel(context.Background())
	t.start(t.emptyTrash)
	if _, err := os.Stat(t.dir); err != nil {
		return t
	}
	select {
	case <-t.start(func() error { return t.eachShard(surveying, t.survey) }):
	case <-time.After(surveyHeadStart):
	}
	return t
}

// ErrUnusable marks a path that is not a directory and cannot be made one.
var ErrUnusable = errors.New("cannot be used as a directory")

// Prepare makes the directory at path if need be, and checks that it is writable.
func Prepare(path string) error {
	if err := os.MkdirAll(path, dirMode); isFull(err) {
		return err
	} else if err != nil {
		return fmt.Errorf("%w: %w", ErrUnusable, err)
	}
	return checkWritable(path)
}

// Footprint returns what a value of this length counts against a tier's size.
func Footprint(namespace string, valueBytes int) int64 {
	return footprint(int64(valueBytes) + layout{namespace: namespace}.trailerBytes())
}

// start does housekeeping in the background, and closes a channel when it ends.
func (t *Tier) start(work func() error) <-chan struct{} {
	done := make(chan struct{})
	t.background.Go(func() {
		defer close(done)
		if err := work(); err != nil {
			t.failed(&t.writeErrors, err)
		}
	})
	return done
}

// Close ends the background work.
func (t *Tier) Close() {
	t.stopSurvey()
	t.background.Wait()
}

// Visit is one request's use of the tier.
type Visit struct {
	rank  *evict.Visit
	began time.Time
}

// Begin starts a request with the given chain.
func (t *Tier) Begin(chain []sdk.Chunk) Visit {
	return Visit{rank: t.index.begin(chain), began: time.Now()}
}

// stamp is the modification time of a chunk that v uses. Tails are made a little
// older than heads, so that a later process evicts them first too.
func (v Visit) stamp(chunk sdk.Chunk) time.Time { return v.began.Add(-time.Duration(chunk.Position)) }

func foundAs(key sdk.Key, tenant sdk.Tenant, info fs.FileInfo) found {
	return found{key: key, tenant: tenant, bytes: footprint(info.Size()), stamp: info.ModTime().UnixNano()}
}

// Delete drops keys.
func (t *Tier) Delete(ctx context.Context, keys []sdk.Key) error {
	keys = slices.DeleteFunc(slices.Clone(keys), func(key sdk.Key) bool {
		t.index.forget(key)
		t.report(key) // Another host may have removed it.
		_, err := os.Lstat(t.path(key))
		return isAbsent(err)
	})
	removeAll := func(u *usage) (err error) {
		for _, key := range keys {
			err = errors.Join(err, t.remove(u, key))
		}
		return err
	}
	if len(keys) == 0 || t.locked(ctx, removeAll) == nil {
		return nil
	}
	// A bad chunk must go even without the lock. That only leaves a count too high.
	return removeAll(&usage{})
}

// Reset drops the namespace at once, by renaming its directory. It then waits
// for the files to be removed, but leaves that to the background after timeout.
func (t *Tier) Reset(ctx context.Context, timeout time.Duration) error {
	if t.noticeReset() {
		return nil
	}
	var renamed bool
	err := t.locked(ctx, func(u *usage) error {
		if err := os.Rename(t.dir, t.dir+"."+rand.Text()+trashSuffix); err != nil {
			return err
		}
		t.index.reset()
		t.reportReset()
		u.bytes, renamed = [shards]int64{}, true
		return nil
	})
	if !renamed { // Otherwise it is no matter if the counts in the trash were not saved.
		return err
	}
	select {
	case <-t.start(t.emptyTrash):
	case <-time.After(timeout):
	case <-ctx.Done():
	}
	return nil
}

// noticeReset reports whether the namespace has no directory, and if so forgets its files.
func (t *Tier) noticeReset() bool {
	if _, err := os.Stat(t.dir); !isAbsent(err) {
		return false
	}
	t.usedBytes.Store(0)
	t.index.reset()
	t.reportReset()
	return true
}

// failed counts an error in reading or in writing.
func (t *Tier) failed(counter *atomic.Int64, err error) {
	if errors.Is(err, context.Canceled) {
		return
	}
	counter.Add(1)
	if counter == &t.readErrors {
		t.monitor.Record("read", err)
	} else {
		t.monitor.Record("write", err)
	}
}

// Health shows the errors that calls hide: a failed read is a miss, and most writes come after their call.
func (t *Tier) Health() sdk.Health {
	health := t.monitor.Health()
	health.Source = Source
	return health
}

// Stats returns the tier's figures.
func (t *Tier) Stats() []sdk.Stat {
	chunks, _ := t.index.size()
	return append([]sdk.Stat{
		{Source: Source, Name: "chunks", Value: int64(chunks), Gauge: true},
		{Source: Source, Name: "bytes", Value: t.usedBytes.Load(), Gauge: true},
		{Source: Source, Name: "capacity_bytes", Value: t.lastRoom.Load(), Gauge: true},
		{Source: Source, Name: "evicted_chunks", Value: t.evictions.Load()},
		{Source: Source, Name: "expired_chunks", Value: t.expirations.Load()},
		{Source: Source, Name: "read_errors", Value: t.readErrors.Load()},
		{Source: Source, Name: "write_errors", Value: t.writeErrors.Load()},
	}, t.index.tenantStats()...)
}
