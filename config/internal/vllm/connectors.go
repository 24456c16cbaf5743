package vllm

import (
	"fmt"
	"strings"
	"time"

	"github.com/kvhost/kvhost/config/internal/tree"
	"github.com/kvhost/kvhost/sdk"
)

// maxBlocksPerChunk keeps a chunk's tokens from overflowing before they are validated.
const maxBlocksPerChunk = 1 << 20

type offloadingConfig struct {
	Bytes          *sdk.Size        `json:"cpu_bytes_to_use"`
	Chunks         *sdk.Chunks      `json:"num_cpu_blocks"`
	BlockSize      *sdk.Tokens      `json:"block_size"`
	BlocksPerChunk *sdk.Blocks      `json:"blocks_per_chunk"`
	Spec           string           `json:"spec_name"`
	SpecModule     string           `json:"spec_module_path"`
	Eviction       string           `json:"eviction_policy" oneof:"lru arc adaptive"`
	EvictionModule string           `json:"cache_policy_module_path"`
	StoreThreshold *int             `json:"store_threshold"`
	PromptOnly     *bool            `json:"offload_prompt_only"`
	Tiers          []map[string]any `json:"secondary_tiers"`
	Mode           string           `json:"access_mode" oneof:"readwrite read write"`
	// Root is for FSOffloadingSpec.
	Root sdk.Path `json:"root_dir"`

	TrackerSize     any `json:"max_tracker_size" ignored:"the connector sizes its own tracker"`
	Events          any `json:"self_describing_kv_events" ignored:"--kv-events-config decides what is published"`
	CanonicalLayout any `json:"canonical_layout" ignored:"there is one KV layout"`
	SyncLoadBudget  any `json:"sync_load_budget_bytes" ignored:"every load is asynchronous"`
	PollInterval    any `json:"tier_poll_interval_s" ignored:"tiers are not polled"`
	AsyncInit       any `json:"async_init" ignored:"the memory tier takes its pages as it fills"`
	PinPace         any `json:"async_init_pin_pace" ignored:"the memory tier takes its pages as it fills"`
	Backpressure    any `json:"backpressure" ignored:"the host drops the stores that a slow tier cannot take"`
	FSBackend       any `json:"fs_backend" ignored:"files are read and written from host memory"`
	FSBackendModule any `json:"fs_backend_module_path" ignored:"files are read and written from host memory"`
	FSIndexSize     any `json:"fs_index_size" ignored:"the connector indexes all its files"`
	GDSThreads      any `json:"gds_max_io_threads" ignored:"the connector sizes its own workers"`
}

func (t *translator) offloading(at string, extra map[string]any) map[string]any {
	var c offloadingConfig
	t.decode(at, extra, &c)
	options := map[string]any{}
	switch {
	case c.Bytes != nil:
		options["memory"] = c.Bytes.String()
		if c.Chunks != nil {
			t.ignore(at+".num_cpu_blocks", "cpu_bytes_to_use replaces it")
		}
	case c.Chunks != nil:
		options["memory_chunks"] = int(*c.Chunks)
		if c.BlockSize == nil && c.BlocksPerChunk == nil {
			c.BlocksPerChunk = new(sdk.Blocks(1)) // The count is of vLLM's default chunks.
		}
	}
	switch {
	case c.BlockSize != nil && c.BlocksPerChunk != nil:
		t.refuse(at+".blocks_per_chunk", "cannot be combined with block_size; remove one")
	case c.BlockSize != nil:
		t.setHost(at+".block_size", "cache", "chunk_tokens", *c.BlockSize)
	case c.BlocksPerChunk == nil:
	case *c.BlocksPerChunk < 1 || *c.BlocksPerChunk > maxBlocksPerChunk:
		t.refuse(at+".blocks_per_chunk", "%d is out of range; use 1 to %d", *c.BlocksPerChunk, maxBlocksPerChunk)
	default:
		t.setHost(at+".blocks_per_chunk", "cache", "chunk_tokens", sdk.Tokens(*c.BlocksPerChunk)*t.blockTokens)
	}
	if c.PromptOnly != nil {
		t.setHost(at+".offload_prompt_only", "cache", "offload_prompt_only", *c.PromptOnly)
	}
	if c.EvictionModule != "" {
		t.refuse(at+".cache_policy_module_path", "kvhost cannot import %q; use the eviction_policy lru, arc or adaptive", c.EvictionModule)
	}
	if c.Eviction != "" {
		options["eviction"] = c.Eviction
	}
	if c.StoreThreshold != nil {
		options["store_threshold"] = *c.StoreThreshold
	}
	role := accessModes[c.Mode].String()
	if apart := t.tiers(at, c, options); len(apart) > 0 {
		children := append([]any{map[string]any{"name": "offloading", "options": options}}, apart...)
		return map[string]any{"name": "multi", "role": role, "options": map[string]any{"connectors": children}}
	}
	return map[string]any{"name": "offloading", "role": role, "options": options}
}

