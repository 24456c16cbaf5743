package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/conformance"
)

type conformFlags struct {
	suite  conformance.Config
	asJSON bool
	junit  string
}

func conformCommand(a *app) *cobra.Command {
	var f conformFlags
	cmd := &cobra.Command{
		Use:   "conform [PLUGIN]",
		Short: "Check a connector against the contract",
		Long: `Runs the conformance suite against a connector in any language, and ends with a
short replay through it. PLUGIN is a name, or a path with a slash; without it,
the configured connector is checked. Options come from the configuration.

The suite works in a random namespace and deletes what it stores. The connector
needs room for 16 MiB in 512 values.`,
		Example: `  kvhost conform ./kvhost-connector-mine --set connector.options.address=127.0.0.1:6379
  kvhost conform --config kvhost.yaml --run '^window/' --seed 7`,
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

func (f *conformFlags) add(flags *pflag.FlagSet) {
	flags.BoolVar(&f.asJSON, "json", false, "print one JSON object")
	flags.StringVar(&f.junit, "junit", "", "also write a JUnit XML report to `FILE`")
	flags.StringVar(&f.suite.Filter, "run", "", "run only the cases whose name matches `REGEXP`")
	flags.Uint64Var(&f.suite.Seed, "seed", 0, "repeat the sizes, masks and orders of the run with seed `N`")
	flags.BoolVar(&f.suite.Destructive, "destructive", false, "allow cases that could drop others' data from a shared store")
	flags.DurationVar(&f.suite.Timeout, "timeout", 30*time.Second, "longest `WAIT` for one reply")
	flags.TextVar(&f.suite.Pressure, "pressure", sdk.Size(64<<20), "`SIZE` that the eviction cases store")
	flags.TextVar(&f.suite.ChunkSize, "chunk-size", sdk.Size(0), "also test a chunk of this `SIZE`; by default, the configured model's largest")
}

func (f *conformFlags) run(cmd *cobra.Command, a *app) error {
	loaded, found, err := a.load()
	switch {
	case err != nil:
		return err
	case !loaded.Connector.Enabled():
		return inputError{errors.New("there is no connector to check; give its name or path, as in: kvhost conform offloading")}
	case f.suite.Timeout <= 0:
		return inputError{errors.New("--timeout: must be more than 0, such as 30s")}
	}
	// Made first, so that a bad path does not waste a run.
	junit := io.Discard
	if f.junit != "" {
		if err := checkOutput(cmd, "--junit", f.junit, junitFile); err != nil {
			return err
		}
		file, err := os.Create(f.junit)
		if err != nil {
			return inputError{fmt.Errorf("--junit: %w", err)}
		}
		defer file.Close()
		junit = file
	}

	suite := f.suite
	out := cmd.OutOrStdout()
	suite.Spec = loaded.Connector.Spec
	suite.Dir = loaded.Connector.Dir
	suite.Discovery = found
	suite.Logger = a.logger
	suite.ChunkSize = cmp.Or(suite.ChunkSize, largestChunk(loaded))
	suite.Progress = func(result conformance.Result) {
		if !f.asJSON {
			writeCase(out, result)
		}
	}
	report, err := conform(cmd.Context(), suite, loaded.Connector)
	switch {
	case cmd.Context().Err() != nil:
		return cmd.Context().Err()
	case err != nil:
		return inputError{err}
	}

	if f.asJSON {
		err = writeJSON(out, report)
	} else {
		err = writeTally(out, report)
	}
	if err = errors.Join(err, writeJUnit(junit, report)); err == nil && !report.OK() {
		err = fmt.Errorf("connector %q does not conform; repeat a case with --run NAME --seed %d", report.Connector, report.Seed)
	}
	return err
}

// largestChunk returns the most KV that the configured cache groups put in one chunk.
func largestChunk(c config.Config) sdk.Size {
	largest := 0
	for _, group := range c.Model.Groups {
		if group.Kind == sdk.Recurrent {
			largest = max(largest, group.StateBytes)
		} else {
			largest = max(largest, group.BytesPerToken*int(c.Cache.ChunkTokens))
		}
	}
	return sdk.Size(largest)
}

// conform runs the suite and then the replay, which needs the host and so cannot be one of its cases.
func conform(ctx context.Context, suite conformance.Config, connector config.Connector) (conformance.Report, error) {
	withReplay, _ := regexp.MatchString(suite.Filter, replayCase) // Run reports a bad filter.
	report, err := conformance.Run(ctx, suite)
	if withReplay && errors.Is(err, conformance.ErrNoCases) {
		// The replay must know what the connector declares.
		opening := suite
		opening.Filter = "^start/handshake$"
		opening.Progress = nil
		if report, err = conformance.Run(ctx, opening); report.OK() {
			report.Results = nil
		} else {
			suite.Progress(report.Results[0])
		}
	}
	if err != nil || !withReplay || report.Stopped != "" {
		return report, err
	}
	result := replayThrough(ctx, suite, connector, report)
	if ctx.Err() == nil {
		suite.Progress(result)
	}
	report.Results = append(report.Results, result)
	return report, nil
}

func writeCase(w io.Writer, result conformance.Result) {
	label := map[conformance.Status]string{conformance.Passed: "ok", conformance.Failed: "FAIL", conformance.Skipped: "skip"}[result.Status]
	fmt.Fprintln(w, strings.TrimSpace(fmt.Sprintf("%-4s  %-20s %-4s %s", label, result.Name, result.Rule, result.Note)))
	if result.Failure != nil {
		for line := range strings.SplitSeq(result.Failure.String(), "\n") {
			fmt.Fprintln(w, "     ", line)
		}
	}
}

func tally(report conformance.Report) map[conformance.Status]int {
	counts := map[conformance.Status]int{}
	for _, result := range report.Results {
		counts[result.Status]++
	}
	return counts
}

func writeTally(w io.Writer, report conformance.Report) error {
	if report.Stopped != "" {
		fmt.Fprintf(w, "\nNo more cases were run: %s.\n", report.Stopped)
	}
	counts := tally(report)
	_, err := fmt.Fprintf(w, "\n%s: %d passed, %d failed, %d skipped (seed %d)\n",
		report.Connector, counts[conformance.Passed], counts[conformance.Failed], counts[conformance.Skipped], report.Seed)
	return err
}
