package main

import (
	"errors"
	"fmt"
	"os"
	"runtime/pprof"

	"github.com/spf13/cobra"

	"github.com/kvhost/kvhost/host"
)

type replayFlags struct {
	options    host.ReplayOptions
	asJSON     bool
	cpuProfile string
}

func replayCommand(a *app) *cobra.Command {
	var f replayFlags
	cmd := &cobra.Command{
		Use:   "replay [TRACE]",
		Short: "Run a trace through the scheduler and a connector",
		Long: `Runs requests through the scheduler, the synthetic engine and the configured
connector on a virtual clock, checks every byte, and reports where the prompt
tokens came from. Ctrl-C prints the report so far.

TRACE holds Mooncake JSON Lines, gzipped or not; - is standard input. Without
it, a generated chat workload is replayed.`,
		Example: `  kvhost replay
  kvhost replay trace.jsonl.gz --concurrency 16 --set connector.options.memory=4GiB --json`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd, a, args) },
	}
	flags := cmd.Flags()
	flags.IntVar(&f.options.Concurrency, "concurrency", 0, "keep `N` requests in flight, in file order, instead of following timestamps")
	flags.IntVar(&f.options.Limit, "limit", 0, "replay only the first `N` requests")
	flags.IntVar(&f.options.TokensPerID, "tokens-per-id", 512, "`TOKENS` that each of the trace's hash ids stands for")
	flags.BoolVar(&f.asJSON, "json", false, "print one JSON object")
	flags.StringVar(&f.cpuProfile, "cpuprofile", "", "write the host's CPU profile to `FILE`")
	return cmd
}

func (f *replayFlags) validate() error {
	// An id has 64 bits, so it takes two tokens to tell any two apart.
	const leastTokensPerID, mostTokensPerID, mostConcurrency = 2, 1 << 20, 1 << 16
	var problems []error
	if n := f.options.Concurrency; n < 0 || n > mostConcurrency {
		problems = append(problems, fmt.Errorf("--concurrency: %d is out of range; use 1 to %d, or 0 to follow timestamps", n, mostConcurrency))
	}
	if n := f.options.Limit; n < 0 {
		problems = append(problems, fmt.Errorf("--limit: %d is negative; use 0 for the whole trace", n))
	}
	if n := f.options.TokensPerID; n < leastTokensPerID || n > mostTokensPerID {
		problems = append(problems, fmt.Errorf("--tokens-per-id: %d is out of range; use %d to %d", n, leastTokensPerID, mostTokensPerID))
	}
	return errors.Join(problems...)
}

func (f *replayFlags) run(cmd *cobra.Command, a *app, args []string) error {
	options, err := a.hostOptions()
	if err = errors.Join(err, f.validate()); err != nil {
		return inputError{err}
	}
	replay := f.options
	switch {
	case len(args) == 0:
		if cmd.Flags().Changed("tokens-per-id") {
			a.logger.Warn("--tokens-per-id is ignored without a TRACE")
		}
	case args[0] == "-":
		replay.Trace, replay.TraceName = cmd.InOrStdin(), "standard input"
	default:
		file, err := os.Open(args[0])
		if err != nil {
			return inputError{err}
		}
		defer file.Close()
		replay.Trace, replay.TraceName = file, args[0]
	}
	if f.cpuProfile != "" {
		stop, err := startProfile(f.cpuProfile)
		if err != nil {
			return inputError{fmt.Errorf("--cpuprofile: %w", err)}
		}
		defer stop()
	}

	replay.Progress = func(p host.Progress) { a.stderr.show(describeProgress(p)) }
	report, err := host.Replay(cmd.Context(), options, replay)
	a.stderr.show("")
	// Half a report on a bad trace could be taken for the whole.
	if report == nil || errors.Is(err, host.ErrInput) {
		return err
	}
	if err == nil && report.Requests == 0 && !report.Interrupted {
		return inputError{fmt.Errorf("%s: holds no requests", replay.TraceName)}
	}
	if f.asJSON {
		return errors.Join(err, writeJSON(cmd.OutOrStdout(), report), verdict(report))
	}
	return errors.Join(err, report.WriteText(cmd.OutOrStdout()), verdict(report))
}

func verdict(report *host.Report) error {
	switch {
	case !report.Sound():
		return fmt.Errorf("%d blocks were wrong and %d leaked; this is a bug in kvhost", report.WrongKVBlocks, report.LeakedBlocks)
	case report.Interrupted:
		return errors.New("interrupted; the report is partial")
	}
	return nil
}

func describeProgress(p host.Progress) string {
	return fmt.Sprintf("%d requests done, %d in flight, %.1f%% of prompt tokens hit",
		p.Finished, p.Requests-p.Finished, 100*float64(p.HitTokens)/float64(max(p.PromptTokens, 1)))
}

func startProfile(path string) (stop func(), err error) {
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	if err := pprof.StartCPUProfile(file); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return func() {
		pprof.StopCPUProfile()
		_ = file.Close()
	}, nil
}