type fsTierConfig struct {
	Type string   `json:"type"`
	Root sdk.Path `json:"root_dir"`
	Mode string   `json:"access_mode" oneof:"readwrite read write"`

	Backpressure any `json:"backpressure" ignored:"the host drops the stores that a slow tier cannot take"`
	ReadThreads  any `json:"n_read_threads" ignored:"the connector sizes its own workers"`
	WriteThreads any `json:"n_write_threads" ignored:"the connector sizes its own workers"`
	Events       any `json:"enable_kv_events" ignored:"--kv-events-config decides what is published"`
	Locality     any `json:"locality" ignored:"requests cannot choose tiers"`
}

// diskAt returns the option of a disk tier.
func (t *translator) diskAt(at string, root sdk.Path) map[string]any {
	if root == "" {
		t.refuse(at+".root_dir", "is missing; name the directory to keep chunks in")
	}
	t.unboundedAt = at + ".root_dir"
	return map[string]any{"path": string(root)}
}

// tiers adds the disk tier to offloading's options, and returns the tiers that need a
// connector of their own.
func (t *translator) tiers(at string, c offloadingConfig, options map[string]any) (apart []any) {
	onFiles := strings.EqualFold(c.Spec, "FSOffloadingSpec")
	if c.Root != "" && !onFiles {
		t.ignore(at+".root_dir", "as in vLLM, it needs the spec_name FSOffloadingSpec")
	}
	switch {
	case c.SpecModule != "":
		t.refuse(at+".spec_module_path", "cannot import %q: %s", c.SpecModule, writeAConnector)
		return nil
	case c.Spec == "" || strings.EqualFold(c.Spec, "CPUOffloadingSpec") || onFiles:
		if onFiles {
			delete(options, "memory_chunks")
			options["memory"] = 0
			options["disk"] = t.diskAt(at, c.Root)
		}
		if len(c.Tiers) > 0 {
			t.ignore(at+".secondary_tiers", "as in vLLM, tiers need the spec_name TieringOffloadingSpec")
		}
		return nil
	case !strings.EqualFold(c.Spec, "TieringOffloadingSpec"):
		t.refuse(at+".spec_name", "kvhost has no %s; use CPUOffloadingSpec, TieringOffloadingSpec or FSOffloadingSpec", c.Spec)
		return nil
	}
	hasDisk := false
	for i, tier := range c.Tiers {
		at := fmt.Sprintf("%s.secondary_tiers[%d]", at, i)
		kind, _ := tier[tree.Spelling(tier, "type")].(string)
		switch module := tier[tree.Spelling(tier, "module_path")]; {
		case strings.EqualFold(kind, "fs") && hasDisk:
			t.refuse(at, "offloading has one disk tier; for more, use MultiConnector with an OffloadingConnector for each")
		case strings.EqualFold(kind, "fs"):
			var fs fsTierConfig
			t.decode(at, tier, &fs)
			hasDisk = true
			if role := accessModes[fs.Mode]; role == sdk.Both {
				options["disk"] = t.diskAt(at, fs.Root)
			} else {
				diskAlone := map[string]any{"memory": 0, "disk": t.diskAt(at, fs.Root)}
				apart = append(apart, map[string]any{"id": "fs", "name": "offloading", "role": role.String(), "options": diskAlone})
			}
		case strings.EqualFold(kind, "obj"):
			apart = append(apart, t.objectTier(at, tier))
		case module != nil:
			t.refuse(at+".module_path", "cannot import the tier %s from %q: %s", kind, fmt.Sprint(module), writeAConnector)
		default:
			t.refuse(at+".type", `kvhost has no %q tier; use "fs", "obj", or MooncakeStoreConnector under MultiConnector`, kind)
		}
	}
	return apart
}

