package config

import (
	"errors"
	"fmt"
	"math/big"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"

	"github.com/kvhost/kvhost/sdk"
)

const vllmFlag = "--kv-transfer-config"

// vllmLayers translates vLLM's --kv-transfer-config into our own keys.
func (l *loader) vllmLayers(given string, blockTokens sdk.Tokens) []layer {
	if given = strings.TrimSpace(strings.TrimPrefix(given, "\uFEFF")); given == "" {
		return nil
	}
	text := []byte(given)
	dir := l.workDir
	if !strings.HasPrefix(given, "{") {
		path := absolute(l.workDir, strings.TrimPrefix(given, "@"))
		var err error
		if text, err = readText(path); err != nil {
			l.fail(vllmFlag, fmt.Errorf("give a JSON object, or a file that holds one: %w", err))
			return nil
		}
		dir = filepath.Dir(path)
	}
	document, err := asDocument(parseJSON(expandSuffixes(text)))
	if err != nil {
		l.fail(vllmFlag, err)
		return nil
	}
	document, err = l.expand(document, dir)
	l.fail(vllmFlag, err)
	t := translator{loader: l, dir: dir, blockTokens: blockTokens, values: map[string]any{}}
	if tiers := findTiers("", document); len(tiers) > 0 {
		t.ownTier(tiers)
	} else if spec := t.connector("", document); spec != nil {
		t.values["connector"] = spec
	}
	return []layer{{vllmFlag, dir, t.values}}
}

// suffixedNumber also matches whole strings, so that their insides are skipped.
var suffixedNumber = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|\b\d{1,20}(?:\.\d{1,20})?[kmgtKMGT]\b`)

// expandSuffixes turns the bare numbers that vLLM allows into JSON: 2g counts in
// powers of 1,000 and 2G in powers of 1,024.
func expandSuffixes(text []byte) []byte {
	return suffixedNumber.ReplaceAllFunc(text, func(match []byte) []byte {
		last := len(match) - 1
		i := strings.IndexByte("kmgtKMGT", match[last])
		if i < 0 {
			return match
		}
		scales := [...]int64{1e3, 1e6, 1e9, 1e12, 1 << 10, 1 << 20, 1 << 30, 1 << 40}
		number, _ := new(big.Rat).SetString(string(match[:last])) // The pattern admits only decimals.
		return []byte(number.Mul(number, big.NewRat(scales[i], 1)).FloatString(0))
	})
}

// translator walks one --kv-transfer-config. Its methods take the vLLM key that
// they are at, for messages.
type translator struct {
	*loader
	dir         string
	blockTokens sdk.Tokens
	// values gathers the result.
	values map[string]any
}

// transferConfig is vLLM's KVTransferConfig. Here and in the connectors' own
// structs, an "ignored" tag says why a key has no effect in kvhost.
type transferConfig struct {
	Connector  string            `json:"kv_connector"`
	ModulePath string            `json:"kv_connector_module_path"`
	Role       string            `json:"kv_role" oneof:"kv_both kv_producer kv_consumer"`
	Policy     LoadFailurePolicy `json:"kv_load_failure_policy" oneof:"recompute fail"`
	Extra      map[string]any    `json:"kv_connector_extra_config"`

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
		t.setHost(at, "scheduler", "kv_load_failure_policy", string(c.Policy))
	default:
		t.ignore(joinKey(at, "kv_load_failure_policy"), "as in vLLM, only the outermost policy counts")
	}
	extra := joinKey(at, "kv_connector_extra_config")
	switch name := strings.ToLower(c.Connector); {
	case strings.Contains(name, "lmcache"):
		t.refuse(joinKey(at, "kv_connector"), "%s", behindLMCache)
	case c.ModulePath != "":
		t.refuse(joinKey(at, "kv_connector_module_path"), "cannot import %q: %s", c.ModulePath, writeAConnector)
	case name == "offloadingconnector":
		if vllmRoles[c.Role] != sdk.Both {
			t.ignore(joinKey(at, "kv_role"), "as in vLLM, OffloadingConnector both stores and loads unless its access_mode says otherwise")
		}
		return t.offloading(extra, c.Extra)
	case isDirectTransfer(name):
		t.directTransfers = append(t.directTransfers, fmt.Sprintf("%s %s", joinKey(at, "kv_connector"), c.Connector))
	case name == "mooncakestoreconnector":
		return t.mooncake(extra, c.Extra, vllmRoles[c.Role])
	case name == "multiconnector":
		if vllmRoles[c.Role] != sdk.Both {
			t.ignore(joinKey(at, "kv_role"), "as in vLLM, each child's own role counts")
		}
		return t.multi(extra, c.Extra)
	case name != "":
		t.refuse(joinKey(at, "kv_connector"), "kvhost has no %s; %s", c.Connector, alternativeTo(name))
	case at != "" || len(c.Extra) > 0 || c.Role != "":
		t.refuse(joinKey(at, "kv_connector"), "is missing; use %s", translatedConnectors)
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
	for _, err := range split(sdk.DecodeOptions(given, into, t.dir)) {
		t.fail(vllmFlag, errors.New(joinKey(at, err.Error())))
	}
	for field, value := range reflect.ValueOf(into).Elem().Fields() {
		if reason := field.Tag.Get("ignored"); reason != "" && !value.IsZero() {
			t.ignore(joinKey(at, field.Tag.Get("json")), reason)
		}
	}
}

// setHost records a setting that vLLM keeps per connector and kvhost once.
func (t *translator) setHost(at, section, name string, value any) {
	if t.reported(vllmFlag, at) {
		return // The value could not be read.
	}
	if earlier := (layer{values: t.values}).get(section, name); earlier != nil && earlier != value {
		t.refuse(at, "asks for %s.%s to be %v and an earlier connector for %v; all connectors share that setting, so make them agree", section, name, value, earlier)
	}
	t.values = overlay(t.values, nest(value, section, name), false).(map[string]any)
}

func (t *translator) refuse(at, format string, args ...any) {
	if !t.reported(vllmFlag, at) {
		t.fail(vllmFlag, fmt.Errorf("%s: %s", at, fmt.Sprintf(format, args...)))
	}
}

func (t *translator) ignore(at, reason string) { t.warn(vllmFlag, at+" is ignored: "+reason) }
