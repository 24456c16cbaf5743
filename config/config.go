// Package config reads kvhost's settings and hands them on as validated plain structs.
package config

import (
	"slices"
	"time"

	"github.com/kvhost/kvhost/sdk"
)

// Config is every setting, with defaults filled in.
type Config struct {
	Model     Model
	Cache     Cache
	Scheduler Scheduler
	Connector Connector
	Llama     Llama
	Server    Server
	KVEvents  KVEvents
	Synthetic Synthetic
	Replay    Replay

	// unset lists the keys of [modelDefaults] that no source gave.
	unset []string
	// references has, for each text that may hold a secret, the references that it was written with.
	references      map[string]string
	secretVariables []string
}

// Model says whose KV is cached. All but its Path is part of every key.
type Model struct {
	Name string
	// Path is a GGUF file to serve with llama.cpp, instead of the synthetic engine.
	Path string
	// Revision is anything that changes with the weights.
	Revision string
	// Groups are the synthetic engine's cache groups; there is at least one.
	Groups []Group
}

// Group is a set of layers that cache alike.
type Group struct {
	Kind sdk.GroupKind
	// BlockTokens divides Cache.ChunkTokens. It defaults to Cache.BlockTokens,
	// or for a recurrent group to Cache.ChunkTokens.
	BlockTokens sdk.Tokens
	// BytesPerToken sizes a full or sliding-window group.
	BytesPerToken int
	// Window is a sliding window's length, at least 2.
	Window sdk.Tokens
	// StateBytes sizes a recurrent group.
	StateBytes int
}

// Cache sizes the local pools and the chunks that connectors store.
type Cache struct {
	// Namespace is the scope of reset and purge on a shared store.
	Namespace string
	// Secret, if not empty, keys the names of chunks and tenants, and encrypts the values.
	Secret      string
	BlockTokens sdk.Tokens
	// Blocks times BlockTokens is how many tokens the pools hold.
	Blocks sdk.Blocks
	// ChunkTokens is a multiple of BlockTokens and of every group's block.
	ChunkTokens sdk.Tokens
	// Retention, if it is an interval, is a multiple of ChunkTokens.
	Retention sdk.Retention
	// OffloadPromptOnly keeps the KV of generated tokens out of connectors.
	OffloadPromptOnly bool
}

// Scheduler bounds each step and each request.
type Scheduler struct {
	MaxNumSeqs          int
	MaxNumBatchedTokens sdk.Tokens
	// MaxModelLen bounds a request's prompt and output together.
	MaxModelLen       sdk.Tokens
	LoadFailurePolicy LoadFailurePolicy
	LoadPolicy        LoadPolicy
	Policy            SchedulingPolicy
}

// SchedulingPolicy says in which order requests get a step's budget.
type SchedulingPolicy string

// The policies. The empty one stands for ScheduleAuto.
const (
	// ScheduleAuto is ShortFirst when serving, and FCFS in replays and plans, which model vLLM.
	ScheduleAuto SchedulingPolicy = "auto"
	// FCFS is first come, first served.
	FCFS SchedulingPolicy = "fcfs"
	// ShortFirst is FCFS, but that much shorter requests share each step of a long prefill.
	ShortFirst SchedulingPolicy = "short_first"
)

// LoadPolicy says whether a request waits for the KV that its connector has.
type LoadPolicy string

// The policies. The empty one stands for LoadAuto.
const (
	// LoadAuto races each load against computing the same tokens.
	LoadAuto LoadPolicy = "auto"
	// LoadAlways waits for each load, for up to the connector's job timeout.
	LoadAlways LoadPolicy = "always"
)

// LoadFailurePolicy says what becomes of a request whose load fails.
type LoadFailurePolicy string

// The policies. A chunk that was merely evicted is recomputed under both.
const (
	Recompute LoadFailurePolicy = "recompute"
	Fail      LoadFailurePolicy = "fail"
)

// Connector selects the connector and sizes its transfer window.
type Connector struct {
	// Spec has its ID and timeouts filled in.
	sdk.Spec
	// Window is 0 for the default, which grows to hold several of the largest chunks.
	Window sdk.Size
	// PluginDirs are searched for installed connectors, ahead of PATH.
	PluginDirs []string
	// Dir is the directory that relative paths in the options start at.
	Dir string
}

// None is the name that runs the host without a connector.
const None = "none"

// Enabled reports whether there is a connector to start.
func (c Connector) Enabled() bool { return c.Name != None || c.Path != "" || c.Attach != "" }

// Llama configures the llama.cpp engine.
type Llama struct {
	// Path is the kvhost-llama program. If empty, it is beside kvhost or on PATH.
	Path string
	// Threads 0 means one for each CPU.
	Threads int
	// GPULayers -1 means all.
	GPULayers int
	// KVType is ggml's name for the type of cached keys and values.
	KVType string
	// ChatTemplate is a file of Jinja to use instead of the model's own template.
	ChatTemplate string
	// StartTimeout bounds loading the model, and StepTimeout each step.
	StartTimeout, StepTimeout time.Duration
}

// Server is the address and the limits of `kvhost serve`.
type Server struct {
	Listen string
	// APIKey, if not empty, is the bearer token that clients must send.
	APIKey string
	// AdminKey, if not empty, is the one bearer token that may reset, reload and purge.
	AdminKey string
	MaxBody  sdk.Size
	// MaxQueued is how many requests are accepted beyond Scheduler.MaxNumSeqs.
	MaxQueued int
	// DrainTimeout is how long requests may go on after a signal to stop.
	DrainTimeout time.Duration
	// StallTimeout is how long work may stand still before the server is unhealthy.
	StallTimeout time.Duration
}

// Synthetic configures the synthetic engine.
type Synthetic struct {
	// Paced makes a step on the wall clock take as long as [Replay] models it.
	Paced bool
}

// Replay is the cost model of a replay's virtual clock. It changes modelled
// times and, where timestamps are followed, the schedule; never an output.
type Replay struct {
	// StepMicros is the fixed cost of a step; 10,000 by default.
	StepMicros float64
	// TokenMicros is the cost of computing one token; 20 by default.
	TokenMicros float64
	// LoadTokenMicros is how long one token's KV takes on the link that all loads
	// share; 2 by default.
	LoadTokenMicros float64
	// LinkLatencyMicros is added to each lookup and load; 0 by default.
	LinkLatencyMicros float64
}

// modelChunkTokens is the default with a real model. Its steps end at every chunk,
// and prefill is slower in steps smaller than this.
const modelChunkTokens = 512

// modelDefaults are the keys whose defaults a real model decides.
var modelDefaults = []string{
	"model.name", "model.groups", "cache.blocks", "scheduler.max_model_len", "scheduler.max_num_seqs", "scheduler.max_num_batched_tokens",
}

// LeftToModel reports whether a key is to be derived from the model at Model.Path,
// since its default depends on the model and no source gave it.
func (c Config) LeftToModel(key string) bool { return slices.Contains(c.unset, key) }
