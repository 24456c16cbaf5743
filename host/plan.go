package host

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/plan"
	"github.com/kvhost/kvhost/host/internal/plan/hfconfig"
	"github.com/kvhost/kvhost/host/internal/trace"
	"github.com/kvhost/kvhost/sdk"
)

// PlanReport is the result of a plan. Its JSON form is what `plan --json` prints.
type PlanReport = plan.Report

// PlanOptions says what to sweep.
type PlanOptions struct {
	Workload
	// ModelConfig is a Hugging Face config.json, whose attention KVDtype may give
	// another type. It or BytesPerToken, if set, replaces the configured groups.
	ModelConfig, KVDtype string
	BytesPerToken        sdk.Size
	// TensorParallelSize is how many GPUs share each layer of that model; 0 stands for 1.
	TensorParallelSize int
	// Sizes are bytes, such as 64GiB, or tokens, such as 4M. Without any they follow
	// from the trace.
	Sizes []string
	// Policies are values of offloading's eviction option.
	Policies []string
	// PrefillRate, in tokens a second, and the link add modelled times to the plan.
	PrefillRate float64
	// Bandwidth is for a second, such as 1.25GB or 10Gbit.
	Bandwidth string
	Latency   time.Duration
	// Bench is the path of a report from [Bench], as JSON. It gives what those two leave out.
	Bench string
	// Offloading, if set, is that connector, to be run in this process, which is faster.
	Offloading *sdk.Plugin
	// Progress, if set, gets how many replays have ended, and the most that will.
	Progress func(done, most int)
}

// Plan sweeps sizes and eviction policies of offloading's memory tier over a trace.
// It leaves the configured connector and its stores alone.
func Plan(ctx context.Context, o Options, options PlanOptions) (*PlanReport, error) {
	o.Config.Cache.Secret = "" // A plan stores nothing, and its scaled values have no room for a nonce.
	var assumptions []string
	var measured trace.Measured
	assume := func(assumption string) { assumptions = append(assumptions, assumption) }
	source, done, err := options.open(ctx, o, trace.Options{Assume: assume, Measured: &measured})
	if err != nil {
		return nil, err
	}
	defer done()
	sweep := plan.Options{
		Config: o.Config, Source: source, Measured: &measured, TraceName: options.TraceName, Concurrency: options.Concurrency, Limit: options.Limit,
		Policies: options.Policies, Offloading: options.Offloading, Discovery: o.Discovery, Logger: o.logger(), Progress: options.Progress,
	}
	if err := options.setModel(&sweep); err != nil {
		return nil, inputError{err}
	}
	if sweep.Speeds, err = options.speeds(); err != nil {
		return nil, inputError{err}
	}
	for _, text := range options.Sizes {
		size, err := plan.ParseSize(text)
		if err != nil {
			return nil, inputError{fmt.Errorf("--sizes: %w", err)}
		}
		sweep.Sizes = append(sweep.Sizes, size)
	}
	report, err := plan.Run(ctx, sweep)
	if err != nil && !errors.Is(err, plan.ErrFault) {
		err = startError(ctx, err)
	}
	if report != nil {
		report.Assumptions = append(assumptions, report.Assumptions...)
	}
	return report, err
}

func (p PlanOptions) speeds() (speeds plan.Speeds, err error) {
	speeds = plan.Speeds{PrefillRate: p.PrefillRate, Latency: p.Latency}
	if p.Bandwidth != "" {
		if speeds.Bandwidth, err = plan.ParseBandwidth(p.Bandwidth); err != nil {
			return speeds, fmt.Errorf("--bandwidth: %w", err)
		}
	}
	if p.Bench != "" {
		if speeds.Bench, err = plan.ReadBench(p.Bench); err != nil {
			return speeds, fmt.Errorf("--bench: %w", err)
		}
	}
	return speeds, nil
}

// setModel gives a sweep the model to plan for, and says whether anyone gave its sizes.
func (p PlanOptions) setModel(sweep *plan.Options) error {
	c := &sweep.Config
	switch {
	case p.ModelConfig != "":
		if err := hfconfig.CheckKVDtype(p.KVDtype); err != nil {
			return fmt.Errorf("--kv-cache-dtype: %w", err)
		}
		model, err := hfconfig.Load(p.ModelConfig, hfconfig.Serving{KVDtype: p.KVDtype, TensorParallelSize: p.TensorParallelSize})
		if err != nil {
			return fmt.Errorf("--model: %w", err)
		}
		sweep.SetModel(model.Model)
		sweep.KVDtype = model.KVDtype
	case p.BytesPerToken > 0:
		sweep.SetModel(plan.FullAttention(int(p.BytesPerToken)))
	default:
		standIn := config.Default().Model.Groups
		standIn[0].BlockTokens = c.Cache.BlockTokens
		sweep.InBytes = !slices.Equal(c.Model.Groups, standIn)
	}
	return nil
}
