package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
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
	html   string
	// workingSet is for the timings on the page.
	workingSet sdk.Size

	stopStore, startStore string
}

// conformReport is what `conform --json` prints.
type conformReport struct {
	conformance.Report
	Subject subject `json:"subject"`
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
  kvhost conform --config kvhost.yaml --run '^history/' --search 10m
  kvhost conform --config kvhost.yaml --destructive --html report.html`,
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
	flags.StringVar(&f.html, "html", "", "also time the connector as bench does, and write a page of both to `FILE`")
	flags.TextVar(&f.workingSet, "working-set", usualBench().WorkingSet, "`SIZE` that a round of those timings stores and loads")
	flags.StringVar(&f.suite.Filter, "run", "", "run only the cases whose name matches `REGEXP`")
	flags.Uint64Var(&f.suite.Seed, "seed", 0, "start each case's random histories at seed `N`")
	flags.DurationVar(&f.suite.Search, "search", conformance.DefaultSearch, "about how much `TIME` the random histories and the soak take in all")
	flags.StringVar(&f.stopStore, "stop-store", "", "shell `COMMAND` that stops the store, to test outages")
	flags.StringVar(&f.startStore, "start-store", "", "shell `COMMAND` that starts the store, and ends once it is ready")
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
	case f.suite.Search <= 0:
		return inputError{errors.New("--search: must be more than 0, such as 10m")}
	case f.workingSet <= 0:
		return inputError{errors.New("--working-set: must be more than 0, such as 256MiB")}
	case (f.stopStore == "") != (f.startStore == ""):
		return inputError{errors.New("--stop-store and --start-store: give both, or neither")}
	}
	if _, err := os.Stat(filepath.Dir(f.html)); err != nil {
		return inputError{fmt.Errorf("--html: %w", err)}
	}
	if err := checkOutput(cmd, "--html", f.html, pageFile); err != nil {
		return err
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
	if f.stopStore != "" {
		suite.StopStore, suite.StartStore = shellCommand(f.stopStore), shellCommand(f.startStore)
	}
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

	whole := conformReport{report, describeSubject(cmd.Context(), loaded.Connector, found, report.Namespace)}
	if f.asJSON {
		err = writeJSON(out, whole)
	} else {
		whole.Subject.writeText(out)
		err = writeTally(out, report)
	}
	if f.html != "" {
		err = errors.Join(err, f.writePage(cmd.Context(), a, whole))
	}
	if err = errors.Join(err, writeJUnit(junit, whole)); err == nil && !report.OK() {
		err = fmt.Errorf("connector %q does not conform; repeat the first failure with %s", report.Connector, repeatFlags(report))
	}
	return err
}

func repeatFlags(report conformance.Report) string {
	first := report.Results[slices.IndexFunc(report.Results, func(r conformance.Result) bool { return r.Failure != nil })]
	return fmt.Sprintf("--run %s --seed %d", first.Name, cmp.Or(first.Failure.Seed, report.Seed))
}

// shellCommand keeps a command's output in a file, since a server that it leaves running would hold a pipe open.
func shellCommand(command string) func(context.Context) error {
	return func(ctx context.Context) error {
		output, err := os.CreateTemp("", "kvhost-conform")
		if err != nil {
			return err
		}
		defer os.Remove(output.Name())
		defer output.Close()
		cmd := exec.CommandContext(ctx, "sh", "-c", command)
		cmd.Stdout, cmd.Stderr = output, output
		if err := cmd.Run(); err != nil {
			text, _ := os.ReadFile(output.Name())
			return fmt.Errorf("%w, after it printed %.500q", err, text)
		}
		return nil
	}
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
	note := result.Note
	if result.Status == conformance.Passed && result.Histories > 0 {
		note = strings.TrimSuffix(fmt.Sprintf("%d played; %s", result.Histories, note), "; ")
	}
	fmt.Fprintln(w, strings.TrimSpace(fmt.Sprintf("%-4s  %-20s %-4s %s", label, result.Name, result.Rule, note)))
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
