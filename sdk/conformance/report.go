package conformance

import (
	"fmt"
	"slices"
	"strings"
)

// Report is the outcome of a run.
type Report struct {
	Connector string   `json:"connector"`
	Seed      uint64   `json:"seed"`
	Namespace string   `json:"namespace"`
	Declared  Declared `json:"declared"`
	Results   []Result `json:"results"`
	// Stopped, if set, says why the cases after the last result, which failed, were not run.
	Stopped string `json:"stopped,omitempty"`
}

// Declared is what the connector said of itself when it opened.
type Declared struct {
	CanReset         bool   `json:"can_reset"`
	CanFlush         bool   `json:"can_flush"`
	CanStats         bool   `json:"can_stats"`
	DeclinesStores   bool   `json:"declines_stores"`
	Persistent       bool   `json:"persistent"`
	Shared           bool   `json:"shared"`
	OrderedBatches   bool   `json:"ordered_batches"`
	LookupSources    bool   `json:"lookup_sources"`
	CanDropTenant    bool   `json:"can_drop_tenant"`
	Notices          bool   `json:"notices"`
	ReadsPeers       bool   `json:"reads_peers"`
	ExplainsFailures bool   `json:"explains_failures"`
	PeerAddress      string `json:"peer_address,omitempty"`
}

// OK reports whether no case failed.
func (r Report) OK() bool {
	return !slices.ContainsFunc(r.Results, func(result Result) bool { return result.Status == Failed })
}

// Status is how a case ended.
type Status string

// The statuses.
const (
	Passed  Status = "passed"
	Failed  Status = "failed"
	Skipped Status = "skipped"
)

// Result is the outcome of one case.
type Result struct {
	Name string `json:"name"`
	// Rule is the rule of the contract that the case is about, as in "C10", or if it failed the one that was broken.
	Rule   string `json:"rule"`
	Status Status `json:"status"`
	// Note says why a case was skipped, or what a passed one could not show.
	Note    string   `json:"note,omitempty"`
	Failure *Failure `json:"failure,omitempty"`
	Seconds float64  `json:"seconds"`
	// Histories counts the random histories that passed.
	Histories int `json:"histories,omitempty"`
}

// Failure is the evidence against a connector.
type Failure struct {
	// Rule is the rule that was broken. Some rules are checked on every call, so
	// it need not be the case's own.
	Rule     string `json:"rule"`
	Sent     string `json:"sent"`
	Expected string `json:"expected"`
	Got      string `json:"got"`
	// Cause and Fix are given only where the bytes that came back point to a cause.
	Cause string `json:"cause,omitempty"`
	Fix   string `json:"fix,omitempty"`
	// Story has a line for each step of a history that led to the failure.
	Story string `json:"story,omitempty"`
	// Seed makes the case play that history first.
	Seed uint64 `json:"seed,omitempty"`
}

// String returns the failure with each field on a line.
func (f Failure) String() string {
	text := fmt.Sprintf("rule:     %s of docs/contract.md\nsent:     %s\nexpected: %s\ngot:      %s", f.Rule, f.Sent, f.Expected, f.Got)
	if f.Cause != "" {
		text += fmt.Sprintf("\nlikely:   %s\nfix:      %s", f.Cause, f.Fix)
	}
	if f.Story != "" {
		text += "\nstory:    " + strings.ReplaceAll(f.Story, "\n", "\n          ")
	}
	if f.Seed != 0 {
		text += fmt.Sprintf("\nseed:     %d", f.Seed)
	}
	return text
}
