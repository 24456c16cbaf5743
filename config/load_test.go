package config

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/kvhost/kvhost/sdk"
)

func writeFile(t testing.TB, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func mustLoad(t *testing.T, sources Sources) Config {
	t.Helper()
	c, _, err := Load(sources)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func set(assignments ...string) (flags []Flag) {
	for _, assignment := range assignments {
		key, value, _ := strings.Cut(assignment, "=")
		flags = append(flags, Flag{"--set", key, value})
	}
	return flags
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

// sent is the options as a connector receives them.
func sent(c Config) string {
	text, _ := json.Marshal(c.Connector.Options)
	return string(text)
}

// portable drops what depends on where and in which format a file was written.
func portable(c Config) Config {
	c.Connector.Dir, c.Connector.Options = "", map[string]any{"sent": sent(c)}
	return c
}

// linesHave checks that each line holds its fragment, and that there are no others.
func linesHave(t *testing.T, lines []string, fragments ...string) {
	t.Helper()
	ok := len(lines) == len(fragments)
	for i := 0; ok && i < len(lines); i++ {
		ok = strings.Contains(lines[i], fragments[i])
	}
	if !ok {
		t.Errorf("got:\n%s\nwant lines with:\n%s", strings.Join(lines, "\n"), strings.Join(fragments, "\n"))
	}
}

func refused(t *testing.T, sources Sources, fragments ...string) {
	t.Helper()
	_, _, err := Load(sources)
	if err == nil {
		t.Fatalf("loaded, but want %q", fragments)
	}
	linesHave(t, strings.Split(err.Error(), "\n"), fragments...)
}

func TestDefaults(t *testing.T) {
	equal(t, "no sources", portable(mustLoad(t, Sources{})), portable(Default()))
	equal(t, "default.yaml", portable(mustLoad(t, Sources{File: "examples/default.yaml"})), portable(Default()))
	if c := mustLoad(t, Sources{File: "examples/default.yaml", Flags: set("model.path=a.gguf")}); !slices.Equal(c.unset, modelDefaults) {
		t.Errorf("default.yaml leaves only %v to a model", c.unset)
	}
	for _, name := range []string{"empty.yaml", "empty.json", "empty.toml"} {
		c, warnings, _ := Load(Sources{File: writeFile(t, name, "\n")})
		equal(t, name, portable(c), portable(Default()))
		linesHave(t, warnings, "sets nothing")
	}
}

func TestFormatsAndEncodingsAgree(t *testing.T) {
	want := Default()
	want.Cache.ChunkTokens, want.Cache.Retention = 512, sdk.RetainDense
	want.Model.Groups = []Group{{Kind: sdk.SlidingWindow, BlockTokens: 16, BytesPerToken: 8, Window: 128}, {Kind: sdk.Recurrent, BlockTokens: 512, StateBytes: 2048}}
	want.Connector.JobTimeout = 3 * time.Second
	want.Connector.Env = map[string]string{"Mixed.Case": "1"}
	want.Connector.Options = map[string]any{"Api.Key": map[string]any{"Big": 9007199254740993}}
	documents := map[string]string{
		"a.yaml": `
Model: {groups: [{kind: Sliding_Window, window: 128}, {kind: recurrent, state_bytes: 2KiB}]}
cache: {CHUNK_TOKENS: 512, retention_interval: Dense}
connector:
  job_timeout: 3s
  env: {Mixed.Case: 1}
  options: {Api.Key: {Big: 9007199254740993}}
`,
		"a.JSON": `{"model": {"groups": [{"kind": "sliding_window", "window": 128}, {"kind": "recurrent", "state_bytes": 2048}]},
"cache": {"chunk_tokens": 512.0, "retention_interval": "dense"},
"connector": {"job_timeout": "3s", "env": {"Mixed.Case": "1"}, "options": {"Api.Key": {"Big": 9007199254740993}}}}`,
		"a.toml": `
cache = {chunk_tokens = 512, retention_interval = "dense"}
[[model.groups]]
kind = "sliding_window"
window = 128
[[model.groups]]
kind = "recurrent"
state_bytes = "2KiB"
[connector]
job_timeout = "3s"
env."Mixed.Case" = "1"
options."Api.Key".Big = 9007199254740993
`,
	}
	for name, text := range documents {
		utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
		for encoding, text := range map[string]string{"plain": text, "Windows": "\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n"), "UTF-16": utf16} {
			equal(t, name+" "+encoding, portable(mustLoad(t, Sources{File: writeFile(t, name, text)})), portable(want))
		}
	}
}

func TestScalarsKeepTheirSpelling(t *testing.T) {
	for _, revision := range []string{"1.10", "1.0", "007", "2025-01-31", "0x1f", "12e45", "2024_01"} {
		c := mustLoad(t, Sources{File: writeFile(t, "a.yaml", "model:\n  revision: "+revision)})
		equal(t, "revision", c.Model.Revision, revision)
	}
}

func TestStrongerSourcesWin(t *testing.T) {
	sources := Sources{File: writeFile(t, "a.yaml", "cache: {chunk_tokens: 32, blocks: 7}")}
	wins := func(chunk sdk.Tokens) {
		t.Helper()
		c := mustLoad(t, sources)
		equal(t, "chunk", c.Cache.ChunkTokens, chunk)
		equal(t, "blocks", c.Cache.Blocks, 7)
	}
	wins(32)
	sources.Environ = []string{"KVHOST_CACHE_CHUNK_TOKENS=48"}
	wins(48)
	sources.KVTransferConfig = `{"kv_connector": "OffloadingConnector", "kv_connector_extra_config": {"block_size": 64}}`
	wins(64)
	sources.Flags = set("cache.chunk_tokens=96", "Cache.Chunk_Tokens=80")
	wins(80)
}

func TestVariables(t *testing.T) {
	c, warnings, err := Load(Sources{Environ: []string{
		"KVHOST_CONFIG=" + writeFile(t, "a.yaml", "connector: {options: {Memory: 1, eviction: arc, disk: {size: 5}}}"),
		"KVHOST_CONNECTOR_OPTIONS_MEMORY=2GiB", "KVHOST_CONNECTOR_OPTIONS_DISK__PATH=/kv", "KVHOST_CONNECTOR_OPTIONS_STORE_THRESHOLD=2",
		"KVHOST_CONNECTOR_OPTIONS_EVICTION=null", "KVHOST_CONNECTOR_ENV_http_proxy=[x]", "KVHOST_CONNECTOR_PLUGIN_DIRS=/a:/b",
		"KVHOST_MODEL_GROUPS=[{kind: recurrent}]", "KVHOST_CACHE_NAMESPACE={team}", "KVHOST_CACHE_BLOCKS=",
		"KVHOST_CACHE_BLOKS=1", "KVHOST_PLUGIN=1", "KVHOST_PLUGIN_LISTEN=x", "KVHOST_MASK_VECTORS=x", "HOME=/",
	}})
	if err != nil {
		t.Fatal(err)
	}
	equal(t, "options", sent(c), `{"Memory":"2GiB","disk":{"path":"/kv","size":5},"store_threshold":2}`)
	equal(t, "env", c.Connector.Env, map[string]string{"http_proxy": "[x]"})
	equal(t, "plugin dirs", c.Connector.PluginDirs, []string{"/a", "/b"})
	equal(t, "groups", c.Model.Groups, []Group{{Kind: sdk.Recurrent, BlockTokens: 256, StateBytes: 4096}})
	equal(t, "namespace", c.Cache.Namespace, "{team}")
	linesHave(t, warnings, "KVHOST_CACHE_BLOKS: not a setting, so it is ignored; did you mean KVHOST_CACHE_BLOCKS?")
}

func TestAnotherConnectorDoesNotInheritOptions(t *testing.T) {
	file := writeFile(t, "a.yaml", "connector: {name: mine, path: /bin/mine, job_timeout: 1s, options: {a: 1}}")
	same := mustLoad(t, Sources{File: file, Flags: set("connector.name=mine", "connector.options.b=2")})
	equal(t, "options", sent(same), `{"a":1,"b":2}`)

	other := mustLoad(t, Sources{File: file, Flags: set("connector.options.b=2", "connector.name=other")})
	equal(t, "options", sent(other), `{"b":2}`)
	equal(t, "path", other.Connector.Path, "")
	equal(t, "job timeout", other.Connector.JobTimeout, time.Second)

	equal(t, "enabled", mustLoad(t, Sources{File: file, Flags: set("connector.name=None")}).Connector.Enabled(), false)
}

func TestRelativePathsStartAtTheirSource(t *testing.T) {
	file := writeFile(t, "a.yaml", "connector: {path: bin/mine, plugin_dirs: [plugins], options: {a: ./kv}}")
	dir, workDir := filepath.Dir(file), t.TempDir()
	t.Chdir(workDir)
	c := mustLoad(t, Sources{File: file, Flags: set("connector.options.b=./kv")})
	equal(t, "path", string(c.Connector.Path), dir+"/bin/mine")
	equal(t, "id", c.Connector.ID, "mine")
	equal(t, "plugin dirs", c.Connector.PluginDirs, []string{dir + "/plugins"})
	equal(t, "dir", c.Connector.Dir, dir)
	equal(t, "options", c.Connector.Options, map[string]any{"a": "./kv", "b": workDir + "/kv"})
}

func TestReferences(t *testing.T) {
	file := writeFile(t, "a.yaml", `
cache: {blocks: "${env:N}"}
connector: {options: {list: ["<${file:token}>", "$${env:N}", "${other}"]}}`)
	if err := os.WriteFile(filepath.Join(filepath.Dir(file), "token"), []byte("a${env:N}\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	c := mustLoad(t, Sources{File: file, Environ: []string{"N=9"}})
	equal(t, "blocks", c.Cache.Blocks, 9)
	equal(t, "list", c.Connector.Options["list"], any([]any{"<a${env:N}>", "${env:N}", "${other}"}))
	refused(t, Sources{File: file}, `a.yaml: cache.blocks: the variable "N" is not set`)
}

func TestAllProblemsAtOnceWithTheirSources(t *testing.T) {
	refused(t, Sources{
		File:             writeFile(t, "a.yaml", "cache: {chunk_token: 1, retention_interval: 300}\nsheduler: {}"),
		Environ:          []string{"KVHOST_CACHE_BLOCKS=many"},
		KVTransferConfig: `{"kv_connector": "MooncakeStoreConnector", "kv_roll": "kv_both"}`,
		Flags:            set("scheduler.max_num_seqs=0"),
	},
		`a.yaml: cache.chunk_token: unknown key; did you mean "chunk_tokens"?`,
		`a.yaml: sheduler: unknown key; did you mean "scheduler"?`,
		`KVHOST_CACHE_BLOCKS: cache.blocks: "many" is not a whole number`,
		`--kv-transfer-config: kv_roll: unknown key; did you mean "kv_role"?`,
		"a.yaml: cache.retention_interval: 300 is not a multiple of cache.chunk_tokens (256); use 256 or 512",
		"--set: scheduler.max_num_seqs: 0 is out of range; use 1 to 65536",
	)
}

func TestBadValues(t *testing.T) {
	for assignment, want := range map[string]string{
		"cache.block_tokens=0":         "cache.block_tokens: 0 is out of range",
		"cache.block_tokens=48":        "default: cache.chunk_tokens: 256 is not a multiple of cache.block_tokens (48); use 240 or 288",
		"cache.blocks=99999999999":     "use 1 to 16777216",
		"cache.retention_interval=100": "; use 256",
		"cache.retention_interval=-1":  "write 0, a number of tokens, or dense",
		"cache.namespace=":             "must have 1 to 1024 bytes",
		"cache.namespace=${env:X":      "has no closing }",
		"cache.namespace=${file:/no}":  "no such file",
		"cache..blocks=1":              "is not a key",
		"cache=3":                      "cache: must be a map",
		"connector.name=./mine":        "give it as connector.path",
		"connector.sha256=abc":         "64 hexadecimal digits",
		"connector.job_timeout=5":      "write one like 250ms",
		"replay.step_micros=-1":        "out of range",
		"model.groups=[]":              "give 1 to 64",
		"model.groups=[{kind: ful}]":   `did you mean "full"?`,
		"model.groups=[{}]":            "model.groups[0].kind: is missing",

		"model.groups=[{kind: sliding_window}]":                "window: is missing",
		"model.groups=[{kind: sliding_window, window: 1}]":     "window: 1 is out of range",
		"model.groups=[{kind: full, window: 8}]":               "does not apply to a full group",
		"model.groups=[{kind: full, state_bytes: 8}]":          "use bytes_per_token",
		"model.groups=[{kind: recurrent, bytes_per_token: 8}]": "use state_bytes",
		"model.groups=[{kind: full, block_tokens: 48}]":        "does not divide cache.chunk_tokens (256)",
		"model.groups=[{kind: full, bytes_per_token: 8MiB}]":   "makes a chunk of 2GiB",
		"model.groups=[{kind: full, bytes_per_token: 4MiB}]":   "makes a pool of 2TiB",
	} {
		t.Run(assignment, func(t *testing.T) { refused(t, Sources{Flags: set(assignment)}, want) })
	}
}

func TestBadFiles(t *testing.T) {
	bomb := "a0: &a0 [x, x]\n"
	for i := 1; i < 40; i++ {
		bomb += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i, i-1)
	}
	for name, c := range map[string]struct{ text, want string }{
		"tab.yaml":    {"cache:\n\tblocks: 1", "line 2 has a tab"},
		"twice.yaml":  {"cache:\n  blocks: 1\n  blocks: 2", "line 3"},
		"case.yaml":   {"cache: {blocks: 1, Blocks: 2}", "is also set as"},
		"two.yaml":    {"cache: {}\n---\nmodel: {}", "a second document"},
		"list.yaml":   {"- a", "must be a map"},
		"loop.yaml":   {"a: &a [*a]", "contains itself"},
		"bomb.yaml":   {bomb, "excessive aliasing"},
		"huge.yaml":   {strings.Repeat("#", maxFileBytes+1), "limit of 1MiB"},
		"comma.json":  {"{\n\"cache\": {},\n}", "line 3"},
		"twice.json":  {"{\"cache\": {\"blocks\": 1,\n\"blocks\": 2}}", `line 2: "blocks" is set twice`},
		"vllm.json":   {`{"kv_connector": "X"}`, "pass it as --kv-transfer-config"},
		"fenced.yaml": {"```yaml\ncache: {}\n```", "line 1: found character"},
		"pasted.json": {"{\n\u00a0\"cache\": {}}", "no-break space"},
		"pasted.toml": {"[cache]\nblocks =\u00a01", "no-break space"},
		"broken.toml": {"[cache]\nblocks = = 1", "line 2"},
	} {
		t.Run(name, func(t *testing.T) { refused(t, Sources{File: writeFile(t, name, c.text)}, c.want) })
	}
	refused(t, Sources{File: "absent.yaml"}, "absent.yaml: no such file")
}

func TestExamplesLoadAndPrintBack(t *testing.T) {
	files, _ := filepath.Glob("examples/*.yaml")
	if len(files) == 0 {
		t.Fatal("no examples")
	}
	for _, file := range files {
		for _, revision := range []string{"1.10", "$${env:HOME}", "null", "a: b\n# 😀\u0085\x7f"} {
			c := mustLoad(t, Sources{File: file, Flags: set("model.revision=" + revision)})
			var printed bytes.Buffer
			spec := c.Connector.Spec
			connector := map[string]any{
				"name": spec.Name, "options": spec.Options, "job_timeout": spec.JobTimeout.String(), "stop_timeout": spec.StopTimeout.String(),
			}
			if err := c.WriteYAML(&printed, connector); err != nil {
				t.Fatal(err)
			}
			equal(t, file, portable(mustLoad(t, Sources{File: writeFile(t, "a.yaml", printed.String())})), portable(c))
		}
	}
}

func TestEveryKeyIsDocumented(t *testing.T) {
	example, err := os.ReadFile("examples/default.yaml")
	if err != nil {
		t.Fatal(err)
	}
	manual, err := os.ReadFile("../docs/reference/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, k := range keys {
		if !bytes.Contains(manual, []byte("`"+k.String()+"`")) {
			t.Errorf("docs/reference/configuration.md lacks %s", k)
		}
		if !regexp.MustCompile(`(?m)^` + k.section + `:.*(\n .*)*\n  (# )?` + k.name + ":").Match(example) {
			t.Errorf("examples/default.yaml lacks %s", k)
		}
	}
}

// FuzzSet checks that a flag or a variable either sets its key or is blamed.
func FuzzSet(f *testing.F) {
	f.Add("model.groups", "[{kind: sliding_window, window: 128}]")
	f.Add("connector.options.disk.size", "1GiB")
	f.Add("cache", "{retention_interval: dense, namespace: '${env:A}'}")
	f.Fuzz(func(t *testing.T, key, value string) {
		if strings.Contains(value, "file:") || strings.Contains(value, `\`) {
			t.Skip("could read outside the test's directory")
		}
		variable := strings.ToUpper("KVHOST_" + strings.ReplaceAll(key, ".", "_"))
		if strings.HasPrefix(variable, fileVariable) {
			t.Skip("would read outside the test's directory")
		}
		for _, sources := range []Sources{{Flags: []Flag{{"--set", key, value}}}, {Environ: []string{variable + "=" + value}}} {
			c, _, err := Load(sources)
			if err == nil {
				err = c.WriteYAML(new(bytes.Buffer), map[string]any{"options": c.Connector.Options})
			}
			if err != nil && !regexp.MustCompile(`^(--set|KVHOST_|default)`).MatchString(err.Error()) {
				t.Errorf("an error without a source: %v", err)
			}
		}
	})
}

// FuzzLoad checks that whatever loads can be sent to a connector and printed.
func FuzzLoad(f *testing.F) {
	f.Add("cache: {blocks: 4}\nmodel: {groups: [{kind: recurrent}]}\nconnector: {options: {a: [1, 2.5]}}")
	f.Add("[cache]\nchunk_tokens = 512\n[connector.options]\na = 2025-01-31")
	f.Add(`{"kv_connector": "OffloadingConnector", "kv_connector_extra_config": {"cpu_bytes_to_use": 2G, "blocks_per_chunk": 2}}`)
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "file:") {
			t.Skip("would read outside the test's directory")
		}
		for _, sources := range []Sources{
			{File: writeFile(t, "a.yaml", text)}, {File: writeFile(t, "a.toml", text)},
			{File: writeFile(t, "a.json", text)}, {KVTransferConfig: writeFile(t, "vllm.json", text)},
		} {
			if c, _, err := Load(sources); err == nil {
				if err := c.WriteYAML(new(bytes.Buffer), map[string]any{"options": c.Connector.Options}); err != nil {
					t.Error(err)
				}
			}
		}
	})
}

func TestARealModelDefaultsToLargerChunks(t *testing.T) {
	for want, flags := range map[sdk.Tokens][]Flag{
		512: set("model.path=a.gguf"),
		256: set("model.path=a.gguf", "cache.chunk_tokens=256"),
	} {
		if got := mustLoad(t, Sources{File: "examples/default.yaml", Flags: flags}).Cache.ChunkTokens; got != want {
			t.Errorf("%v: got chunks of %d tokens, want %d", flags, got, want)
		}
	}
}
