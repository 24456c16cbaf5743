package config

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/kvhost/kvhost/sdk"
)

func transferConfig(connector, extra string) string {
	return `{"kv_connector": "` + connector + `", "kv_role": "kv_both", "kv_connector_extra_config": {` + extra + `}}`
}

func TestVLLMOffloading(t *testing.T) {
	workDir := t.TempDir()
	t.Chdir(workDir)
	c := mustLoad(t, Sources{Flags: set("cache.block_tokens=32", "connector.options.disk.size=1GiB"), KVTransferConfig: transferConfig("OffloadingConnector", `
		"cpu_bytes_to_use": 1.5G, "blocks_per_chunk": 3, "eviction_policy": "ARC", "store_threshold": 2, "offload_prompt_only": false,
		"spec_name": "TieringOffloadingSpec", "secondary_tiers": [{"type": "fs", "root_dir": "2g"}]`)})
	equal(t, "options", sent(c), `{"disk":{"path":"`+workDir+`/2g","size":"1GiB"},"eviction":"arc","memory":"1536MiB","store_threshold":2}`)
	equal(t, "chunk", c.Cache.ChunkTokens, 96)
	equal(t, "prompt only", c.Cache.OffloadPromptOnly, false)
	equal(t, "policy", c.Scheduler.LoadFailurePolicy, Recompute)

	c = mustLoad(t, Sources{KVTransferConfig: transferConfig("OffloadingConnector", `"num_cpu_blocks": 2k`)})
	equal(t, "options", sent(c), `{"memory_chunks":2000}`)
	equal(t, "chunk", c.Cache.ChunkTokens, 16)
}

func TestVLLMAccessModesAndNotRolesLimitOffloading(t *testing.T) {
	c, warnings, _ := Load(Sources{KVTransferConfig: `{"kv_connector": "OffloadingConnector", "kv_role": "kv_consumer"}`})
	equal(t, "role", c.Connector.Role, sdk.Both)
	linesHave(t, warnings, "kv_role is ignored")

	c = mustLoad(t, Sources{KVTransferConfig: transferConfig("OffloadingConnector", `"access_mode": "read"`)})
	equal(t, "role", c.Connector.Role, sdk.Consumer)

	c, _, _ = Load(Sources{KVTransferConfig: transferConfig("OffloadingConnector",
		`"spec_name": "TieringOffloadingSpec", "secondary_tiers": [{"type": "fs", "root_dir": "/kv", "access_mode": "write"}]`)})
	equal(t, "options", sent(c), `{"connectors":[{"name":"offloading","options":{}},`+
		`{"id":"fs","name":"offloading","options":{"disk":{"path":"/kv"},"memory":0},"role":"producer"}]}`)
}

func TestVLLMFilesAloneAreBoundedWithAWarning(t *testing.T) {
	files := Sources{KVTransferConfig: transferConfig("OffloadingConnector", `"spec_name": "FSOffloadingSpec", "root_dir": "/kv"`)}
	c, warnings, _ := Load(files)
	equal(t, "options", sent(c), `{"disk":{"path":"/kv"},"memory":0}`)
	linesHave(t, warnings, "root_dir: vLLM puts no bound on this directory")

	files.Flags = set("connector.options.disk.size=1TiB")
	_, warnings, _ = Load(files)
	linesHave(t, warnings)
}

func TestVLLMHandOffWorksWithTheSettingThatItsRefusalNames(t *testing.T) {
	split := Sources{KVTransferConfig: transferConfig("MultiConnector",
		`"connectors": [`+transferConfig("NixlConnector", "")+","+transferConfig("OffloadingConnector", `"cpu_bytes_to_use": 1G`)+"]")}
	refused(t, split, "add --set connector.options.disk.path=DIRECTORY")

	split.Flags = set("connector.options.disk.path=/shared")
	c, warnings, _ := Load(split)
	equal(t, "options", sent(c), `{"disk":{"path":"/shared"},"memory":"1GiB"}`)
	linesHave(t, warnings, "NixlConnector is left out")
}

