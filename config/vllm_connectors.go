package config

import (
	"fmt"
	"strings"
	"time"

	"github.com/kvhost/kvhost/sdk"
)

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

	TrackerSize     any `json:"max_tracker_size" ignored:"the connector sizes its own tracker"`
	Events          any `json:"self_describing_kv_events" ignored:"kvhost publishes no KV events"`
	CanonicalLayout any `json:"canonical_layout" ignored:"there is one KV layout"`
	SyncLoadBudget  any `json:"sync_load_budget_bytes" ignored:"every load is asynchronous"`
	PollInterval    any `json:"tier_poll_interval_s" ignored:"tiers are not polled"`
}

func (t *translator) offloading(at string, extra map[string]any, role sdk.Role) map[string]any {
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
	case *c.BlocksPerChunk < 1 || *c.BlocksPerChunk > maxChunkTokens:
		t.refuse(at+".blocks_per_chunk", "%d is out of range; use 1 to %d", *c.BlocksPerChunk, maxChunkTokens)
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
	disk, buckets := t.tiers(at, c)
	if disk != "" {
		options["disk"] = map[string]any{"path": string(disk)}
	}
	if len(buckets) > 0 {
		children := append([]any{map[string]any{"name": "offloading", "options": options}}, buckets...)
		return map[string]any{"name": "multi", "role": role.String(), "options": map[string]any{"connectors": children}}
	}
	return map[string]any{"name": "offloading", "role": role.String(), "options": options}
}

type fsTierConfig struct {
	Type string   `json:"type"`
	Root sdk.Path `json:"root_dir"`

	ReadThreads  any `json:"n_read_threads" ignored:"the connector sizes its own workers"`
	WriteThreads any `json:"n_write_threads" ignored:"the connector sizes its own workers"`
	Events       any `json:"enable_kv_events" ignored:"kvhost publishes no KV events"`
	Locality     any `json:"locality" ignored:"requests cannot choose tiers"`
}

// tiers returns the directory of the disk tier, if there is one, and a connector for each object store.
func (t *translator) tiers(at string, c offloadingConfig) (disk sdk.Path, buckets []any) {
	switch {
	case c.SpecModule != "":
		t.refuse(at+".spec_module_path", "cannot import %q: %s", c.SpecModule, writeAConnector)
		return "", nil
	case c.Spec == "" || strings.EqualFold(c.Spec, "CPUOffloadingSpec"):
		if len(c.Tiers) > 0 {
			t.ignore(at+".secondary_tiers", "as in vLLM, tiers need the spec_name TieringOffloadingSpec")
		}
		return "", nil
	case !strings.EqualFold(c.Spec, "TieringOffloadingSpec"):
		t.refuse(at+".spec_name", "kvhost has no %s; use CPUOffloadingSpec or TieringOffloadingSpec", c.Spec)
		return "", nil
	}
	for i, tier := range c.Tiers {
		at := fmt.Sprintf("%s.secondary_tiers[%d]", at, i)
		kind, _ := tier[spelling(tier, "type")].(string)
		switch module := tier[spelling(tier, "module_path")]; {
		case strings.EqualFold(kind, "fs") && disk != "":
			t.refuse(at, "offloading has one disk tier; for more, use MultiConnector with an OffloadingConnector for each")
		case strings.EqualFold(kind, "fs"):
			var fs fsTierConfig
			t.decode(at, tier, &fs)
			if disk = fs.Root; disk == "" {
				t.refuse(at+".root_dir", "is missing; name the directory to keep chunks in")
			}
		case strings.EqualFold(kind, "obj"):
			buckets = append(buckets, t.objectTier(at, tier))
		case module != nil:
			t.refuse(at+".module_path", "cannot import the tier %s from %q: %s", kind, fmt.Sprint(module), writeAConnector)
		default:
			t.refuse(at+".type", `kvhost has no %q tier; use "fs", "obj", or MooncakeStoreConnector under MultiConnector`, kind)
		}
	}
	return disk, buckets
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
	case role == sdk.Consumer && valueOr(c.SaveDecode, false):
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
	children := make([]any, len(c.Connectors))
	for i, child := range c.Connectors {
		children[i] = t.connector(fmt.Sprintf("%s.connectors[%d]", at, i), child)
	}
	return map[string]any{"name": "multi", "options": map[string]any{"connectors": children}}
}
