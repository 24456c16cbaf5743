package config

import (
	"fmt"
	"slices"

	"github.com/kvhost/kvhost/sdk"
)

// A --kv-transfer-config may run kvhost inside vLLM, as a secondary tier. Its entry then
// holds kvhost's own settings, and whatever surrounds the entry is vLLM's to run.

const (
	tierClass  = "KVHostTier"
	tierModule = "kvhost_vllm"
)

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

// foundTier is an entry of secondary_tiers with the extra config that holds it, and their keys.
type foundTier struct {
	at, extraAt  string
	entry, extra map[string]any
}

// findTiers returns the entries that name kvhost, under a MultiConnector too.
func findTiers(at string, config map[string]any) []foundTier {
	var found []foundTier
	extraAt := joinKey(at, "kv_connector_extra_config")
	extra, _ := config["kv_connector_extra_config"].(map[string]any)
	tiers, _ := extra["secondary_tiers"].([]any)
	for i, tier := range tiers {
		entry, _ := tier.(map[string]any)
		if entry["type"] == tierClass || entry["module_path"] == tierModule {
			found = append(found, foundTier{fmt.Sprintf("%s.secondary_tiers[%d]", extraAt, i), extraAt, entry, extra})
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
	if tier.extra["spec_name"] != "TieringOffloadingSpec" {
		t.refuse(tier.extraAt+".spec_name", "must be TieringOffloadingSpec, or vLLM starts no tier")
	}

	entry := tierEntry{SilenceSeconds: 1}
	t.decode(tier.at, tier.entry, &entry)
	if entry.Type != tierClass {
		t.refuse(tier.at+".type", "must be %q", tierClass)
	}
	if entry.Module != tierModule {
		t.refuse(tier.at+".module_path", "must be %q", tierModule)
	}
	if entry.SilenceSeconds <= 0 {
		t.refuse(tier.at+".silence_timeout", "%v is not a positive number of seconds", entry.SilenceSeconds)
	}

	sections := map[string]map[string]any{"model": entry.Model, "cache": entry.Cache, "connector": entry.Connector, "scheduler": entry.Scheduler}
	for section, values := range sections {
		if values != nil {
			t.values[section] = values
		}
	}
	t.decode(tier.at, t.values, &settings{})
	t.inVLLM = true
	t.tierFile = string(entry.File)
}
