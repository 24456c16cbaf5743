package vllm

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/kvhost/kvhost/config/internal/tree"
	"github.com/kvhost/kvhost/sdk"
)

// A --kv-transfer-config may run kvhost inside vLLM: as KVHostConnector, or as the secondary
// tier that is beneath it. Its entry then holds kvhost's own settings, and whatever surrounds
// the entry is vLLM's to run.

const (
	connectorClass = "KVHostConnector"
	tierClass      = "KVHostTier"
	tierModule     = "kvhost_vllm"
)

// connectorEntry has the keys of KVHostConnector that are for vLLM's CPU tier. The rest are a [tierEntry].
type connectorEntry struct {
	Bytes          *sdk.Size   `json:"cpu_bytes_to_use"`
	BlockSize      *sdk.Tokens `json:"block_size"`
	BlocksPerChunk *sdk.Blocks `json:"blocks_per_chunk"`
	Eviction       string      `json:"eviction_policy"`
	PromptOnly     bool        `json:"offload_prompt_only"`
	Canonical      bool        `json:"canonical_layout"`
	Events         bool        `json:"self_describing_kv_events"`
	SyncLoadBudget sdk.Size    `json:"sync_load_budget_bytes"`
}

// tierEntry has the keywords of KVHostTier in integrations/vllm.
type tierEntry struct {
	Type      string         `json:"type"`
	Module    string         `json:"module_path"`
	File      sdk.Path       `json:"config"`
	Model     map[string]any `json:"model"`
	Cache     map[string]any `json:"cache"`
	Connector map[string]any `json:"connector"`
	Scheduler map[string]any `json:"scheduler"`

	SilenceSeconds float64 `json:"silence_timeout"`
	LogLevel       string  `json:"log_level" oneof:"trace debug info warn warning error off"`
	Locality       string  `json:"locality" oneof:"LOCAL REMOTE"`
	AccessMode     string  `json:"access_mode" oneof:"read write readwrite"`
	Events         bool    `json:"enable_kv_events"`
	Backpressure   any     `json:"backpressure"`
	Executable     any     `json:"executable" ignored:"this kvhost is running instead"`
}

// foundTier is a tier's entry, the connector's configuration that holds it, and their keys.
type foundTier struct {
	at, configAt  string
	entry, config map[string]any
}

// findTiers returns the entries that name kvhost, under a MultiConnector too.
func findTiers(at string, config map[string]any) []foundTier {
	var found []foundTier
	extraAt := tree.JoinKey(at, "kv_connector_extra_config")
	extra, _ := config["kv_connector_extra_config"].(map[string]any)
	if name, _ := config["kv_connector"].(string); strings.EqualFold(name, connectorClass) {
		return []foundTier{{extraAt, at, extra, config}}
	}
	tiers, _ := extra["secondary_tiers"].([]any)
	for i, tier := range tiers {
		entry, _ := tier.(map[string]any)
		if entry["type"] == tierClass || entry["module_path"] == tierModule {
			found = append(found, foundTier{fmt.Sprintf("%s.secondary_tiers[%d]", extraAt, i), at, entry, config})
		}
	}
	children, _ := extra["connectors"].([]any)
	for i, child := range children {
		config, _ := child.(map[string]any)
		found = slices.Concat(found, findTiers(fmt.Sprintf("%s.connectors[%d]", extraAt, i), config))
	}
	return found
}

// ownTier takes kvhost's settings from its entry, and checks that vLLM would start it.
func (t *translator) ownTier(found []foundTier) {
	tier := found[0]
	for _, other := range found[1:] {
		t.refuse(other.at, "is a second %s; give them one at a time, or join their connectors with multi", tierClass)
	}
	entry := tierEntry{SilenceSeconds: 1}
	if name, _ := tier.config["kv_connector"].(string); strings.EqualFold(name, connectorClass) {
		t.decodeConnector(tier, &entry)
	} else {
		t.decodeTier(tier, &entry)
	}
	if tier.entry["config"] == "" {
		t.refuse(tier.at+".config", "is empty; name a file, or leave it out")
	}
	if entry.SilenceSeconds <= 0 {
		t.refuse(tier.at+".silence_timeout", "%v is not a positive number of seconds", entry.SilenceSeconds)
	}

	sections := map[string]map[string]any{"model": entry.Model, "cache": entry.Cache, "connector": entry.Connector, "scheduler": entry.Scheduler}
	for section, values := range sections {
		if values != nil {
			t.Values[section] = values
		}
	}
	t.Tier = &Tier{At: tier.at, File: string(entry.File)}
}

func (t *translator) decodeConnector(tier foundTier, entry *tierEntry) {
	if tier.config["kv_connector"] != connectorClass {
		t.refuse(tree.JoinKey(tier.configAt, "kv_connector"), "must be spelled %q", connectorClass)
	}
	var outer transferConfig
	t.report.Fail(tree.Under(tier.configAt, sdk.DecodeOptions(tier.config, &outer, t.dir)))
	if outer.Role == "" {
		t.refuse(tree.JoinKey(tier.configAt, "kv_role"), `is missing, and vLLM requires it; use "kv_both"`)
	}

	own, forVLLM := maps.Clone(tier.entry), map[string]any{}
	for field := range reflect.TypeFor[connectorEntry]().Fields() {
		if key := field.Tag.Get("json"); own[key] != nil {
			forVLLM[key] = own[key]
			delete(own, key)
		}
	}
	var offloading connectorEntry
	t.decode(tier.at, forVLLM, &offloading)
	if offloading.BlockSize != nil && offloading.BlocksPerChunk != nil {
		t.refuse(tier.at+".blocks_per_chunk", "cannot be combined with block_size; remove one")
	}
	t.decode(tier.at, own, entry)
	if entry.Type != "" || entry.Module != "" {
		t.refuse(tier.at, "has type or module_path, which are for secondary_tiers; remove them")
	}
}

func (t *translator) decodeTier(tier foundTier, entry *tierEntry) {
	extra, _ := tier.config["kv_connector_extra_config"].(map[string]any)
	if extra["spec_name"] != "TieringOffloadingSpec" {
		t.refuse(tree.JoinKey(tier.configAt, "kv_connector_extra_config.spec_name"), "must be TieringOffloadingSpec, or vLLM starts no tier")
	}
	t.decode(tier.at, tier.entry, entry)
	if entry.Type != tierClass {
		t.refuse(tier.at+".type", "must be %q", tierClass)
	}
	if entry.Module != tierModule {
		t.refuse(tier.at+".module_path", "must be %q", tierModule)
	}
}
