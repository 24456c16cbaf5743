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
	workload    workloadFlags
	live        bool
	asJSON      bool
	destructive bool
	cpuProfile  string
}

func replayCommand(a *app) *cobra.Command {
	var f replayFlags
	cmd := &cobra.Command{
		Use:   "replay [TRACE]",
		Short: "Run a trace through the scheduler and a connector",
		Long: `Runs requests through the scheduler, the synthetic engine and the configured
connector on a virtual clock, checks every byte, and reports where the prompt
tokens came from. Ctrl-C prints the report so far. With --live the clock is the
wall's, so that the connector's real latency shows.

Its chunks go to a namespace of their own, the configured one followed by ".replay".

` + traceHelp + `
Without it, a generated chat workload is replayed.`,
		Example: `  kvhost replay
  kvhost replay trace.jsonl.gz --concurrency 16 --set connector.options.memory=4GiB --json`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd, a, args) },
	}
	flags := cmd.Flags()
	f.workload.addFlags(flags)
	flags.BoolVar(&f.live, "live", false, "run on the wall clock with a paced engine and concurrent calls, as serve does")
	flags.BoolVar(&f.destructive, "destructive", false, "use the configured namespace itself, and evict the chunks of servers if need be")
	flags.BoolVar(&f.asJSON, "json", false, "print one JSON object")
	flags.StringVar(&f.cpuProfile, "cpuprofile", "", "write the host's CPU profile to `FILE`")
	return cmd
}

func (f *replayFlags) run(cmd *cobra.Command, a *app, args []string) error {
	options, err := a.hostOptions()
	if err = errors.Join(err, f.workload.validate(), checkOutput(cmd, "--cpuprofile", f.cpuProfile, profileFile)); err != nil {
		return inputError{err}
	}
	closeTrace, err := f.workload.open(cmd, a, args)
	if err != nil {
		return err
	}
	defer closeTrace()
	if f.cpuProfile != "" {
		stop, err := startProfile(f.cpuProfile)
		if err != nil {
			return inputError{fmt.Errorf("--cpuprofile: %w", err)}
		}
		defer stop()
	}

	replay := host.ReplayOptions{
		Workload: f.workload.Workload, Live: f.live, Destructive: f.destructive,
		Progress: func(p host.Progress) { a.stderr.show(describeProgress(p)) },
	}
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
