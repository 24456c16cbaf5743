// Package vllm translates vLLM's --kv-transfer-config into kvhost's own settings.
package vllm

import (
	"fmt"
	"reflect"
	"strings"

	"github.com/kvhost/kvhost/config/internal/tree"
	"github.com/kvhost/kvhost/sdk"
)

// Reporter takes what is wrong with the configuration.
type Reporter interface {
	Fail(err error)
	Warn(message string)
	// Reported says whether a key has failed already, and so needs no second message.
	Reported(key string) bool
}

// Translation is what a configuration means to kvhost.
type Translation struct {
	// Values is in the shape of kvhost's file.
	Values map[string]any
	// Tier is nil unless the configuration runs kvhost inside vLLM.
	Tier *Tier

	// These are keys of the configuration: a directory that vLLM does not bound, and the connectors that only hand off.
	unboundedAt     string
	directTransfers []string
}

// Tier is kvhost's own entry in a configuration.
type Tier struct {
	// At is the entry's key, and File the configuration file that it names, if any.
	At, File string
}

// Translate reads a decoded configuration, whose relative paths start at dir. vLLM may count
// a chunk in blocks, which have blockTokens each.
func Translate(config map[string]any, dir string, blockTokens sdk.Tokens, report Reporter) Translation {
	t := translator{Translation: Translation{Values: map[string]any{}}, report: report, dir: dir, blockTokens: blockTokens}
	if tiers := findTiers("", config); len(tiers) > 0 {
		t.ownTier(tiers)
	} else if spec := t.connector("", config); spec != nil {
		t.Values["connector"] = spec
	}
	return t.Translation
}

// translator walks one --kv-transfer-config. Its methods take the vLLM key that
// they are at, for messages.
type translator struct {
	Translation
	report      Reporter
	dir         string
	blockTokens sdk.Tokens
}

// transferConfig is vLLM's KVTransferConfig. Here and in the connectors' own
// structs, an "ignored" tag says why a key has no effect in kvhost.
type transferConfig struct {
	Connector  string         `json:"kv_connector"`
	ModulePath string         `json:"kv_connector_module_path"`
	Role       string         `json:"kv_role" oneof:"kv_both kv_producer kv_consumer"`
	Policy     string         `json:"kv_load_failure_policy" oneof:"recompute fail"`
	Extra      map[string]any `json:"kv_connector_extra_config"`

	EngineID     any `json:"engine_id" ignored:"keys do not depend on the instance"`
	BufferDevice any `json:"kv_buffer_device" ignored:"transfers go through the window, in host memory"`
	BufferSize   any `json:"kv_buffer_size" ignored:"connector.window sizes the transfer buffer"`
	Permute      any `json:"enable_permute_local_kv" ignored:"there is one KV layout"`
	Rank         any `json:"kv_rank" ignored:"instances share a store and do not talk to each other"`
	ParallelSize any `json:"kv_parallel_size" ignored:"instances share a store and do not talk to each other"`
	IP           any `json:"kv_ip" ignored:"instances share a store and do not talk to each other"`
	Port         any `json:"kv_port" ignored:"instances share a store and do not talk to each other"`
}

var vllmRoles = map[string]sdk.Role{"kv_both": sdk.Both, "kv_producer": sdk.Producer, "kv_consumer": sdk.Consumer}

const writeAConnector = "kvhost runs connectors as programs, not Python classes; write one with `kvhost new` and select it with --connector"

