package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kvhost/kvhost/host"
	"github.com/kvhost/kvhost/plugins/offloading"
	"github.com/kvhost/kvhost/sdk"
)

var evictionPolicies = []string{"lru", "arc", "adaptive"}

type planFlags struct {
	workload                workloadFlags
	options                 host.PlanOptions
	bytesPerToken, htmlFile string
	asJSON                  bool
}

func planCommand(a *app) *cobra.Command {
	var f planFlags
	cmd := &cobra.Command{
		Use:   "plan TRACE",
		Short: "Find how much cache a trace needs",
		Long: `Replays a trace through the scheduler and the offloading connector at a range of
cache sizes, under each eviction policy. Prints the share of prompt tokens hit
beside the best that any policy could do, and names the size past which more buys
little. With a model, sizes are in GiB; without one, in tokens.

With a prefill rate and a link, it models the time to first token too, and says
whether a cache is worth having.

` + traceHelp + `

The local pool, chunks and scheduler are as configured. No configured store is
touched.`,
		Example: `  kvhost plan trace.jsonl.gz --model Qwen3-32B/config.json --html plan.html
  kvhost plan trace.jsonl --model Llama-3.1-70B --prefill-rate 10000 --bandwidth 10Gbit
  kvhost plan trace.jsonl --bytes-per-token 128KiB --sizes 256GiB,1TiB --policies lru --json`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return fmt.Errorf("plan takes one TRACE, a file or - for standard input, and got %d", len(args))
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd, a, args) },
	}
	flags := cmd.Flags()
	f.workload.addFlags(flags)
	flags.StringVar(&f.options.ModelConfig, "model", "", "size the KV from a Hugging Face config.json `FILE`, or its directory")
	flags.StringVar(&f.options.KVDtype, "kv-cache-dtype", "", "`TYPE` of that model's KV, such as fp8 (default: the model's own)")
	flags.IntVar(&f.options.TensorParallelSize, "tensor-parallel-size", 1, "`GPUS` that share each layer of that model, which may copy its KV heads")
	flags.StringVar(&f.bytesPerToken, "bytes-per-token", "", "`SIZE` of one token's KV, such as 128KiB, instead of --model")
	flags.StringSliceVar(&f.options.Sizes, "sizes", nil, "`SIZES` to try, in bytes (64GiB,1TiB) or tokens (500k,4M) (default: doubling until all fits)")
	flags.StringSliceVar(&f.options.Policies, "policies", evictionPolicies, "eviction `POLICIES` to try")
	flags.Float64Var(&f.options.PrefillRate, "prefill-rate", 0, "prompt `TOKENS` that the engine computes a second; adds times and a verdict")
	flags.StringVar(&f.options.Bandwidth, "bandwidth", "", "`SIZE` that the link to the cache carries a second, such as 2GB or 10Gbit")
	flags.DurationVar(&f.options.Latency, "latency", 0, "`DURATION` that the link adds to each lookup and load")
	flags.StringVar(&f.options.Bench, "bench", "", "take the link from a `FILE` that bench --json wrote")
	flags.BoolVar(&f.asJSON, "json", false, "print one JSON object")
	flags.StringVar(&f.htmlFile, "html", "", "also write a page with plots to `FILE`")
	return cmd
}

// parse checks the flags, and completes f.options from them.
func (f *planFlags) parse(rateGiven bool) error {
	const mostSizes, mostGPUs, mostBytesPerToken = 64, 1024, sdk.Size(1 << 30)
	o := &f.options
	problems := []error{f.workload.validate()}
	fail := func(format string, args ...any) { problems = append(problems, fmt.Errorf(format, args...)) }
	if f.bytesPerToken != "" {
		if err := o.BytesPerToken.UnmarshalText([]byte(f.bytesPerToken)); err != nil {
			fail("--bytes-per-token: %w", err)
		} else if o.BytesPerToken < 1 || o.BytesPerToken > mostBytesPerToken {
			fail("--bytes-per-token: %v is out of range; use 1 to %v", o.BytesPerToken, mostBytesPerToken)
		}
		if o.ModelConfig != "" {
			fail("--bytes-per-token: cannot be combined with --model; remove one")
		}
	}
	if o.KVDtype != "" && o.ModelConfig == "" {
		fail("--kv-cache-dtype: applies to --model; give that, or remove this")
	}
	if n := o.TensorParallelSize; n < 1 || n > mostGPUs {
		fail("--tensor-parallel-size: %d is out of range; use 1 to %d", n, mostGPUs)
	} else if n > 1 && o.ModelConfig == "" {
		fail("--tensor-parallel-size: applies to --model; give that, or remove this")
	}
	if rate := o.PrefillRate; rateGiven && !(rate >= 1 && rate <= 1e9) {
		fail("--prefill-rate: %v is out of range; use 1 to 1e9 tokens a second", rate)
	}
	if o.Latency < 0 || o.Latency > time.Minute {
		fail("--latency: %v is out of range; use 0 to 1m", o.Latency)
	}
	if len(o.Sizes) > mostSizes {
		fail("--sizes: has %d sizes; give at most %d", len(o.Sizes), mostSizes)
	}
	given := o.Policies
	o.Policies = nil
	for _, name := range given {
		if policy := strings.ToLower(strings.TrimSpace(name)); !slices.Contains(evictionPolicies, policy) {
			fail("--policies: %q is not known; use %s", name, oneOf(evictionPolicies))
		} else if !slices.Contains(o.Policies, policy) {
			o.Policies = append(o.Policies, policy)
		}
	}
	if len(given) == 0 {
		fail("--policies: is empty; use %s", oneOf(evictionPolicies))
	}
	// A sweep takes a while, so a mistyped directory is better found before it.
	if _, err := os.Stat(filepath.Dir(f.htmlFile)); err != nil {
		fail("--html: %w", err)
	}
	return errors.Join(problems...)
}

func (f *planFlags) run(cmd *cobra.Command, a *app, args []string) error {
	if err := checkOutput(cmd, "--html", f.htmlFile, pageFile); err != nil {
		return err
	}
	options, err := a.hostOptions()
	if err = errors.Join(err, f.parse(cmd.Flags().Changed("prefill-rate"))); err != nil {
		return inputError{err}
	}
	closeTrace, err := f.workload.open(cmd, a, args)
	if err != nil {
		return err
	}
	defer closeTrace()

	f.options.Workload = f.workload.Workload
	// Replays make much short-lived garbage beside a small heap.
	debug.SetGCPercent(300)
	f.options.Offloading = new(offloading.Plugin())
	f.options.Progress = func(done, most int) {
		a.stderr.show(fmt.Sprintf("sweeping: %d of at most %d replays done", done, most))
	}
	a.stderr.show("sweeping")
	report, err := host.Plan(cmd.Context(), options, f.options)
	a.stderr.show("")
	if err != nil {
		return err
	}
	if f.asJSON {
		err = writeJSON(cmd.OutOrStdout(), report)
	} else {
		err = report.WriteText(cmd.OutOrStdout())
	}
	return errors.Join(err, f.writeHTML(report))
}

func (f *planFlags) writeHTML(report *host.PlanReport) error {
	if f.htmlFile == "" {
		return nil
	}
	var page bytes.Buffer
	if err := report.WriteHTML(&page); err != nil {
		return err
	}
	if err := os.WriteFile(f.htmlFile, page.Bytes(), 0o666); err != nil {
		return inputError{fmt.Errorf("--html: %w", err)}
	}
	return nil
}
