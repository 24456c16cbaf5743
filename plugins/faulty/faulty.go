// Package faulty wraps one connector and injects faults, to rehearse failures.
package faulty

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

var errInjected = fmt.Errorf("%w: injected failure", sdk.ErrUnavailable)

// faulty passes through the calls that it does not spoil. It shares its child's
// fate, so that whoever supervises it sees and counts the child's deaths.
type faulty struct {
	child   *client.Process
	options options
	dice    *dice
	link    *link
	logger  hclog.Logger
}

// The SDK declares the optional calls that a type has, so faulty takes on those of its child.
type (
	resetter      struct{ f *faulty }
	tenantDropper struct{ f *faulty }
)

func (r resetter) Reset(ctx context.Context) error { return r.f.escalate(r.f.child.Reset(ctx)) }

func (d tenantDropper) DropTenant(ctx context.Context, tenant sdk.Tenant) error {
	return d.f.escalate(d.f.child.DropTenant(ctx, tenant))
}

func (f *faulty) withChildsCalls() sdk.Connector {
	resets := f.child.Supports(client.OpReset)
	drops := f.child.Supports(client.OpDropTenant)
	switch {
	case resets && drops:
		return struct {
			*faulty
			resetter
			tenantDropper
		}{f, resetter{f}, tenantDropper{f}}
	case resets:
		return struct {
			*faulty
			resetter
		}{f, resetter{f}}
	case drops:
		return struct {
			*faulty
			tenantDropper
		}{f, tenantDropper{f}}
	}
	return f
}

func (f *faulty) Lookup(ctx context.Context, chunks []sdk.Chunk) ([]sdk.Outcome, error) {
	results, err := f.Locate(ctx, chunks)
	return sdk.Outcomes(results), err
}

func (f *faulty) Locate(ctx context.Context, chunks []sdk.Chunk) ([]sdk.Result, error) {
	if err := sleep(ctx, f.options.LookupDelay); err != nil {
		return nil, err
	}
	results, err := f.child.LookupWithSources(ctx, chunks)
	return results, f.escalate(err)
}

func (f *faulty) Load(ctx context.Context, chunks []sdk.Chunk) ([]sdk.Result, error) {
	roll := f.dice.roll()
	if err := f.disturb(ctx, roll, f.options.FailLoad); err != nil {
		return nil, err
	}
	results, err := f.child.Load(ctx, chunks)
	if err != nil {
		return nil, f.escalate(err)
	}
	var loaded [][]byte
	for i, result := range results {
		if result.Outcome == sdk.Loaded && len(chunks[i].Value) > 0 {
			loaded = append(loaded, chunks[i].Value)
		}
	}
	if roll.corrupt < f.options.CorruptLoad {
		flipBit(loaded, roll.place)
	}
	return results, f.link.carry(ctx, loaded)
}

func (f *faulty) Store(ctx context.Context, chunks []sdk.Chunk) ([]sdk.Outcome, error) {
	if err := f.disturb(ctx, f.dice.roll(), f.options.FailStore); err != nil {
		return nil, err
	}
	values := make([][]byte, len(chunks))
	for i, chunk := range chunks {
		values[i] = chunk.Value
	}
	if err := f.link.carry(ctx, values); err != nil {
		return nil, err
	}
	outcomes, err := f.child.Store(ctx, chunks)
	return outcomes, f.escalate(err)
}

func (f *faulty) Delete(ctx context.Context, keys []sdk.Key) error {
	return f.escalate(f.child.Delete(ctx, keys))
}

func (f *faulty) Hint(chain sdk.Chain) { f.child.Hint(chain) }

func (f *faulty) Flush(ctx context.Context) error { return f.escalate(f.child.Flush(ctx)) }

func (f *faulty) Stats(ctx context.Context) ([]sdk.Stat, error) {
	stats, err := f.child.Stats(ctx)
	return stats, f.escalate(err)
}

func (f *faulty) Health() []sdk.Health { return f.child.Health() }

func (f *faulty) Traits() sdk.Traits {
	traits := f.child.Traits()
	traits.Children = []map[string]any{f.child.Settings()}
	return traits
}

func (f *faulty) Close() error { return f.child.Stop() }

// disturb injects the faults that come before a job reaches the child.
func (f *faulty) disturb(ctx context.Context, roll roll, failChance float64) error {
	if err := sleep(ctx, f.options.Delay); err != nil {
		return err
	}
	switch {
	case roll.crash < f.options.Crash:
		fmt.Fprintln(os.Stderr, "injected crash")
		os.Exit(1)
	case roll.hang < f.options.Hang:
		f.logger.Info("injected hang")
		select {}
	case roll.fail < failChance:
		return errInjected
	}
	return nil
}

// escalate asks for a restart if a call failed because the child is gone.
func (f *faulty) escalate(err error) error {
	if err != nil && f.child.Err() != nil {
		return errors.Join(err, sdk.ErrFatal)
	}
	return err
}

// flipBit inverts one bit among the loaded values.
func flipBit(loaded [][]byte, place uint64) {
	if n := uint64(len(loaded)); n > 0 {
		value, bit := loaded[place%n], place/n
		value[bit/8%uint64(len(value))] ^= 1 << (bit % 8)
	}
}

func sleep(ctx context.Context, delay time.Duration) error {
	if delay <= 0 {
		return nil
	}
	select {
	case <-time.After(delay):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
