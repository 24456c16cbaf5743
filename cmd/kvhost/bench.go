package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kvhost/kvhost/host"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/supervise"
)

type benchFlags struct {
	options     host.BenchOptions
	sizes       []string
	beforeLoads string
	asJSON      bool
}

func benchCommand(a *app) *cobra.Command {
	var f benchFlags
	cmd := &cobra.Command{
		Use:   "bench [PLUGIN]",
		Short: "Time a connector's stores, loads and lookups",
		Long: `Measures a connector by chunk size, beside a one-thread copy of the same memory.
Stores are sealed and flushed, and loads are verified. PLUGIN is a name, or a path
with a slash; without it, the configured connector is timed. Options come from
the configuration.

It works in a random namespace and deletes what it stores. A store whose namespaces
share one capacity, such as Mooncake, needs --destructive.`,
		Example: `  kvhost bench
  kvhost bench ./kvhost-connector-mine --sizes 512KiB,8MiB --json`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 1 {
				a.selectConnector("PLUGIN", args[0])
			}
			return f.run(cmd, a)
		},
	}
	f.add(cmd.Flags())
	return cmd
}

func (f *benchFlags) add(flags *pflag.FlagSet) {
	flags.StringSliceVar(&f.sizes, "sizes", []string{"4KiB", "64KiB", "2MiB", "16MiB"}, "`SIZES` of chunk, joined with commas")
	flags.TextVar(&f.options.WorkingSet, "working-set", sdk.Size(256<<20), "`SIZE` that a round stores and then loads")
	flags.DurationVar(&f.options.RoundTime, "round-time", time.Second,
		"shrink the working set to what is stored in this `TIME`; 0, or --working-set alone, for no limit")
	flags.IntVar(&f.options.Rounds, "rounds", 5, "time `N` rounds, after one that warms up")
	flags.IntVar(&f.options.Jobs, "jobs", 4, "keep `N` jobs in flight")
	flags.TextVar(&f.options.JobSize, "job-size", sdk.Size(32<<20), "most `SIZE` that one job carries")
	flags.StringVar(&f.beforeLoads, "before-loads", "", "run a shell `COMMAND` before each round's loads, as to empty a cache")
	flags.BoolVar(&f.options.Destructive, "destructive", false, "allow it on a shared store where it may evict the chunks of servers")
	flags.BoolVar(&f.asJSON, "json", false, "print one JSON object")
}

func (f *benchFlags) parse() (host.BenchOptions, error) {
	const mostRounds, mostJobs = 1000, 256
	o := f.options
	var problems []error
	check := func(ok bool, format string, args ...any) {
		if !ok {
			problems = append(problems, fmt.Errorf(format, args...))
		}
	}
	check(len(f.sizes) > 0, "--sizes: list at least one, such as 2MiB")
	for _, text := range f.sizes {
		var size sdk.Size
		err := size.UnmarshalText([]byte(text))
		check(err == nil, "--sizes: %w", err)
		check(err != nil || size > 0, "--sizes: a chunk cannot be empty; use a size such as 2MiB")
		o.ChunkSizes = append(o.ChunkSizes, size)
	}
	check(o.WorkingSet > 0, "--working-set: must be more than 0, such as 256MiB")
	check(o.RoundTime >= 0, "--round-time: cannot be negative; use a time such as 1s, or 0 for no limit")
	check(o.JobSize > 0, "--job-size: must be more than 0, such as 32MiB")
	check(o.Rounds >= 1 && o.Rounds <= mostRounds, "--rounds: %d is out of range; use 1 to %d", o.Rounds, mostRounds)
	check(o.Jobs >= 1 && o.Jobs <= mostJobs, "--jobs: %d is out of range; use 1 to %d", o.Jobs, mostJobs)
	return o, errors.Join(problems...)
}

func (f *benchFlags) run(cmd *cobra.Command, a *app) error {
	options, loadErr := a.hostOptions()
	bench, err := f.parse()
	if err = errors.Join(loadErr, err); err != nil {
		return inputError{err}
	}
	if cmd.Flags().Changed("working-set") && !cmd.Flags().Changed("round-time") {
		bench.RoundTime = 0
	}
	if f.beforeLoads != "" {
		bench.BeforeLoads = func(ctx context.Context) error { return runBeforeLoads(ctx, f.beforeLoads, cmd.ErrOrStderr()) }
	}
	report, err := measure(cmd.Context(), a, options, bench)
	if len(report.Rows) == 0 {
		return err
	}
	about := describeSubject(cmd.Context(), options.Config.Connector, options.Discovery, report.Namespace)
	if f.asJSON {
		return errors.Join(err, writeJSON(cmd.OutOrStdout(), struct {
			host.BenchReport
			Subject subject `json:"subject"`
		}{report, about}))
	}
	defer about.writeText(cmd.OutOrStdout())
	return errors.Join(err, report.WriteText(cmd.OutOrStdout()))
}

// usualBench returns what `kvhost bench` measures without a flag.
func usualBench() host.BenchOptions {
	var f benchFlags
	f.add(new(pflag.FlagSet))
	options, _ := f.parse()
	return options
}

func measure(ctx context.Context, a *app, options host.Options, bench host.BenchOptions) (host.BenchReport, error) {
	bench.Progress = func(size sdk.Size, round int) {
		a.stderr.show(fmt.Sprintf("chunks of %v: %d of %d rounds done", size, max(round-1, 0), bench.Rounds))
	}
	defer a.stderr.show("")
	return host.Bench(ctx, options, bench)
}

func runBeforeLoads(ctx context.Context, command string, output io.Writer) error {
	shell := exec.CommandContext(ctx, "sh", "-c", command)
	shell.Stdout = output
	shell.Stderr = output
	child, err := supervise.Spawn(shell)
	if err == nil {
		err = child.Wait()
	}
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("--before-loads: %w", err)
	}
	return ctx.Err()
}
