package offloading

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/kvhost/kvhost/plugins/internal/fence"
	"github.com/kvhost/kvhost/plugins/internal/memory"
	"github.com/kvhost/kvhost/plugins/offloading/internal/disk"
	"github.com/kvhost/kvhost/sdk"
)

// connector joins the tiers, of which one may be nil. A store goes to both. A
// load tries memory first, and brings into it what it finds on disk.
type connector struct {
	memory   *memory.Tier
	disk     *disk.Tier
	backlog  *backlog
	requests *requests
	// The disk gets half of the host's time-out, so that an answer is in time.
	lookupTimeout time.Duration
	ttl           time.Duration
	// noteUse closes inUse, at the first request.
	inUse   chan struct{}
	noteUse func()

	// dropping is up during deletes and resets, and bars promotions.
	dropping   fence.Fence
	stopSweeps func()
}

// flushing is the connector with a disk tier. Without one there is no background
// work, and a host need not ask for flushes.
type flushing struct{ *connector }

func (f flushing) Flush(ctx context.Context) error {
	return cmp.Or(f.backlog.wait(ctx), f.disk.Flush(ctx))
}

func (c *connector) Traits() sdk.Traits {
	return sdk.Traits{
		Concurrency: concurrency, DeclinesStores: c.requests.threshold > 1,
		Persistent: c.disk != nil, Shared: c.disk != nil, Notices: true,
	}
}

func (c *connector) Hint(chain sdk.Chain) { c.requests.hint(chain) }

func (c *connector) visit(r *request, chain []sdk.Chunk) {
	c.noteUse()
	if c.memory != nil {
		r.memory = c.memory.Begin(chain)
	}
	if c.disk != nil {
		r.disk = c.disk.Begin(chain)
	}
}

func (c *connector) Lookup(ctx context.Context, chunks []sdk.Chunk) ([]sdk.Outcome, error) {
	results, err := c.Locate(ctx, chunks)
	return sdk.Outcomes(results), err
}

func (c *connector) Locate(ctx context.Context, chunks []sdk.Chunk) ([]sdk.Result, error) {
	c.requests.lookup(chunks)
	results := slices.Repeat([]sdk.Result{{Outcome: sdk.Miss}}, len(chunks))
	if c.disk != nil && len(chunks) > 0 {
		// Chunks in memory are asked for too, which keeps their files young.
		ctx, cancel := context.WithTimeout(ctx, c.lookupTimeout)
		defer cancel()
		for i, outcome := range c.disk.Lookup(ctx, c.requests.of(chunks).disk, chunks) {
			results[i] = result(outcome, disk.Source)
		}
	}
	if c.memory != nil {
		c.memory.Lookup(chunks, results)
	}
	return results, nil
}

func (c *connector) Load(ctx context.Context, chunks []sdk.Chunk) ([]sdk.Result, error) {
	r := c.requests.of(chunks)
	results := slices.Repeat([]sdk.Result{{Outcome: sdk.Missing}}, len(chunks))
	for i := 0; c.memory != nil && i < len(chunks) && ctx.Err() == nil; i++ {
		results[i] = result(c.memory.Load(r.memory, chunks[i]), memory.Source)
	}
	if c.disk != nil {
		c.loadMissing(ctx, r, chunks, results)
	}
	return results, ctx.Err()
}

// loadMissing reads side by side, since a device is fast only with a queue. It
// then promotes in order, so that the same calls always evict the same chunks.
func (c *connector) loadMissing(ctx context.Context, r *request, chunks []sdk.Chunk, results []sdk.Result) {
	mark := c.dropping.Mark()
	var missing []int
	for i := range chunks {
		if results[i].Outcome == sdk.Missing {
			missing = append(missing, i)
		}
	}
	disk.Spread(ctx, len(missing), readersPerLoad, disk.MostTransfers, func(n int) {
		results[missing[n]] = result(c.disk.Load(ctx, chunks[missing[n]]), disk.Source)
	})
	for i, chunk := range chunks {
		if results[i].Source == disk.Source && ctx.Err() == nil {
			c.dropping.Pass(mark, func() { c.keep(r, chunk).Release() })
		}
	}
}

