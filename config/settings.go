package config

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// settings is the configuration as users write it. Its tags are the only list
// of keys: files, variables, flags and the printed form all follow them.
type settings struct {
	Model     modelSettings     `json:"model"`
	Cache     cacheSettings     `json:"cache"`
	Scheduler schedulerSettings `json:"scheduler"`
	Connector connectorSettings `json:"connector"`
	Llama     llamaSettings     `json:"llama"`
	Server    serverSettings    `json:"server"`
	KVEvents  kvEventsSettings  `json:"kv_events"`
	Synthetic syntheticSettings `json:"synthetic"`
	Replay    replaySettings    `json:"replay"`
}

type modelSettings struct {
	Name     string          `json:"name"`
	Path     sdk.Path        `json:"path,omitempty"`
	Revision string          `json:"revision"`
	Groups   []groupSettings `json:"groups"`
}

// groupSettings has pointers because the defaults depend on the kind.
type groupSettings struct {
	Kind          sdk.GroupKind `json:"kind" oneof:"full sliding_window recurrent"`
	BlockTokens   *sdk.Tokens   `json:"block_tokens,omitempty"`
	Window        *sdk.Tokens   `json:"window,omitempty"`
	BytesPerToken *sdk.Size     `json:"bytes_per_token,omitempty"`
	StateBytes    *sdk.Size     `json:"state_bytes,omitempty"`
}

type cacheSettings struct {
	Namespace         string     `json:"namespace"`
	Secret            string     `json:"secret,omitempty"`
	BlockTokens       sdk.Tokens `json:"block_tokens"`
	Blocks            sdk.Blocks `json:"blocks"`
	ChunkTokens       sdk.Tokens `json:"chunk_tokens"`
	Retention         retention  `json:"retention_interval"`
	OffloadPromptOnly bool       `json:"offload_prompt_only"`
}

type schedulerSettings struct {
	MaxNumSeqs          int               `json:"max_num_seqs"`
	MaxNumBatchedTokens sdk.Tokens        `json:"max_num_batched_tokens"`
	MaxModelLen         sdk.Tokens        `json:"max_model_len"`
	LoadFailurePolicy   LoadFailurePolicy `json:"kv_load_failure_policy" oneof:"recompute fail"`
	LoadPolicy          LoadPolicy        `json:"load_policy" oneof:"auto always"`
	Policy              SchedulingPolicy  `json:"policy" oneof:"auto fcfs short_first"`
}

type connectorSettings struct {
	sdk.Spec
	Window     sdk.Size   `json:"window"`
	PluginDirs []sdk.Path `json:"plugin_dirs"`
}

type llamaSettings struct {
	Path         sdk.Path      `json:"path,omitempty"`
	Threads      int           `json:"threads"`
	GPULayers    int           `json:"gpu_layers"`
	KVType       string        `json:"kv_type" oneof:"f16 bf16 f32 q8_0 q4_0"`
	ChatTemplate sdk.Path      `json:"chat_template,omitempty"`
	StartTimeout time.Duration `json:"start_timeout"`
	StepTimeout  time.Duration `json:"step_timeout"`
}

type serverSettings struct {
	Listen       string        `json:"listen"`
	APIKey       string        `json:"api_key"`
	AdminKey     string        `json:"admin_key"`
	MaxBody      sdk.Size      `json:"max_body"`
	MaxQueued    int           `json:"max_queued"`
	DrainTimeout time.Duration `json:"drain_timeout"`
	StallTimeout time.Duration `json:"stall_timeout"`
}

type syntheticSettings struct {
	Paced bool `json:"paced"`
}

type replaySettings struct {
	StepMicros        float64 `json:"step_micros"`
	TokenMicros       float64 `json:"token_micros"`
	LoadTokenMicros   float64 `json:"load_token_micros"`
	LinkLatencyMicros float64 `json:"link_latency_micros"`
}

const (
	defaultConnector     = "offloading"
	defaultBytesPerToken = 8
	defaultStateBytes    = 4096
)