// connector returns the tree of an [sdk.Spec], or nil if config selects none.
func (t *translator) connector(at string, config map[string]any) map[string]any {
	var c transferConfig
	t.decode(at, config, &c)
	switch {
	case c.Policy == "":
	case at == "":
		t.setHost(at, "scheduler", "kv_load_failure_policy", c.Policy)
	default:
		t.ignore(tree.JoinKey(at, "kv_load_failure_policy"), "as in vLLM, only the outermost policy counts")
	}
	extra := tree.JoinKey(at, "kv_connector_extra_config")
	switch name := strings.ToLower(c.Connector); {
	case strings.Contains(name, "lmcache"):
		t.refuse(tree.JoinKey(at, "kv_connector"), "%s", behindLMCache)
	case c.ModulePath != "":
		t.refuse(tree.JoinKey(at, "kv_connector_module_path"), "cannot import %q: %s", c.ModulePath, writeAConnector)
	case name == "offloadingconnector":
		if vllmRoles[c.Role] != sdk.Both {
			t.ignore(tree.JoinKey(at, "kv_role"), "as in vLLM, OffloadingConnector both stores and loads unless its access_mode says otherwise")
		}
		return t.offloading(extra, c.Extra)
	case isDirectTransfer(name):
		t.directTransfers = append(t.directTransfers, fmt.Sprintf("%s %s", tree.JoinKey(at, "kv_connector"), c.Connector))
	case name == "mooncakestoreconnector":
		return t.mooncake(extra, c.Extra, vllmRoles[c.Role])
	case name == "multiconnector":
		if vllmRoles[c.Role] != sdk.Both {
			t.ignore(tree.JoinKey(at, "kv_role"), "as in vLLM, each child's own role counts")
		}
		return t.multi(extra, c.Extra)
	case name != "":
		t.refuse(tree.JoinKey(at, "kv_connector"), "kvhost has no %s; %s", c.Connector, alternativeTo(name))
	case at != "" || len(c.Extra) > 0 || c.Role != "":
		t.refuse(tree.JoinKey(at, "kv_connector"), "is missing; use %s", translatedConnectors)
	}
	return nil
}

const translatedConnectors = "OffloadingConnector, MooncakeStoreConnector or MultiConnector"

func alternativeTo(connector string) string {
	if connector == "sharedstorageconnector" || connector == "exampleconnector" {
		return `to keep KV in a directory, use OffloadingConnector with a secondary tier of the type "fs"`
	}
	return "use " + translatedConnectors + ", or select an installed connector with --connector"
}

// behindLMCache says how to keep LMCache, with kvhost as its store.
const behindLMCache = "kvhost runs behind LMCache, not in its place: install the kvhost-engines wheel, give vLLM KVHostLMCacheConnector, and run " +
	`lmcache server --l2-adapter '{"type": "plugin", "module_path": "kvhost_lmcache", "class_name": "KVHostAdapter"}'; see docs/engines.md`

// decode fills the struct that into points to, and warns of its ignored keys.
func (t *translator) decode(at string, given map[string]any, into any) {
	t.report.Fail(tree.Under(at, sdk.DecodeOptions(given, into, t.dir)))
	for field, value := range reflect.ValueOf(into).Elem().Fields() {
		if reason := field.Tag.Get("ignored"); reason != "" && !value.IsZero() {
			t.ignore(tree.JoinKey(at, field.Tag.Get("json")), reason)
		}
	}
}

// setHost records a setting that vLLM keeps per connector and kvhost once.
func (t *translator) setHost(at, section, name string, value any) {
	if t.report.Reported(at) {
		return // The value could not be read.
	}
	entries, _ := t.Values[section].(map[string]any)
	if earlier := entries[name]; earlier != nil && earlier != value {
		t.refuse(at, "asks for %s.%s to be %v and an earlier connector for %v; all connectors share that setting, so make them agree", section, name, value, earlier)
	}
	t.Values = tree.Overlay(t.Values, tree.Nest(value, section, name), false).(map[string]any)
}

func (t *translator) refuse(at, format string, args ...any) {
	if !t.report.Reported(at) {
		t.report.Fail(fmt.Errorf("%s: %s", at, fmt.Sprintf(format, args...)))
	}
}

func (t *translator) ignore(at, reason string) { t.report.Warn(at + " is ignored: " + reason) }
