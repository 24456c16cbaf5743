// Package disk is the offloading connector's disk tier: one file a chunk, in a
// directory that other hosts may be using too.
//
// The directory is the truth. Lookups and loads go straight to it and take no
// lock, so they work from the moment of opening, however many files there are.
// Any I/O error is a miss or a skipped store. The directory may be across a network,
// so calls run side by side (spread.go), and hosts seldom wait for each other (ledger.go).
package disk

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/plugins/internal/evict"
	"github.com/kvhost/kvhost/plugins/internal/tenants"
	"github.com/kvhost/kvhost/plugins/offloading/internal/vfs"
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
	// MayNotFit is set if a volume with less room than Bytes is no mistake.
	MayNotFit bool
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
	// FS is the machine's own if it is nil.
	FS vfs.FS
}

// Tier holds values in files. It is safe for concurrent use.
type Tier struct {
	layout
	fs       vfs.FS
	root     string
	capacity int64
	ttl      time.Duration
	direct   bool
	logger   hclog.Logger
	index    *index
	ledger   *ledger

	// What has been learnt of the file system.
	cachesAbsence  bool
	quickestRename atomic.Int64

	lookupTurns chan struct{}
	// openLookups has a channel for each lookup that may still touch files, which its end closes.
	openLookups sync.Map

	notify    sdk.Notifier
	reporting [shards]sync.Mutex

	shortlist shortlist
	// nextShard holds where catchUp goes on, unless one is running.
	nextShard chan int
	// As of a shard's last survey, none of its files was last used before this Unix nanosecond.
	oldestUse [shards]atomic.Int64

	// lifetime ends the work in the background.
	lifetime   context.Context
	stop       context.CancelFunc
	background sync.WaitGroup

	// unwritten is the bytes of drafts that the volume may not count yet.
	unwritten, lastRoom atomic.Int64
	// ownDrafts has the paths of those that this tier is writing.
	ownDrafts sync.Map

	evictions, expirations, erasures, readErrors, writeErrors atomic.Int64
	monitor                                                   *supervise.Monitor
}

// surveyHeadStart lets a small directory be known in full before the first call.
const surveyHeadStart = 200 * time.Millisecond

// Open returns a tier whatever state its directory is in, and beside it an error if an
// operation that the tier needs does not work there. Opening removes no chunk.
func Open(config Config) (*Tier, error) {
	root := filepath.Clean(config.Path)
	t := &Tier{
		layout: newLayout(root, config.Namespace), fs: config.FS, root: root,
		capacity: config.Bytes, ttl: config.TTL, direct: config.Direct, logger: config.Logger, notify: config.Notify,
		index: newIndex(config.Eviction, config.Shares), lookupTurns: make(chan struct{}, maxLookups),
		monitor: supervise.NewMonitor(config.Logger.Named(Source)),
	}
	if t.fs == nil {
		t.fs = vfs.OS(filepath.Dir(t.dir))
	}
	t.ledger = &ledger{
		slack: t.capacity / slackShare, countFiles: t.countFiles, turn: make(chan struct{}, 1),
		usage: usage{fs: t.fs, path: filepath.Join(t.dir, usageFile)},
		failed: func(err error) {
			if !config.ReadOnly { // It may not be allowed to write.
				t.failed(writing, err)
			}
		},
	}
	t.nextShard = make(chan int, 1)
	t.nextShard <- 0
	t.lastRoom.Store(t.capacity)
	t.lifetime, t.stop = context.WithCancel(context.Background())

	err := t.probe(config.ReadOnly)
	if errors.Is(err, ErrUnusable) {
		return t, t.refused(err)
	}
	trash, _ := t.findTrash() // The next reset will look again.
	t.emptyTrash(trash)
	if _, absent := t.fs.Lstat(t.dir); absent == nil {
		select {
		case <-t.start(t.surveyAll): //nolint:errcheck // The ledger has it.
		case <-time.After(surveyHeadStart):
		}
	}
	if !config.ReadOnly {
		// By now the head start has read what is used.
		if room := t.room(t.ledger.total()); room < t.capacity && !config.MayNotFit {
			t.warnOfSmallVolume(room)
		}
	}
	if isFull(err) && t.ledger.total() > 0 {
		return t, nil // A store will evict.
	}
	return t, t.refused(err)
}

// refused shows the probe's error in the tier's health, until a store works.
func (t *Tier) refused(err error) error {
	t.monitor.Record(writing, err)
	return err
}

func (t *Tier) surveyAll(ctx context.Context) error {
	t.failed(reading, survey{Tier: t}.run(ctx, allShards))
	t.ledger.failed(t.ledger.publish(ctx))
	return nil
}

// Footprint returns what a value of this length counts against a tier's size.
func Footprint(namespace string, valueBytes int) int64 {
	return footprint(int64(valueBytes) + layout{namespace: namespace}.trailerBytes())
}

// start does housekeeping in the background, and returns a channel for its result.
func (t *Tier) start(work func(context.Context) error) <-chan error {
	done := make(chan error, 1)
	t.background.Go(func() {
		err := work(t.lifetime)
		t.ledger.failed(err)
		done <- err
	})
	return done
}

// Flush waits until other hosts can see the uses that lookups have recorded.
func (t *Tier) Flush(ctx context.Context) error {
	var open []chan struct{}
	for ended := range t.openLookups.Range {
		open = append(open, ended.(chan struct{}))
	}
	for _, ended := range open {
		select {
		case <-ended:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// Close ends the background work. The next process empties what is left of the trash.
func (t *Tier) Close() {
	t.stop()
	t.background.Wait()
	_ = t.Flush(context.Background()) // It fails only when its context ends.
	t.ledger.failed(t.ledger.close())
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

// bytesOf returns what the file at a chunk's path counts as.
func bytesOf(info fs.FileInfo) int64 {
	if !info.Mode().IsRegular() {
		return 0
	}
	return footprint(info.Size())
}

// The kinds of call whose health is followed apart.
const (
	lookingUp = "lookup"
	reading   = "read"
	writing   = "write"
)

// failed counts an error, if there is one.
func (t *Tier) failed(kind string, err error) {
	switch {
	case err == nil || errors.Is(err, context.Canceled):
		return
	case kind == writing:
		t.writeErrors.Add(1)
	default:
		t.readErrors.Add(1)
	}
	t.monitor.Record(kind, err)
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
		{Source: Source, Name: "bytes", Value: t.ledger.total(), Gauge: true},
		{Source: Source, Name: "capacity_bytes", Value: t.lastRoom.Load(), Gauge: true},
		{Source: Source, Name: "evicted_chunks", Value: t.evictions.Load()},
		{Source: Source, Name: "expired_chunks", Value: t.expirations.Load()},
		{Source: Source, Name: sdk.StatErasedChunks, Value: t.erasures.Load()},
		{Source: Source, Name: "oldest_seconds", Value: int64(t.index.oldest().Seconds()), Gauge: true},
		{Source: Source, Name: "read_errors", Value: t.readErrors.Load()},
		{Source: Source, Name: "write_errors", Value: t.writeErrors.Load()},
	}, t.index.tenantStats()...)
}
