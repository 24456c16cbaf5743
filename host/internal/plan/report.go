package plan

import (
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/sdk"
)

// Report is the result of a plan. docs/reference/plan.md explains each field.
type Report struct {
	Trace           string `json:"trace"`
	Requests        int    `json:"requests"`
	SkippedRequests int    `json:"skipped_requests"`
	PromptTokens    int64  `json:"prompt_tokens"`
	DistinctTokens  int64  `json:"distinct_tokens"`
	TokensPerID     int    `json:"tokens_per_id"`
	ChunkTokens     int    `json:"chunk_tokens"`
	// Assumptions are what the trace and the options did not say.
	Assumptions []string `json:"assumptions,omitempty"`

	// Model is nil if the plan counts tokens.
	Model     *Model   `json:"model"`
	LocalPool Capacity `json:"local_pool"`

	Policies  []string `json:"policies"`
	NoCache   Hits     `json:"no_cache"`
	Sizes     []Row    `json:"sizes"`
	Unlimited Hits     `json:"unlimited"`
	// Enough is nil if every size falls short.
	Enough *Choice `json:"enough"`

	// Timing is nil unless the plan was given speeds.
	*Timing
	// lacksRate is set if it was given a link, but no prefill rate to set it against.
	lacksRate bool

	WallSeconds float64 `json:"wall_seconds"`
}

// Model is what the sizes in bytes rest on.
type Model struct {
	Name   string  `json:"name"`
	Groups []Group `json:"groups"`
	// KVDtype names the type of the KV, and the reason for it.
	KVDtype string `json:"kv_cache_dtype,omitempty"`
}

// Group has the keys of model.groups in a configuration.
type Group struct {
	Kind          sdk.GroupKind `json:"kind"`
	Window        sdk.Tokens    `json:"window,omitempty"`
	BytesPerToken int           `json:"bytes_per_token,omitempty"`
	StateBytes    int           `json:"state_bytes,omitempty"`
}

// Capacity is a size in the units that apply: no bytes without a model, and no
// tokens for a hybrid model's cache.
type Capacity struct {
	Bytes  int64 `json:"bytes,omitempty"`
	Tokens int64 `json:"tokens,omitempty"`
}

// Row is one size of the sweep.
type Row struct {
	Capacity
	Policies     map[string]Hits `json:"policies"`
	BestPossible float64         `json:"best_possible_hit_ratio"`
}

// Hits is the result of one replay. Ratio is of all prompt tokens.
type Hits struct {
	Ratio          float64 `json:"hit_ratio"`
	LocalTokens    int64   `json:"local_hit_tokens"`
	ExternalTokens int64   `json:"external_hit_tokens"`
	// Times is nil unless the plan was given speeds.
	*Times
}

// Choice is a size with its best policy. Both are empty if no cache is needed.
type Choice struct {
	Capacity
	Policy string  `json:"policy,omitempty"`
	Ratio  float64 `json:"hit_ratio"`
}

func (s *sweep) report(layout *kv.Layout) *Report {
	o, w := s.options, s.workload
	r := &Report{
		Trace: o.TraceName, Requests: len(w.records), SkippedRequests: w.skipped,
		PromptTokens: w.promptTokens, DistinctTokens: w.distinctTokens, TokensPerID: w.tokensPerID, ChunkTokens: int(layout.ChunkTokens),
		Policies: o.Policies, LocalPool: Capacity{Tokens: int64(localTokens(o.Config))},
		NoCache: s.results[point{}].Hits, Unlimited: s.results[s.unlimited()].Hits,
	}
	if o.InBytes {
		r.Model = &Model{Name: o.Config.Model.Name, KVDtype: o.KVDtype}
		for _, g := range layout.Groups {
			r.Model.Groups = append(r.Model.Groups, Group{g.Kind, g.Window, g.BytesPerToken, g.StateBytes})
			r.LocalPool.Bytes += int64(g.PoolBlocks) * int64(g.BlockBytes)
		}
	}
	for _, bytes := range s.sizes {
		if s.needless(bytes) {
			continue
		}
		row := Row{Policies: map[string]Hits{}, BestPossible: w.ratio(w.bestHits(s.scaled.blocksHeld(bytes)))}
		for _, policy := range o.Policies {
			row.Policies[policy] = s.results[s.point(bytes, policy)].Hits
		}
		if perToken := bytesPerToken(layout); perToken > 0 {
			row.Tokens = bytes / perToken
		}
		if o.InBytes {
			row.Bytes = bytes
		}
		r.Sizes = append(r.Sizes, row)
	}
	r.conclude()
	return r
}

// conclude finds the smallest size that an unlimited cache would better by little.
func (r *Report) conclude() {
	choices := []Choice{{Ratio: r.NoCache.Ratio}}
	for _, row := range r.Sizes {
		choices = append(choices, r.best(row))
	}
	for _, choice := range choices {
		if r.Unlimited.Ratio-choice.Ratio < little {
			r.Enough = &choice
			return
		}
	}
}

// best returns a row's best policy, or the first of several.
func (r *Report) best(row Row) Choice {
	best := Choice{Capacity: row.Capacity, Ratio: -1}
	for _, policy := range r.Policies {
		if ratio := row.Policies[policy].Ratio; ratio > best.Ratio {
			best.Policy, best.Ratio = policy, ratio
		}
	}
	return best
}