func TestVLLMObjectTier(t *testing.T) {
	c := mustLoad(t, Sources{KVTransferConfig: transferConfig("OffloadingConnector", `"spec_name": "TieringOffloadingSpec", "secondary_tiers": [
		{"type": "obj", "prefix": "kv", "access_mode": "read", "store_config":
			{"bucket": "cache", "endpoint_override": "127.0.0.1:9000", "access_key": "me", "secret_key": "s", "region": ""}}]`)})
	equal(t, "name", c.Connector.Name, "multi")
	equal(t, "options", sent(c), `{"connectors":[{"name":"offloading","options":{}},{"name":"s3","options":`+
		`{"access_key":"me","bucket":"cache","endpoint":"http://127.0.0.1:9000","prefix":"kv","secret_key":"s"},"role":"consumer"}]}`)
}

func TestVLLMMooncake(t *testing.T) {
	c := mustLoad(t, Sources{KVTransferConfig: transferConfig("MooncakeStoreConnector",
		`"cache_prefix": "team", "save_decode_cache": true, "enable_lookup": false, "lookup_timeout_s": 1.5, "preferred_segment": "a"`)})
	equal(t, "options", sent(c), `{"preferred_segment":"a"}`)
	equal(t, "namespace", c.Cache.Namespace, "team")
	equal(t, "prompt only", c.Cache.OffloadPromptOnly, false)
	equal(t, "role", c.Connector.Role, sdk.Producer)
	equal(t, "lookup timeout", c.Connector.LookupTimeout, 1500*time.Millisecond)
}

func TestVLLMMulti(t *testing.T) {
	c, warnings, err := Load(Sources{KVTransferConfig: `{
		"kv_connector": "MultiConnector", "kv_role": "kv_producer", "kv_load_failure_policy": "fail", "engine_id": "a",
		"kv_connector_extra_config": {"connectors": [` + transferConfig("OffloadingConnector", `"cpu_bytes_to_use": 1e9, "block_size": 64`) + `,
			{"kv_connector": "MooncakeStoreConnector", "kv_role": "kv_consumer", "kv_load_failure_policy": "recompute"}]}}`})
	if err != nil {
		t.Fatal(err)
	}
	equal(t, "options", sent(c), `{"connectors":[{"name":"offloading","options":{"memory":"1GB"},"role":"both"},{"name":"mooncake","role":"consumer"}]}`)
	equal(t, "role", c.Connector.Role, sdk.Both)
	equal(t, "chunk", c.Cache.ChunkTokens, 64)
	equal(t, "policy", c.Scheduler.LoadFailurePolicy, Fail)
	linesHave(t, warnings, "engine_id is ignored", "kv_role is ignored", "connectors[1].kv_load_failure_policy is ignored")
}

func ownTier(more string) string {
	return `{"type": "KVHostTier", "module_path": "kvhost_vllm"` + more + `}`
}

func ownConnector(extra string) string {
	return `{"kv_connector": "KVHostConnector", "kv_role": "kv_both", "kv_connector_extra_config": {` + extra + `}}`
}

func TestVLLMWithOneLine(t *testing.T) {
	cache := t.TempDir()
	t.Setenv("XDG_CACHE_HOME", cache)
	c := mustLoad(t, Sources{KVTransferConfig: `{"kv_connector": "KVHostConnector", "kv_role": "kv_both"}`})
	equal(t, "path", c.Connector.Options["disk"].(map[string]any)["path"], any(cache+"/kvhost/kv"))
}

