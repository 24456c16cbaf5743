package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/conformance"
)

const (
	replayCase = "replay/digest"
	// replayRule is the round trip, here as the host makes it.
	replayRule = "C10"

	replayPrompts, replayRounds = 6, 4
)

// replaySettings give a hybrid model whose pools hold only two of the prompts, so
// that every later round needs the connector.
var replaySettings = []config.Flag{
	{Key: "model.groups", Value: `[{kind: full, bytes_per_token: 256}, {kind: sliding_window, window: 128, bytes_per_token: 8}, {kind: recurrent, state_bytes: 4096}]`},
	{Key: "cache.blocks", Value: "256"},
	{Key: "scheduler.max_model_len", Value: "2048"},
	{Key: "connector.name", Value: config.None},
}

func replayTrace() string {
	var trace strings.Builder
	for i := range replayPrompts * replayRounds {
		id := 1 + 2*(i%replayPrompts)
		fmt.Fprintf(&trace, `{"timestamp": %d, "input_length": 1500, "output_length": 4, "hash_ids": [0, %d, %d]}`+"\n", i, id, id+1)
	}
	return trace.String()
}

// replayThrough runs a short trace with and without the connector.
func replayThrough(ctx context.Context, suite conformance.Config, connector config.Connector, report conformance.Report) conformance.Result {
	began := time.Now()
	result := conformance.Result{Name: replayCase, Rule: replayRule, Status: conformance.Passed}
	connector.Role = sdk.Both
	connector.Window = 0
	connector.LookupTimeout = suite.Timeout
	connector.JobTimeout = suite.Timeout
	if expected, got := compareReplays(ctx, suite, connector, report); expected != "" {
		sent := fmt.Sprintf("a replay of %d prompts, %d times over, on a hybrid model", replayPrompts, replayRounds)
		result.Status = conformance.Failed
		result.Failure = &conformance.Failure{Rule: replayRule, Sent: sent, Expected: expected, Got: got}
	}
	result.Seconds = time.Since(began).Seconds()
	return result
}

func compareReplays(ctx context.Context, suite conformance.Config, connector config.Connector, report conformance.Report) (expected, got string) {
	// A connector that hangs costs a time-out on every request.
	ctx, cancel := context.WithTimeout(ctx, connector.StartTimeout+2*suite.Timeout)
	defer cancel()
	settings, _, err := config.Load(config.Sources{Flags: replaySettings})
	if err != nil {
		return "valid settings", err.Error()
	}
	options := host.Options{Config: settings, Discovery: suite.Discovery, Logger: suite.Logger}
	options.Config.Cache.Namespace = report.Namespace
	replay := func() (*host.Report, error) {
		return host.Replay(ctx, options, host.ReplayOptions{
			Workload:    host.Workload{Trace: strings.NewReader(replayTrace()), TraceName: replayCase, Concurrency: 2},
			Destructive: true, // The namespace is already the suite's own.
		})
	}
	without, err := replay()
	if err != nil {
		return "a replay without a connector", err.Error()
	}
	options.Config.Connector = connector
	with, err := replay()
	if err != nil {
		return "the replay to finish", err.Error()
	}

	// Only a connector that has just passed reset/scope is trusted to reset on a shared store.
	if declared := report.Declared; declared.CanReset && (declared.Shared || declared.Persistent) && passed(report, "reset/scope") {
		if err := host.Purge(ctx, options); err != nil {
			suite.Logger.Warn("the replay's chunks were left in the store", "error", err)
		}
	}
	return judgeReplay(with, without, report.Declared)
}

func passed(report conformance.Report, name string) bool {
	for _, result := range report.Results {
		if result.Name == name {
			return result.Status == conformance.Passed
		}
	}
	return false
}

// judgeReplay returns empty strings if the connector was of use and made no trouble.
func judgeReplay(with, without *host.Report, declared conformance.Declared) (expected, got string) {
	var faults []string
	for _, count := range []struct {
		name string
		n    int64
	}{
		{"load_failures", with.LoadFailures}, {"store_failures", with.StoreFailures}, {"lookup_failures", with.LookupFailures},
		{"rejected_chunks", with.RejectedChunks}, {"timeouts", with.Timeouts}, {"contract_violations", with.ContractViolations},
		{"plugin_restarts", with.PluginRestarts}, {"wrong_kv_blocks", with.WrongKVBlocks}, {"leaked_blocks", with.LeakedBlocks},
	} {
		if count.n > 0 {
			faults = append(faults, fmt.Sprintf("%s %d", count.name, count.n))
		}
	}
	switch {
	case with.Interrupted:
		return "the replay to finish in time", fmt.Sprintf("%d requests finished", with.Finished)
	case with.OutputDigest != without.OutputDigest:
		return "the output digest of a replay without a connector, " + without.OutputDigest, with.OutputDigest
	case len(faults) > 0:
		return "no fault for the host to recover from", strings.Join(faults, ", ")
	case with.ExternalHitTokens == 0 && !declared.DeclinesStores:
		return "hits in the connector from the second round on", "none"
	}
	return "", ""
}
