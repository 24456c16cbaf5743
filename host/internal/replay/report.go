package replay

import (
	"cmp"
	"context"

	"github.com/kvhost/kvhost/sdk"
)

// Report is the result of a replay. docs/replay.md explains each field.
type Report struct {
	Requests    int64 `json:"requests"`
	Finished    int64 `json:"finished"`
	Failed      int64 `json:"failed"`
	Aborted     int64 `json:"aborted"`
	Steps       int64 `json:"steps"`
	Preemptions int64 `json:"preemptions"`

	PromptTokens      int64 `json:"prompt_tokens"`
	LocalHitTokens    int64 `json:"local_hit_tokens"`
	ExternalHitTokens int64 `json:"external_hit_tokens"`
	ComputedTokens    int64 `json:"computed_tokens"`
	OutputTokens      int64 `json:"output_tokens"`

	Connector           string           `json:"connector"`
	StoredBytes         int64            `json:"stored_bytes"`
	LoadedBytes         int64            `json:"loaded_bytes"`
	Groups              []GroupReport    `json:"groups"`
	LoadedBytesBySource map[string]int64 `json:"loaded_bytes_by_source"`
	// ConnectorStats holds the connector's own figures, by source and name.
	ConnectorStats map[string]map[string]int64 `json:"connector_stats"`

	LoadFailures       int64 `json:"load_failures"`
	StoreFailures      int64 `json:"store_failures"`
	LookupFailures     int64 `json:"lookup_failures"`
	RejectedChunks     int64 `json:"rejected_chunks"`
	MissingChunks      int64 `json:"missing_chunks"`
	DeclinedChunks     int64 `json:"declined_chunks"`
	DroppedChunks      int64 `json:"dropped_chunks"`
	Timeouts           int64 `json:"timeouts"`
	ConnectorRests     int64 `json:"connector_rests"`
	ContractViolations int64 `json:"contract_violations"`
	PluginRestarts     int64 `json:"plugin_restarts"`

	WrongKVBlocks int64  `json:"wrong_kv_blocks"`
	LeakedBlocks  int64  `json:"leaked_blocks"`
	OutputDigest  string `json:"output_digest"`

	ModelledTTFT    Latency `json:"modelled_ttft_seconds"`
	ModelledSeconds float64 `json:"modelled_seconds"`
	WallSeconds     float64 `json:"wall_seconds"`
	// WallStep is the time that the scheduler takes to plan and to complete a step.
	WallStep    Latency `json:"wall_step_seconds"`
	Interrupted bool    `json:"interrupted"`
}

// GroupReport is the KV bytes of one cache group that crossed the window.
type GroupReport struct {
	Kind        sdk.GroupKind `json:"kind"`
	StoredBytes int64         `json:"stored_bytes"`
	LoadedBytes int64         `json:"loaded_bytes"`
}

// Latency sums up a distribution, in seconds. The quantiles are within 1%.
type Latency struct {
	Mean float64 `json:"mean"`
	P50  float64 `json:"p50"`
	P99  float64 `json:"p99"`
}

// Sound reports whether the host kept its promise: no block was wrong or leaked.
func (r *Report) Sound() bool { return r.WrongKVBlocks == 0 && r.LeakedBlocks == 0 }

// finish stops the connector and takes stock. No request may be left.
func (r *Replay) finish(ctx context.Context) *Report {
	report := &Report{Connector: r.config.Connector.ID, ConnectorStats: map[string]map[string]int64{}}
	if r.link != nil {
		r.link.Sync(ctx)
		r.link.Settle(ctx)
		r.collectStats(ctx, report)
		if err := r.link.Close(); err != nil {
			r.options.Logger.Warn("the connector did not stop cleanly", "error", err)
		}
		report.PluginRestarts += int64(r.link.Restarts())
		report.ContractViolations = r.link.Violations()
	}

	s := r.scheduler.Counts
	report.Requests, report.Finished, report.Failed, report.Aborted = s.Requests, s.Finished, s.Failed, s.Aborted
	report.Steps, report.Preemptions, report.OutputTokens = s.Steps, s.Preemptions, s.OutputTokens
	report.PromptTokens, report.LocalHitTokens, report.ExternalHitTokens = s.PromptTokens, s.LocalHitTokens, s.ExternalHitTokens
	report.ComputedTokens = s.PromptTokens - s.LocalHitTokens - s.ExternalHitTokens

	t := r.ledger.Counts
	for i, g := range r.layout.Groups {
		report.Groups = append(report.Groups, GroupReport{g.Kind, t.StoredBytes[i], t.LoadedBytes[i]})
		report.StoredBytes += t.StoredBytes[i]
		report.LoadedBytes += t.LoadedBytes[i]
	}
	report.LoadedBytesBySource = t.LoadedBytesBySource
	report.LoadFailures, report.StoreFailures, report.LookupFailures = t.LoadFailures, t.StoreFailures, t.LookupFailures
	report.RejectedChunks += t.Rejected
	report.MissingChunks, report.DeclinedChunks, report.DroppedChunks = t.Evicted, t.Declined, t.Dropped
	report.Timeouts, report.ConnectorRests = t.Timeouts, t.Rests

	report.WrongKVBlocks, report.LeakedBlocks = r.engine.WrongBlocks, int64(r.pools.Held())
	report.OutputDigest = r.outputs.String()
	report.ModelledTTFT, report.ModelledSeconds = r.firstTokens.summary(), r.clock.Seconds()
	report.WallStep = r.steps.summary()
	return report
}

func (r *Replay) collectStats(ctx context.Context, report *Report) {
	plugin := r.link.Plugin()
	if plugin == nil {
		return
	}
	// An interrupted run still gets its figures, if they come quickly.
	timeout := plugin.Spec().JobTimeout
	if ctx.Err() != nil {
		timeout = plugin.Spec().LookupTimeout
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeout)
	defer cancel()
	stats, err := plugin.Stats(ctx)
	if err != nil {
		r.options.Logger.Warn("the connector gave no statistics", "error", err)
	}
	for _, stat := range stats {
		source := cmp.Or(stat.Source, report.Connector)
		if report.ConnectorStats[source] == nil {
			report.ConnectorStats[source] = map[string]int64{}
		}
		report.ConnectorStats[source][stat.Name] += stat.Value
		switch stat.Name {
		case sdk.StatRestarts:
			report.PluginRestarts += stat.Value
		case sdk.StatRejectedChunks:
			report.RejectedChunks += stat.Value
		}
	}
}