func TestVLLMWithOurTier(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	file := "{cache: {namespace: file}, model: {name: file, revision: file}, connector: {options: {disk: {path: /kv, size: 1GiB}}}}"
	if err := os.WriteFile("tier.yaml", []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	const entry = `, "config": "tier.yaml", "model": {"revision": 3}, "connector": {"job_timeout": "7s"}, "locality": "LOCAL"`
	offloading := transferConfig("OffloadingConnector", `"spec_name": "TieringOffloadingSpec", "cpu_bytes_to_use": 8G, "secondary_tiers": [{"type": "obj"},`+
		ownTier(entry)+"]")
	connector := ownConnector(`"cpu_bytes_to_use": 8G` + entry)
	besideNIXL := func(own string) string {
		return transferConfig("MultiConnector", `"connectors": [`+transferConfig("NixlConnector", "")+","+own+"]")
	}
	for _, given := range []string{offloading, besideNIXL(offloading), connector, besideNIXL(connector)} {
		c := mustLoad(t, Sources{KVTransferConfig: given, Environ: []string{"KVHOST_MODEL_NAME=variable", "KVHOST_MODEL_REVISION=variable"}})
		equal(t, "options", sent(c), `{"disk":{"direct":true,"path":"/kv","size":"1GiB"},"memory":0}`)
		equal(t, "job timeout", c.Connector.JobTimeout, 7*time.Second)
		equal(t, "namespace", c.Cache.Namespace, "file")
		equal(t, "name", c.Model.Name, "variable")
		equal(t, "revision", c.Model.Revision, "3")
	}
}

func TestVLLMRefusals(t *testing.T) {
	offloading := func(extra string) string { return transferConfig("OffloadingConnector", extra) }
	tiers := func(list string) string {
		return offloading(`"spec_name": "TieringOffloadingSpec", "secondary_tiers": [` + list + `]`)
	}
	for _, c := range []struct{ want, config string }{
		{"line 1: not valid JSON", `{"kv_connector": }`},
		{"give a JSON object, or a file", "OffloadingConnector"},
		{"kv_connector: is missing", `{"kv_role": "kv_both"}`},
		{"add --set connector.options.disk.path=DIRECTORY", transferConfig("NixlConnector", "")},
		{"kvhost has no FlexKVConnectorV1; use OffloadingConnector", transferConfig("FlexKVConnectorV1", "")},
		{"give vLLM KVHostLMCacheConnector", `{"kv_connector": "LMCacheMPConnector", "kv_connector_module_path": "lmcache.integration"}`},
		{"config.root_dir: is missing", offloading(`"spec_name": "FSOffloadingSpec"`)},
		{"runs behind LMCache", transferConfig("LMCacheConnectorV1", "")},
		{"runs behind LMCache", transferConfig("KVHostLMCacheConnector", "")},
		{`did you mean "cpu_bytes_to_use"?`, offloading(`"cpu_bytes_to_us": 1`)},
		{"cannot be combined", offloading(`"block_size": 16, "blocks_per_chunk": 1`)},
		{"blocks_per_chunk: 0 is out of range", offloading(`"blocks_per_chunk": 0`)},
		{`block_size: "n/a" is not a whole number`, offloading(`"block_size": "n/a"`)},
		{"use 16 or 32", offloading(`"block_size": 24`)},
		{"kvhost has no MySpec", offloading(`"spec_name": "MySpec"`)},
		{`no "p2p" tier`, tiers(`{"type": "p2p"}`)},
		{"store_config.bucket: is missing", tiers(`{"type": "obj", "store_config": {"endpoint_override": "127.0.0.1:9000"}}`)},
		{"store_config.endpoint_override: is missing", tiers(`{"type": "obj", "store_config": {"bucket": "cache"}}`)},
		{"root_dir: is missing", tiers(`{"type": "fs"}`)},
		{"one disk tier", tiers(`{"type": "fs", "root_dir": "a"}, {"type": "fs", "root_dir": "b"}`)},
		{"secondary_tiers[0].module_path: must be \"kvhost_vllm\"", tiers(`{"type": "KVHostTier"}`)},
		{"secondary_tiers[0].type: must be \"KVHostTier\"", tiers(`{"type": "KvHostTier", "module_path": "kvhost_vllm"}`)},
		{"spec_name: must be TieringOffloadingSpec", offloading(`"secondary_tiers": [` + ownTier("") + `]`)},
		{"secondary_tiers[1]: is a second KVHostTier", tiers(ownTier("") + "," + ownTier(""))},
		{`did you mean "connector"?`, tiers(ownTier(`, "conector": {}`))},
		{"secondary_tiers[0].connector.job_timeout", tiers(ownTier(`, "connector": {"job_timeout": "soon"}`))},
		{"secondary_tiers[0].connector: ", tiers(ownTier(`, "connector": "mooncake"`))},
		{"silence_timeout: 0 is not a positive", tiers(ownTier(`, "silence_timeout": 0`))},
		{"the tier could keep nothing", tiers(ownTier(`, "connector": {"name": "none"}`))},
		{"absent.yaml", tiers(ownTier(`, "config": "absent.yaml"`))},
		{"kv_role: is missing", `{"kv_connector": "KVHostConnector"}`},
		{`must be spelled "KVHostConnector"`, `{"kv_connector": "KvHostConnector", "kv_role": "kv_both"}`},
		{"kv_connector_extra_config.conector", ownConnector(`"conector": {}`)},
		{"kv_connector_extra_config.cpu_bytes_to_use", ownConnector(`"cpu_bytes_to_use": "much"`)},
		{"combined with block_size", ownConnector(`"block_size": 16, "blocks_per_chunk": 1`)},
		{"list at least one", transferConfig("MultiConnector", "")},
		{"make them agree", transferConfig("MultiConnector", `"connectors": [`+offloading(`"block_size": 16`)+","+offloading(`"block_size": 32`)+"]")},
	} {
		t.Run(c.want, func(t *testing.T) { refused(t, Sources{KVTransferConfig: c.config}, c.want) })
	}
}

func TestVLLMConfigsSeenInUse(t *testing.T) {
	const dir = "../../shared/configs"
	if _, err := os.Stat(dir); err != nil {
		t.Skip("the collected vLLM configurations are not beside this checkout")
	}
	const unbounded = "vLLM puts no bound"
	threads := []string{"n_read_threads", "n_write_threads", unbounded}
	for number, want := range map[string]struct {
		name, options string
		chunk         sdk.Tokens
		role          sdk.Role
		warnings      []string
		refusal       string
	}{
		"01": {name: "offloading", chunk: 64, options: `{"memory":"1GB"}`},
		"02": {name: "offloading", chunk: 256, options: `{"memory":"8GiB"}`},
		"03": {name: "offloading", chunk: 16, options: `{"disk":{"path":"/mnt/kv_cache"},"eviction":"lru","memory":"10GiB"}`, warnings: threads},
		"04": {name: "offloading", chunk: 256, options: `{"disk":{"path":"/kv-offload"},"eviction":"arc","memory":"6GiB","store_threshold":1}`, warnings: []string{unbounded}},
		"05": {name: "offloading", chunk: 16, options: `{"eviction":"arc","memory":"16GiB"}`},
		"06": {name: "offloading", chunk: 256, options: `{"disk":{"path":"/mnt/ssd-storage/pllm-cache"},"eviction":"arc","memory":"512MiB"}`, warnings: threads},
		"07": {name: "offloading", chunk: 256, options: `{"disk":{"path":"/mnt/kv"},"memory":"64GB"}`, warnings: []string{"canonical_layout", unbounded}},
		"08": {refusal: "cannot import the tier MyCustomTier"},
		"09": {name: "mooncake", chunk: 256, options: "null"},
		"10": {name: "mooncake", chunk: 256, options: "null", warnings: []string{"kv_role is ignored", "MooncakeConnector is left out"}},
		"11": {name: "mooncake", chunk: 256, options: "null", warnings: []string{"failure_policy", "load_async", "lookup_async", "NixlConnector is left out"}},
		"12": {refusal: "add --set connector.options.disk.path=DIRECTORY"},
		"13": {refusal: "write one with `kvhost new`"},
		"14": {name: "offloading", chunk: 16, options: `{"memory_chunks":14000}`},
		"15": {name: "mooncake", chunk: 256, options: "null", role: sdk.Consumer, warnings: []string{"kv_rank", "kv_parallel_size"}},
	} {
		t.Run(number, func(t *testing.T) {
			files, _ := filepath.Glob(filepath.Join(dir, number+"-*.json"))
			if len(files) != 1 {
				t.Fatalf("found %q, want one file", files)
			}
			sources := Sources{KVTransferConfig: files[0]}
			if want.refusal != "" {
				refused(t, sources, want.refusal)
				return
			}
			c, warnings, err := Load(sources)
			if err != nil {
				t.Fatal(err)
			}
			equal(t, "name", c.Connector.Name, want.name)
			equal(t, "options", sent(c), want.options)
			equal(t, "chunk", c.Cache.ChunkTokens, want.chunk)
			equal(t, "role", c.Connector.Role, want.role)
			linesHave(t, warnings, want.warnings...)
		})
	}
}
