package connector

import (
	"cmp"
	"reflect"

	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk"
)

// Counters is the one table of what a session counts. The status, the metrics of every engine
// and the reports are all made from it. Its tags are the columns of a [Counter].
type Counters struct {
	StoredBytes int64 `json:"stored_bytes" help:"KV bytes that the connector stored."`
	LoadedBytes int64 `json:"loaded_bytes" help:"KV bytes that were loaded and matched their seals."`
	// OvertakenTokens are for whoever schedules to fill in.
	OvertakenTokens int64 `json:"overtaken_tokens" help:"Prompt tokens that were computed although the connector had them."`
	MissingChunks   int64 `json:"missing_chunks" engines:"evicted_chunks" help:"Chunks that were gone between their lookup and their load."`
	DeclinedChunks  int64 `json:"declined_chunks" help:"Chunks that the connector chose not to store."`

	DroppedChunks      int64 `json:"dropped_chunks" fault:"" help:"Chunks not stored because the connector was down, failing or behind."`
	Timeouts           int64 `json:"timeouts" fault:"" help:"Deadlines that the connector missed."`
	ConnectorRests     int64 `json:"connector_rests" fault:"" metric:"rests" help:"Times that a failing connector was left alone for a while."`
	ContractViolations int64 `json:"contract_violations" fault:"" metric:"violations" help:"Replies that broke the contract."`

	// These include what a connector reports about its children.
	LookupFailures int64 `json:"lookup_failures" fault:"" metric:"failures" op:"lookup" help:"Lookups that failed, and so missed."`
	LoadFailures   int64 `json:"load_failures" fault:"" metric:"failures" op:"load" help:"Loads that failed."`
	StoreFailures  int64 `json:"store_failures" fault:"" metric:"failures" op:"store" help:"Stores that failed."`
	RejectedChunks int64 `json:"rejected_chunks" fault:"" help:"Loaded chunks that did not match their seals."`
	PluginRestarts int64 `json:"plugin_restarts" fault:"" metric:"restarts" help:"Times that the connector or a child of it was started again."`
}

func countersOf(c *transfer.Counts) Counters {
	return Counters{
		StoredBytes: sum(c.StoredBytes), LoadedBytes: sum(c.LoadedBytes),
		MissingChunks: c.Evicted, DeclinedChunks: c.Declined, DroppedChunks: c.Dropped, RejectedChunks: c.Rejected,
		LookupFailures: c.LookupFailures, LoadFailures: c.LoadFailures, StoreFailures: c.StoreFailures,
		Timeouts: c.Timeouts, ConnectorRests: c.BreakerOpenings,
	}
}

// addChildren takes in the faults that a connector such as multi hides from the host.
func (c *Counters) addChildren(stats []sdk.Stat) {
	reported := map[string]int64{}
	for _, stat := range stats {
		reported[stat.Name] += stat.Value
	}
	c.PluginRestarts += reported[sdk.StatRestarts]
	c.RejectedChunks += reported[sdk.StatRejectedChunks]
	// A call that fails here has mostly failed in a child too, so a sum would count it twice.
	c.LookupFailures = max(c.LookupFailures, reported["lookup_failures"])
	c.LoadFailures = max(c.LoadFailures, reported["load_failures"])
	c.StoreFailures = max(c.StoreFailures, reported["store_failures"])
}

// Counter is one row of [Counters].
type Counter struct {
	// Name is the one in the status and in reports.
	Name string
	// Metric follows kvhost_connector_, with the label Op if that is set. InEngines follows
	// the prefix of another engine. Both are Name by default.
	Metric, Op, InEngines string
	Help                  string
	// Fault is set if it stays 0 while all is well.
	Fault bool
	Value int64
}

// Table returns the rows.
func (c Counters) Table() (rows []Counter) {
	for field, value := range reflect.ValueOf(c).Fields() {
		tag, name := field.Tag, field.Tag.Get("json")
		_, fault := tag.Lookup("fault")
		rows = append(rows, Counter{
			Name: name, Metric: cmp.Or(tag.Get("metric"), name), Op: tag.Get("op"), InEngines: cmp.Or(tag.Get("engines"), name),
			Help: tag.Get("help"), Fault: fault, Value: value.Int(),
		})
	}
	return rows
}