type mooncakeConfig struct {
	Lookup        bool    `json:"enable_lookup"`
	LookupSeconds float64 `json:"lookup_timeout_s"`
	Prefix        string  `json:"cache_prefix"`
	Segment       string  `json:"preferred_segment"`
	SaveDecode    *bool   `json:"save_decode_cache"`

	LoadAsync        any `json:"load_async" ignored:"every load is asynchronous"`
	LookupAsync      any `json:"lookup_async" ignored:"every lookup is asynchronous"`
	LookupPort       any `json:"lookup_rpc_port" ignored:"lookups use the connector's own stream"`
	GroupSemantics   any `json:"enable_group_semantics" ignored:"each chunk is stored on its own"`
	CrossLayerBlocks any `json:"enable_cross_layers_blocks" ignored:"a chunk always holds all layers of its group"`
	StoreTPSize      any `json:"store_tp_size" ignored:"there is no tensor parallelism"`
	StoreTPLCM       any `json:"enable_store_tp_lcm" ignored:"there is no tensor parallelism"`
	PrefillTPSizes   any `json:"prefill_tp_sizes" ignored:"there is no tensor parallelism"`
	StoreChunkSize   any `json:"store_chunk_size" ignored:"cache.chunk_tokens sizes what is stored"`
	PrefetchLimit    any `json:"lookup_prefetch_limit" ignored:"every lookup is asynchronous"`
	PrefetchTTL      any `json:"lookup_prefetch_ttl_s" ignored:"every lookup is asynchronous"`
	MemPool          any `json:"custom_mem_pool" ignored:"transfers go through the window, in host memory"`
	ReuseEngine      any `json:"reuse_pd_transfer_engine" ignored:"hand-offs go through the store itself"`
}

// mooncake leaves the cluster's settings to the connector, which like vLLM's
// finds them through MOONCAKE_CONFIG_PATH.
func (t *translator) mooncake(at string, extra map[string]any, role sdk.Role) map[string]any {
	c := mooncakeConfig{Lookup: true}
	t.decode(at, extra, &c)
	switch {
	case !c.Lookup && role == sdk.Consumer:
		t.refuse(at+".enable_lookup", "a kv_consumer without lookups would neither store nor load; remove it, or use kv_producer")
	case !c.Lookup:
		role = sdk.Producer
	case role == sdk.Consumer && c.SaveDecode != nil && *c.SaveDecode:
		t.refuse(at+".save_decode_cache", "kvhost cannot store generated tokens without their prompt; use the kv_role kv_both")
	}
	spec := map[string]any{"name": "mooncake", "role": role.String()}
	const maxLookupSeconds = 3600
	if c.LookupSeconds < 0 || c.LookupSeconds > maxLookupSeconds {
		t.refuse(at+".lookup_timeout_s", "%v is out of range; use 0 to %d", c.LookupSeconds, maxLookupSeconds)
	} else if c.LookupSeconds > 0 {
		spec["lookup_timeout"] = time.Duration(c.LookupSeconds * float64(time.Second)).String()
	}
	if c.Segment != "" {
		spec["options"] = map[string]any{"preferred_segment": c.Segment}
	}
	if c.Prefix != "" {
		t.setHost(at+".cache_prefix", "cache", "namespace", c.Prefix)
	}
	if c.SaveDecode != nil {
		t.setHost(at+".save_decode_cache", "cache", "offload_prompt_only", !*c.SaveDecode)
	}
	return spec
}

func (t *translator) multi(at string, extra map[string]any) map[string]any {
	var c struct {
		Connectors []map[string]any `json:"connectors"`
	}
	t.decode(at, extra, &c)
	if len(c.Connectors) == 0 {
		t.refuse(at+".connectors", "is missing; list at least one connector")
	}
	var children []any
	for i, child := range c.Connectors {
		if spec := t.connector(fmt.Sprintf("%s.connectors[%d]", at, i), child); spec != nil {
			children = append(children, spec)
		}
	}
	switch {
	case len(children) == 0:
		return nil
	case len(children) == 1 && len(c.Connectors) > 1: // The others only handed off.
		return children[0].(map[string]any)
	}
	return map[string]any{"name": "multi", "options": map[string]any{"connectors": children}}
}