func defaultSettings() settings {
	return settings{
		Model: modelSettings{Name: "demo", Groups: []groupSettings{{Kind: sdk.Full}}},
		Cache: cacheSettings{Namespace: "default", BlockTokens: 16, Blocks: 32768, ChunkTokens: 256, OffloadPromptOnly: true},
		Scheduler: schedulerSettings{
			MaxNumSeqs: 64, MaxNumBatchedTokens: 8192, MaxModelLen: 131072, LoadFailurePolicy: Recompute, LoadPolicy: LoadAuto, Policy: ScheduleAuto,
		},
		Llama:    llamaSettings{GPULayers: -1, KVType: "f16", StartTimeout: 10 * time.Minute, StepTimeout: 5 * time.Minute},
		Server:   serverSettings{Listen: "127.0.0.1:8000", MaxBody: 16 << 20, MaxQueued: 1024, DrainTimeout: 20 * time.Second, StallTimeout: time.Minute},
		KVEvents: defaultKVEvents,
		Replay:   replaySettings{StepMicros: 10_000, TokenMicros: 20, LoadTokenMicros: 2},
	}
}

// Default returns the configuration that applies when nothing is set, with
// relative paths starting at the working directory.
func Default() Config { return defaultSettings().config() }

// config fills in the defaults that depend on other settings.
func (s settings) config() Config {
	c := Config{
		Model: Model{Name: s.Model.Name, Path: string(s.Model.Path), Revision: s.Model.Revision},
		Cache: Cache{
			Namespace: s.Cache.Namespace, Secret: s.Cache.Secret, BlockTokens: s.Cache.BlockTokens, Blocks: s.Cache.Blocks, ChunkTokens: s.Cache.ChunkTokens,
			Retention: sdk.Retention(s.Cache.Retention), OffloadPromptOnly: s.Cache.OffloadPromptOnly,
		},
		Scheduler: Scheduler(s.Scheduler),
		Connector: s.Connector.connector(),
		Llama: Llama{
			Path: string(s.Llama.Path), Threads: s.Llama.Threads, GPULayers: s.Llama.GPULayers, KVType: s.Llama.KVType,
			ChatTemplate: string(s.Llama.ChatTemplate), StartTimeout: s.Llama.StartTimeout, StepTimeout: s.Llama.StepTimeout,
		},
		Server:    Server(s.Server),
		KVEvents:  KVEvents(s.KVEvents),
		Synthetic: Synthetic(s.Synthetic),
		Replay:    Replay(s.Replay),
	}
	for _, group := range s.Model.Groups {
		c.Model.Groups = append(c.Model.Groups, group.group(c.Cache))
	}
	return c
}

func (s groupSettings) group(cache Cache) Group {
	if s.Kind == sdk.Recurrent {
		return Group{Kind: s.Kind, BlockTokens: valueOr(s.BlockTokens, cache.ChunkTokens), StateBytes: int(valueOr(s.StateBytes, defaultStateBytes))}
	}
	return Group{
		Kind: s.Kind, BlockTokens: valueOr(s.BlockTokens, cache.BlockTokens),
		BytesPerToken: int(valueOr(s.BytesPerToken, defaultBytesPerToken)), Window: valueOr(s.Window, 0),
	}
}

func (s connectorSettings) connector() Connector {
	if s.Path == "" && s.Attach == "" {
		s.Name = cmp.Or(s.Name, defaultConnector)
	}
	if strings.EqualFold(s.Name, None) {
		s.Name = None
	}
	c := Connector{Spec: client.WithDefaults(s.Spec), Window: s.Window}
	for _, dir := range s.PluginDirs {
		c.PluginDirs = append(c.PluginDirs, string(dir))
	}
	return c
}

func valueOr[T any](value *T, fallback T) T {
	if value == nil {
		return fallback
	}
	return *value
}

// retention is written as "dense" or as a number of tokens.
type retention sdk.Retention

func (r *retention) UnmarshalText(text []byte) error {
	word := strings.TrimSpace(string(text))
	if strings.EqualFold(word, "dense") {
		*r = retention(sdk.RetainDense)
		return nil
	}
	tokens, err := strconv.Atoi(word)
	if err != nil || tokens < 0 {
		return fmt.Errorf("%q is not a retention; write 0, a number of tokens, or dense", text)
	}
	*r = retention(tokens)
	return nil
}

func (r retention) MarshalJSON() ([]byte, error) {
	if sdk.Retention(r) == sdk.RetainDense {
		return []byte(`"dense"`), nil
	}
	return strconv.AppendInt(nil, int64(r), 10), nil
}
