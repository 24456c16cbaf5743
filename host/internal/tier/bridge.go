// Package tier lends the host's connector to an engine in another process. The
// engine keeps its KV in rows of shared memory; the bridge looks up, stores and
// loads whole rows, with the ledger's seals and deadlines.
package tier

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/host/internal/core/blockpool"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk"
)

// storeShare keeps a slow connector from pinning all of the engine's rows.
const storeShare = 0.5

// Bridge serves one engine.
type Bridge struct {
	layout *kv.Layout
	spec   sdk.Spec
	// rows only counts the ledger's holds: the engine does the allocating.
	rows    *blockpool.Pool
	ledger  *transfer.Ledger
	link    *connector.Link
	reports *json.Encoder

	queries map[int64]query
	jobs    []*job
	pinged  bool
	stats   []sdk.Stat
	// gathering is set while the connector is asked for its stats.
	gathering bool
}

type query struct {
	*transfer.Query
	keys int
}

// Open maps the rows, for as long as the process lives, and starts the connector. The
// layout is that of [Hello.Configure].
func Open(ctx context.Context, hello Hello, layout *kv.Layout, target connector.Target, reports io.Writer) (*Bridge, error) {
	memory, err := mapRows(hello)
	if err != nil {
		return nil, err
	}
	pools := blockpool.NewSet(layout)
	b := &Bridge{
		layout: layout, spec: target.Spec, rows: pools[0], reports: json.NewEncoder(reports),
		ledger: transfer.New(target.LedgerConfig(storeShare), layout, pools), queries: map[int64]query{}, pinged: true,
	}
	if err = b.reports.Encode(report{Busy: b.spec.StartTimeout.Seconds()}); err == nil {
		b.link, err = connector.Open(ctx, target, b.ledger, layout.MemoryOver(memory))
	}
	if err != nil {
		return nil, err
	}
	return b, nil
}

// Serve answers requests until they or ctx end, and then stops the connector.
func (b *Bridge) Serve(ctx context.Context, requests *json.Decoder) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() { stop(b.receive(ctx, requests)) }()
	for ; ctx.Err() == nil; b.link.Wait(ctx) {
		b.link.Pump()
		if err := b.report(); err != nil {
			stop(err)
		}
	}
	_ = b.reports.Encode(report{Busy: b.spec.StopTimeout.Seconds()}) // The engine may be gone.
	err := context.Cause(ctx)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = nil
	}
	return errors.Join(err, b.link.Close())
}

func (b *Bridge) receive(ctx context.Context, requests *json.Decoder) error {
	for {
		var step []request
		if err := requests.Decode(&step); err != nil {
			return err
		}
		for i, r := range step {
			if err := b.check(r); err != nil {
				return fmt.Errorf("%s %d: %w", r.Op, r.ID, err)
			}
			for _, name := range r.Keys {
				step[i].wrapped = append(step[i].wrapped, b.layout.WrapKey(string(name)))
			}
		}
		b.link.Do(func() {
			if ctx.Err() != nil {
				return
			}
			for _, r := range step {
				b.handle(ctx, r)
			}
		})
	}
}

func (b *Bridge) check(r request) error {
	rows := int(b.layout.Groups[0].PoolBlocks)
	switch {
	case len(r.Positions) != len(r.Keys), (r.Op == "store" || r.Op == "load") && len(r.Rows) != len(r.Keys):
		return errors.New("its lists differ in length")
	case slices.ContainsFunc(r.Rows, func(row int) bool { return row < 0 || row >= rows }):
		return fmt.Errorf("it names a row outside the %d that there are", rows)
	}
	return nil
}

func (b *Bridge) handle(ctx context.Context, r request) {
	switch r.Op {
	case "lookup":
		chunks := make([]sdk.Chunk, len(r.wrapped))
		for i, key := range r.wrapped {
			chunks[i] = sdk.Chunk{Key: key, Position: r.Positions[i]}
		}
		b.queries[r.ID] = query{b.ledger.Ask(chunks, r.Chain), len(chunks)}
	case "withdraw":
		b.forget(r.ID)
	case "store":
		b.jobs = append(b.jobs, b.store(r))
	case "load":
		b.jobs = append(b.jobs, b.load(r))
	case "ping":
		b.pinged = true
		b.gatherStats(ctx)
	}
}

// forget ends a lookup. The ledger keeps even an answered one's misses until then.
func (b *Bridge) forget(id int64) {
	b.ledger.Withdraw(b.queries[id].Query)
	delete(b.queries, id)
}

// report tells the engine what has ended, if anything has.
func (b *Bridge) report() error {
	var r report
	for id, q := range b.queries {
		if q.Done() {
			hits := make([]bool, q.keys)
			for i := range hits {
				hits[i] = q.Hit(i)
			}
			r.Lookups = append(r.Lookups, answer{ID: id, OK: hits})
			b.forget(id)
		}
	}
	b.jobs = slices.DeleteFunc(b.jobs, func(j *job) bool {
		ended := b.ended(j)
		if ended {
			r.Jobs = append(r.Jobs, answer{j.id, j.ok, time.Since(j.started).Seconds()})
		}
		return ended
	})
	b.rows.TakeDiscarded(nil)
	if b.pinged {
		r.Status, b.pinged = b.status(), false
	}
	if len(r.Lookups)+len(r.Jobs) == 0 && r.Status == nil {
		return nil
	}
	return b.reports.Encode(r)
}