// result names the source of a chunk only if it was found.
func result(outcome sdk.Outcome, source string) sdk.Result {
	if outcome != sdk.Loaded && outcome != sdk.Hit {
		source = ""
	}
	return sdk.Result{Outcome: outcome, Source: source}
}

// keep stores a chunk in the memory tier, and returns its copy pinned, or nil.
func (c *connector) keep(r *request, chunk sdk.Chunk) *memory.Value {
	if c.memory == nil {
		return nil
	}
	return c.memory.Store(r.memory, chunk)
}

func (c *connector) Store(ctx context.Context, chunks []sdk.Chunk) ([]sdk.Outcome, error) {
	r := c.requests.of(chunks)
	// The disk is written from memory after the call if the backlog has room,
	// and otherwise from the window at once, which slows the host's stores.
	later := c.backlog.reserve(chunks)
	defer later.start(c.disk, r, c.writers(ctx))
	outcomes := slices.Repeat([]sdk.Outcome{sdk.Declined}, len(chunks))
	var now []int
	for i, chunk := range chunks {
		if ctx.Err() != nil || !c.requests.admits(r, chunk.Key) {
			continue
		}
		value := c.keep(r, chunk)
		if value != nil {
			outcomes[i] = sdk.Stored
		}
		if value != nil && later != nil {
			later.add(chunk, value)
			continue
		}
		value.Release()
		if c.disk != nil {
			now = append(now, i)
		}
	}
	disk.Spread(ctx, len(now), 1, c.writers(ctx), func(n int) {
		i := now[n]
		if outcome := c.disk.Store(ctx, r.disk, chunks[i], chunks[i].Value); outcomes[i] != sdk.Stored {
			outcomes[i] = outcome
		}
	})
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return outcomes, nil
}

// writers returns how many of a call's chunks may go to disk at once.
func (c *connector) writers(ctx context.Context) int {
	if c.disk == nil || sdk.InOrder(ctx) {
		return 1
	}
	return c.disk.Writers()
}

func (c *connector) Delete(ctx context.Context, keys []sdk.Key) error {
	return c.drop(ctx, func() { c.memory.Delete(keys) }, func() error { return c.disk.Delete(ctx, keys) })
}

func (c *connector) Reset(ctx context.Context) error {
	return c.drop(ctx, func() { c.memory.Reset() }, func() error { return c.disk.Reset(ctx) })
}

func (c *connector) DropTenant(ctx context.Context, tenant sdk.Tenant) error {
	return c.drop(ctx, func() { c.memory.DropTenant(tenant) }, func() error { return c.disk.DropTenant(ctx, tenant) })
}

// drop lets no value on its way between the tiers outlive it, and holds up no other
// call. A store joins the backlog before it pins a value, so once memory has let
// go, any old value that is bound for the disk is in a batch that is waited for.
func (c *connector) drop(ctx context.Context, fromMemory func(), fromDisk func() error) error {
	c.dropping.Raise()
	defer c.dropping.Lower()
	if c.memory != nil {
		fromMemory()
	}
	if c.disk == nil {
		return nil
	}
	if err := c.backlog.wait(ctx); err != nil {
		return err
	}
	return fromDisk()
}

func (c *connector) Stats(context.Context) (stats []sdk.Stat, _ error) {
	if c.memory != nil {
		stats = c.memory.Stats()
	}
	if c.disk != nil {
		stats = append(stats, c.disk.Stats()...)
	}
	for _, stat := range stats {
		if stat.Name == "oldest_seconds" && c.ttl > 0 {
			stats = append(stats, sdk.Stat{Source: stat.Source, Name: "ttl_seconds", Value: int64(math.Ceil(c.ttl.Seconds())), Gauge: true})
		}
	}
	return stats, nil
}

func (c *connector) Health() []sdk.Health {
	if c.disk == nil {
		return nil
	}
	return []sdk.Health{c.disk.Health()}
}

func (c *connector) Close() error {
	c.stopSweeps()
	_ = c.backlog.wait(context.Background()) // It fails only when its context ends.
	if c.disk != nil {
		c.disk.Close()
	}
	if c.memory != nil {
		return c.memory.Close()
	}
	return nil
}
