package tier

import (
	"cmp"

	"github.com/kvhost/kvhost/host/internal/control"
	"github.com/kvhost/kvhost/sdk"
)

// The engine writes a Hello and then each step's list of requests, and reads reports,
// all as JSON Lines. The other end is integrations/client, which ships with this binary.

// Hello describes the engine's rows.
type Hello struct {
	About
	// Identity is all that changes the bytes of a row, but for its tokens.
	Identity string `json:"identity"`
	// Revision names the weights, if the engine can tell.
	Revision string `json:"revision"`
	// Identified says that the engine's keys name the weights, so that no revision is needed.
	Identified bool `json:"identified"`
	// Unlocated, if given, is Identity without the model's path, for which model.name can stand in.
	Unlocated string `json:"unlocated"`
	// Snapshot, if given, is Identity with a path that spells out the Revision. It serves under a model.revision.
	Snapshot string `json:"snapshot"`
	RowBytes int    `json:"row_bytes"`
	// MostChunkBytes is for an engine whose chunks differ in length, and so lie in
	// spans. Without it, a chunk is one row.
	MostChunkBytes int `json:"most_chunk_bytes"`
	// ChunkTokens is how many tokens a position stands for.
	ChunkTokens sdk.Tokens `json:"chunk_tokens"`
	// Groups may be left out if there is one, of full attention.
	Groups []Group `json:"groups"`
	// AssumedPrefillRate, in tokens a second, is for an engine that reports no steps.
	AssumedPrefillRate float64 `json:"assumed_prefill_rate"`
	// Events asks which keys each store has left with the connector, and which are evicted later.
	Events bool `json:"events"`
	// Segments hold the rows, back to back.
	Segments []Segment `json:"segments"`
}

// LargestChunk returns the most bytes that one key can stand for.
func (h Hello) LargestChunk() int { return cmp.Or(h.MostChunkBytes, h.RowBytes) }

// Segment is a range of a file that this process has inherited.
type Segment struct {
	FD     int   `json:"fd"`
	Offset int64 `json:"offset"`
	Bytes  int   `json:"bytes"`
}

type request struct {
	// Op is one of these:
	//   - lookup, withdraw to end one, and hint for keys that the engine has used without one;
	//   - store and load, cancel to end one early, and drain to end them all;
	//   - arrive, overdue, start and finish, which follow a request of the engine's;
	//   - receipt and off, for the operator;
	//   - map, step and ping.
	Op string `json:"op"`
	// ID names a lookup or a job; the two are counted apart.
	ID int64 `json:"id"`
	// Chain names the engine's request.
	Chain     uint64       `json:"chain"`
	Keys      [][]byte     `json:"keys"`
	Positions []sdk.Chunks `json:"positions"`
	Rows      []int        `json:"rows"`
	// Ends, in place of Positions, are the tokens at which the chunks end. A lookup's and
	// a load's are in order. Groups index [Hello.Groups], if there are several.
	Ends   []sdk.Tokens `json:"ends"`
	Groups []int        `json:"groups"`
	// Lengths are the chunks' bytes. They go with [Hello.MostChunkBytes].
	Lengths []int `json:"lengths"`
	// Spans, in place of Rows, say where each chunk lies in the pools. A map adds one Pool.
	Spans [][]span `json:"spans"`
	Pool  poolFile `json:"pool"`
	// IfAbsent marks a store of chunks that the connector may well have.
	IfAbsent bool `json:"if_absent"`
	// Salts, if given, are the cache salts of a job's chunks, which label them with their tenants.
	Salts []string `json:"salts"`
	// A step took Seconds, and computed the tokens [from, to) of each of its Prefills.
	// A lookup or a load with Seconds ends by then, with what has come.
	Prefills [][2]sdk.Tokens `json:"prefills"`
	Seconds  float64         `json:"seconds"`
	// Tokens are the prompt's when a request arrives, and its hit's when it starts.
	Tokens  sdk.Tokens `json:"tokens"`
	HandOff handOff    `json:"hand_off"`
	// A lookup says how much of the prompt the engine has without its rows, and how many
	// seconds its rounds of scheduling take.
	Local sdk.Tokens `json:"local"`
	Round float64    `json:"round"`

	// Receipt goes with finish, or with the op receipt. Reason goes with off, and is empty once the cache is on again.
	Receipt receipt `json:"receipt"`
	Reason  string  `json:"reason"`

	// wrapped are Keys as the connector knows them.
	wrapped []sdk.Key
	// parts are the memory that Spans name.
	parts [][][]byte
}

type report struct {
	// Busy announces a silence of up to that many seconds.
	Busy float64 `json:"busy,omitempty"`
	// Connector, in the first report, says where chunks are kept.
	Connector string `json:"connector,omitempty"`
	// Credits precede all else.
	Credits []credit `json:"credits,omitempty"`
	Lookups []answer `json:"lookups,omitempty"`
	// Loading has the chunks that have come since the last report, of loads that go on.
	Loading []progress `json:"loading,omitempty"`
	// Jobs have ended, and will not touch their rows again.
	Jobs []answer `json:"jobs,omitempty"`
	// Evicted keys were Kept once, or their store has failed. This precedes what Jobs say.
	Evicted [][]byte `json:"evicted,omitempty"`
	// Status says that the tier is ready, and then answers each ping.
	Status *status `json:"status,omitempty"`
}

// credit is how long a request may wait, from when one of its calls last began or ended.
type credit struct {
	Chain   uint64  `json:"chain"`
	Seconds float64 `json:"seconds"`
}

// creditRule says that a call for n tokens may take Seconds, PerToken for each of them, and
// EarnedPerToken for each leading one that has come.
type creditRule struct {
	Seconds        float64 `json:"seconds"`
	PerToken       float64 `json:"per_token"`
	EarnedPerToken float64 `json:"earned_per_token"`
}

// progress has the indices of chunks whose rows will not be written again.
type progress struct {
	ID       int64 `json:"id"`
	Verified []int `json:"verified"`
}

// answer says which keys hit, loaded or were accepted.
type answer struct {
	ID      int64   `json:"id"`
	OK      []bool  `json:"ok"`
	Seconds float64 `json:"seconds,omitempty"`
	// Upto, if set, limits a lookup's answer to the chunks that end by then. Another follows their load.
	Upto sdk.Tokens `json:"upto,omitempty"`
	// With [Hello.Events], Kept says which of a store's keys the connector has, and Followed
	// whether their eviction will be reported.
	Kept     []bool `json:"kept,omitempty"`
	Followed bool   `json:"followed,omitempty"`
}

type status struct {
	Up bool `json:"up"`
	// Healthy is set while the connector's store works too.
	Healthy bool `json:"healthy"`
	// Metrics are for an engine that does not ask the control socket for them.
	Metrics control.Samples `json:"metrics,omitempty"`
	Credit  creditRule      `json:"credit"`
	// Shares is set if another host can load what this one stores, if need be from PeerAddress.
	Shares      bool   `json:"shares"`
	PeerAddress string `json:"peer_address,omitempty"`
	// The timeouts are in seconds. An engine that has no deadlines of its own keeps these.
	LookupTimeout float64 `json:"lookup_timeout"`
	JobTimeout    float64 `json:"job_timeout"`
}
