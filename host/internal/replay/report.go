package replay

import (
	"cmp"
	"strings"

	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/sdk"
)

// Report is the result of a replay. docs/reference/replay.md explains each field.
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

	Connector string `json:"connector"`
	connector.Counters
	Groups              []GroupReport    `json:"groups"`
	LoadedBytesBySource map[string]int64 `json:"loaded_bytes_by_source"`
	// ConnectorStats holds the connector's own figures, by source and name.
	ConnectorStats map[string]map[string]int64 `json:"connector_stats"`

	WrongKVBlocks int64  `json:"wrong_kv_blocks"`
	LeakedBlocks  int64  `json:"leaked_blocks"`
	OutputDigest  string `json:"output_digest"`

	ModelledTTFT    Latency `json:"modelled_ttft_seconds"`
	ModelledSeconds float64 `json:"modelled_seconds"`
	WallSeconds     float64 `json:"wall_seconds"`
	// WallStep is the time that the scheduler takes to plan and to complete a step.
	WallStep    Latency `json:"wall_step_seconds"`
	Interrupted bool    `json:"interrupted"`
	// Live is set if the modelled times were taken on the wall clock, with a paced engine.
	Live bool `json:"live"`
	// Namespace is where the replay stored its chunks.
	Namespace string `json:"namespace"`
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

func (r *Replay) report(t totals) *Report {
	s := t.requests
	c := t.connector
	c.OvertakenTokens = s.OvertakenTokens
	report := &Report{
		Requests:    s.Requests,
		Finished:    s.Finished,
		Failed:      s.Failed,
		Aborted:     s.Aborted,
		Steps:       s.Steps,
		Preemptions: s.Preemptions,

		PromptTokens:      s.PromptTokens,
		LocalHitTokens:    s.LocalHitTokens,
		ExternalHitTokens: s.ExternalHitTokens,
		ComputedTokens:    s.PromptTokens - s.LocalHitTokens - s.ExternalHitTokens,
		OutputTokens:      s.OutputTokens,

		Connector:           r.options.Config.Connector.ID,
		Counters:            c.Counters,
		LoadedBytesBySource: c.LoadedBySource,
		ConnectorStats:      map[string]map[string]int64{},

		WrongKVBlocks: t.wrongBlocks,
		LeakedBlocks:  int64(t.leakedBlocks),
		OutputDigest:  r.tally.outputs.String(),

		ModelledTTFT:    r.tally.firstTokens.summary(),
		ModelledSeconds: t.elapsed.Seconds(),
		WallStep:        r.tally.steps.summary(),
		Live:            r.options.Live,
		Namespace:       r.options.Config.Cache.Namespace,
	}
	for i, g := range r.options.Layout.Groups {
		report.Groups = append(report.Groups, GroupReport{g.Kind, c.StoredByGroup[i], c.LoadedByGroup[i]})
	}
	for _, stat := range c.Stats {
		if strings.HasSuffix(stat.Name, "_seconds") {
			continue // It is of the wall clock, and would differ from run to run.
		}
		source := cmp.Or(stat.Source, report.Connector)
		if report.ConnectorStats[source] == nil {
			report.ConnectorStats[source] = map[string]int64{}
		}
		report.ConnectorStats[source][stat.Name] += stat.Value
	}
	return report
}
