// Package sdk is all that a connector's author needs. A connector is a key-value
// store for chunks of KV cache: implement [Connector], wrap it with [NewPlugin]
// and call [Serve] from main.
//
// The SDK owns the stream to the host, the worker pools, cancellation, panic
// recovery, option decoding and logging. The host owns keys, checksums,
// deadlines and retries, so a connector needs no defensive code for them.
//
// A connector runs as the host's user. The process boundary contains bugs, not
// malice.
package sdk

import (
	"context"
	"encoding/hex"

	"github.com/kvhost/kvhost/sdk/internal/seal"
)

// ContractVersion is the major version of the contract that this SDK speaks.
const ContractVersion = 1

// Connector is the required core of the contract. Its methods block, and are
// called from several goroutines at once. When ctx ends they must return soon,
// or the host kills the process. Once Load or Store has returned, the chunks'
// values belong to the host again and must not be touched. The deadline of ctx
// is when the host stops waiting; a lookup should answer before it.
//
// An error fails the whole call; wrap one of [ErrUnavailable] and its siblings
// to tell the host what to do. Otherwise the results match the chunks one to one.
//
// A connector may also be an [io.Closer], a [Locator], a [Hinter], a [Resetter],
// a [TenantDropper], a [Flusher], a [StatsReporter], a [HealthReporter] or a [TraitsDeclarer].
type Connector interface {
	// Lookup answers Hit, Miss or Pending for each chunk. A hit pins nothing.
	Lookup(ctx context.Context, chunks []Chunk) ([]Outcome, error)
	// Load copies each chunk's bytes into its Value, and answers Loaded, Missing
	// or Failed. An error is vLLM's failed_recving: no chunk can be used.
	Load(ctx context.Context, chunks []Chunk) ([]Result, error)
	// Store keeps a copy of each chunk's Value, and answers Stored, Declined or
	// Failed; nil stands for all Stored. A key may arrive again with other valid
	// bytes: keep either value, whole.
	Store(ctx context.Context, chunks []Chunk) ([]Outcome, error)
	// Delete drops keys. An absent key is no error.
	Delete(ctx context.Context, keys []Key) error
}

// Key names a chunk. It is opaque, uniformly distributed, and the same in every
// process that would compute the same bytes.
type Key [32]byte

// String returns the key in hexadecimal.
func (k Key) String() string { return hex.EncodeToString(k[:]) }

// Chunk is one key of a call. The SDK has already applied the reachable mask,
// so positions may have gaps. Only Key and Value are needed for a right answer.
type Chunk struct {
	Key Key
	// Value is the chunk's slot in the transfer window, in loads and stores. It
	// is exactly as long as the stored value. Values of 64 KiB or more are
	// aligned to 4,096 bytes in address and length.
	Value []byte
	// Group is the index of the model's cache group.
	Group int
	// Position counts chunks from the start of the prompt.
	Position Chunks
	// Chain is, in a store, the ID of the request's [Chain]; 0 if there is none.
	Chain uint64
	// Tenant is, in a load or a store, whose chunk it is. All in one call have the same.
	Tenant Tenant
	// Peer is, in a lookup or a load, the [Traits.PeerAddress] of another host's
	// connector that probably has the chunk. It is the same for all chunks of a call,
	// and empty unless [Traits.ReadsPeers] is set. It comes from a request's body, so
	// use it only to choose among configured peers.
	Peer string
}

// Outcome is what became of one chunk.
type Outcome uint8

// The outcomes. The zero value is Failed, so that a result left unset is safe.
const (
	Failed   Outcome = iota // load, store: something went wrong with this chunk
	Hit                     // lookup: a load would probably succeed
	Miss                    // lookup: not there
	Pending                 // lookup: not known yet; the host asks again until its deadline
	Loaded                  // load: Value is filled
	Missing                 // load: not there (any more)
	Stored                  // store: kept
	Declined                // store: not kept, by choice
)

// String returns the outcome's name in lower case.
func (o Outcome) String() string {
	names := [...]string{"failed", "hit", "miss", "pending", "loaded", "missing", "stored", "declined"}
	if int(o) >= len(names) {
		return "unknown"
	}
	return names[o]
}

