package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kvhost/kvhost/host"
)

// workloadFlags are what replay and plan share: a trace, and how to run it.
type workloadFlags struct{ host.Workload }

func (w *workloadFlags) addFlags(flags *pflag.FlagSet) {
	flags.IntVar(&w.Concurrency, "concurrency", 0, "keep `N` requests in flight, in file order, instead of following timestamps")
	flags.IntVar(&w.Limit, "limit", 0, "take only the first `N` requests")
	flags.IntVar(&w.TokensPerID, "tokens-per-id", 0, "`TOKENS` that each of the trace's hash ids covers (default: the power of two that fits)")
	flags.StringVar(&w.Tokenizer, "tokenizer", "", "tokenize a trace of text with this GGUF `FILE` (default: 4 bytes a token)")
}

func (w *workloadFlags) validate() error {
	// An id has 64 bits, so it takes two tokens to tell any two apart.
	const leastTokensPerID, mostTokensPerID, mostConcurrency = 2, 1 << 20, 1 << 16
	var problems []error
	if n := w.Concurrency; n < 0 || n > mostConcurrency {
		problems = append(problems, fmt.Errorf("--concurrency: %d is out of range; use 1 to %d, or 0 to follow timestamps", n, mostConcurrency))
	}
	if n := w.Limit; n < 0 {
		problems = append(problems, fmt.Errorf("--limit: %d is negative; use 0 for the whole trace", n))
	}
	if n := w.TokensPerID; n != 0 && n < leastTokensPerID || n > mostTokensPerID {
		problems = append(problems, fmt.Errorf("--tokens-per-id: %d is out of range; use %d to %d", n, leastTokensPerID, mostTokensPerID))
	}
	return errors.Join(problems...)
}

// open opens the trace that args name, if they name one.
func (w *workloadFlags) open(cmd *cobra.Command, a *app, args []string) (closeTrace func(), err error) {
	switch {
	case len(args) == 0:
		if w.TokensPerID != 0 {
			a.logger.Warn("--tokens-per-id is ignored without a TRACE")
		}
	case args[0] == "-":
		w.Trace = cmd.InOrStdin()
		w.TraceName = "standard input"
	case isDirectory(args[0]):
		w.TraceName = args[0]
		w.TraceDir = args[0]
	default:
		file, err := os.Open(args[0])
		if err != nil {
			return nil, inputError{err}
		}
		w.Trace = file
		w.TraceName = args[0]
		return func() { _ = file.Close() }, nil
	}
	return func() {}, nil
}

func isDirectory(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// traceHelp is in the help of both commands.
const traceHelp = `TRACE is a file, gzipped or not, a directory of them, or - for standard input. It
may be from kvhost record; in the format of Mooncake, Qwen-Bailian, aiperf,
ShareGPT or kv-cache-tester; or a log or batch file of OpenAI requests or token ids.`
