// Package faulty wraps one connector and injects faults, to rehearse failures.
package faulty

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

var errInjected = fmt.Errorf("%w: injected failure", sdk.ErrUnavailable)

// faulty passes through the calls that it does not spoil.
type faulty struct {
	*client.Child
	options options
	dice    *dice
	link    *link
	logger  hclog.Logger
}

func (f *faulty) Lookup(ctx context.Context, chunks []sdk.Chunk) ([]sdk.Outcome, error) {
	results, err := f.Locate(ctx, chunks)
	return sdk.Outcomes(results), err
}

func (f *faulty) Locate(ctx context.Context, chunks []sdk.Chunk) ([]sdk.Result, error) {
	if err := sleep(ctx, f.options.LookupDelay); err != nil {
		return nil, err
	}
	return f.LookupWithSources(ctx, chunks)
}

func (f *faulty) Load(ctx context.Context, chunks []sdk.Chunk) ([]sdk.Result, error) {
	roll := f.dice.roll()
	if err := f.disturb(ctx, roll, f.options.FailLoad); err != nil {
		return nil, err
	}
	results, err := f.Child.Load(ctx, chunks)
	if err != nil {
		return nil, err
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
	return f.Child.Store(ctx, chunks)
}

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