// Result is the end of one chunk's load, or of its lookup by a [Locator].
type Result struct {
	Outcome Outcome
	// Source optionally names the child and tier that has the chunk, as in
	// "local/disk". It becomes a label in reports, so keep the set small.
	Source string
}

// Outcomes returns results without their sources, so that a [Locator] can write
// Lookup in terms of Locate.
func Outcomes(results []Result) []Outcome {
	outcomes := make([]Outcome, len(results))
	for i, result := range results {
		outcomes[i] = result.Outcome
	}
	return outcomes
}

// Locator is for a connector whose sources differ in speed, such as memory and a
// remote store. The host measures each source apart, so it can tell before a load
// whether computing would be quicker.
type Locator interface {
	// Locate is called in place of Lookup. It gives the same outcomes, and for
	// each Hit the Source that a load would report now.
	Locate(ctx context.Context, chunks []Chunk) ([]Result, error)
}

// Verify reports whether value is whole and was stored under key. The host
// checks every load itself; Verify is for connectors that can do something
// about a bad copy, such as trying another.
func Verify(key Key, value []byte) bool { return seal.Verify(key, value) }

// Chain is an eviction hint: all the chunks that one request could use, ordered
// by position and then by group, without values. A chunk is of no use without
// those before it, so tails are best evicted before heads.
type Chain struct {
	ID     uint64
	Chunks []Chunk
}

// Hinter receives each request's chain once, before that request's calls start,
// even when the host needs nothing from the connector. Some hosts send no hints.
// Hint holds up the stream, so it must not block.
type Hinter interface {
	Hint(chain Chain)
}

// Resetter drops everything in its own namespace, and nothing outside it.
type Resetter interface {
	Reset(ctx context.Context) error
}

// Flusher waits for the background work of the calls that have returned.
type Flusher interface {
	Flush(ctx context.Context) error
}

// StatsReporter gives figures for the host's reports and metrics.
type StatsReporter interface {
	Stats(ctx context.Context) ([]Stat, error)
}

// Stat is one figure.
type Stat struct {
	// Source is the child and tier that the figure is about; empty for the
	// connector as a whole.
	Source string
	// Name is in snake_case, as in "evicted_chunks".
	Name  string
	Value int64
	// Gauge marks a level that can fall, rather than a count since the start.
	Gauge bool
	// Tenant, if not zero, is the one that a gauge is about. Start the name with
	// "tenant_", and report at most the [MostTenantStats] largest.
	Tenant Tenant `json:"-"`
}

// StatErasedChunks counts what resets and drops of tenants have removed so far. Stats is
// called while they run, so this shows the progress of a long one.
const StatErasedChunks = "erased_chunks"

// A connector that starts others reports these, and the host adds them to its
// own counts.
const (
	StatRestarts       = "restarts"        // times that a child was started again
	StatRejectedChunks = "rejected_chunks" // loaded values that failed Verify
)

// TraitsDeclarer says how a connector behaves. Traits is called once, after opening.
type TraitsDeclarer interface {
	Traits() Traits
}

// Traits describes an open connector. The zero value suits most.
type Traits struct {
	// Concurrency is how many loads and stores may run at once; 4 by default.
	Concurrency int
	// DeclinesStores is set if a store may be Declined although there is room.
	DeclinesStores bool
	// Persistent is set if what was stored and flushed survives SIGKILL.
	Persistent bool
	// Shared is set if other hosts may be using the same store.
	Shared bool
	// Notices is set if it tells [Env.Notify] of the chunks that it gains and loses.
	Notices bool
	// ReadsPeers is set if lookups and loads use [Chunk.Peer].
	ReadsPeers bool
	// PeerAddress is the HOST:PORT by which other hosts can name this connector as
	// their peer; empty if they cannot read from it.
	PeerAddress string
	// CannotReset and CannotDropTenant keep those calls from being declared although the
	// type has the methods, as a wrapper's has whatever its child can do.
	CannotReset, CannotDropTenant bool
	// Children holds the settings of the connectors that this one started,
	// without secrets, for `kvhost check`.
	Children []map[string]any
}
