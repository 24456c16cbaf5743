package config

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
)

const goodSecret = "0f6c1d9b7e2a48c3b5d0e97a1c64f382"

func TestAProtectionIsOnOrTheStartFails(t *testing.T) {
	blank := writeFile(t, "key", " \n")
	for _, key := range []string{"server.api_key", "server.admin_key", "cache.secret", "model.path"} {
		section, name, _ := strings.Cut(key, ".")
		variable := "KVHOST_" + strings.ToUpper(section+"_"+name)
		inFile := func(value string) string {
			return writeFile(t, "a.yaml", fmt.Sprintf("%s:\n  %s: %s\n", section, name, value))
		}
		for what, c := range map[string]struct {
			sources Sources
			want    string
		}{
			"an empty variable":   {Sources{Environ: []string{variable + "="}, Serving: true}, "is empty"},
			"an empty file":       {Sources{File: inFile("${file:" + blank + "}")}, "is empty"},
			"an empty reference":  {Sources{File: inFile("${env:KEY}"), Environ: []string{"KEY="}}, "is empty"},
			"no value":            {Sources{File: inFile("")}, "is empty"},
			"a shell's reference": {Sources{File: inFile("${MY_KEY}")}, "write ${env:MY_KEY}"},
			"a YAML tag":          {Sources{File: inFile("!sesame")}, "line 2: a value starts with !"},
			"another tool's tag":  {Sources{File: inFile("!ENV MY_KEY")}, "${env:NAME}"},
			"one without braces":  {Sources{File: inFile("$MY_KEY")}, "write ${env:MY_KEY}"},
		} {
			t.Run(key+" with "+what, func(t *testing.T) { refused(t, c.sources, c.want) })
		}
	}
	refused(t, Sources{Environ: []string{"KVHOST_CONFIG="}, Serving: true}, "KVHOST_CONFIG: is empty")
	refused(t, Sources{Flags: set("server.api_key=")}, "is empty")
	refused(t, Sources{KVTransferConfig: `{"kv_connector": "KVHostConnector", "kv_role": "kv_both", "kv_connector_extra_config": {"config": ""}}`}, "config: is empty")
	refused(t, Sources{File: writeFile(t, "a.yaml", `cache: {secret: ""}`)}, "is empty")
}

func TestAMisspeltVariableForAKeyIsRefused(t *testing.T) {
	for variable, right := range map[string]string{
		"KVHOST_API_KEY": "KVHOST_SERVER_API_KEY", "KVHOST_SERVE_APIKEY": "KVHOST_SERVER_API_KEY",
		"KVHOST_ADMIN_KEY": "KVHOST_SERVER_ADMIN_KEY", "KVHOST_SECRET": "KVHOST_CACHE_SECRET",
	} {
		t.Run(variable, func(t *testing.T) { refused(t, Sources{Environ: []string{variable + "=" + goodSecret}}, right) })
	}
	own := Sources{Environ: []string{"KVHOST_API_KEY=a", "KVHOST_MYSTORE_API_KEY=b"}, Flags: set("server.api_key=${env:KVHOST_API_KEY}")}
	equal(t, "the key", mustLoad(t, own).Server.APIKey, "a")
}

func TestSpaceAroundAKeyIsNoPartOfIt(t *testing.T) {
	c := mustLoad(t, Sources{
		Flags:   set("server.api_key=${file:" + writeFile(t, "key", "sesame \r\n") + "}"),
		Environ: []string{"KVHOST_SERVER_ADMIN_KEY=admin\n"},
	})
	equal(t, "keys", []string{c.Server.APIKey, c.Server.AdminKey}, []string{"sesame", "admin"})
	refused(t, Sources{Flags: set("server.api_key=${file:" + writeFile(t, "keys", "one\ntwo\n") + "}")}, "one line")
}

func TestAWeakSecretIsRefusedAndNoneIsPrinted(t *testing.T) {
	for _, weak := range []string{"hunter2", hidden, strings.Repeat("ab", 32), strings.Repeat("password", 8), "abcdefghijklmnopqrstuvwxyzabcdefgh"} {
		_, _, err := Load(Sources{Flags: set("cache.secret=" + weak)})
		if err == nil || !strings.Contains(err.Error(), "openssl rand") || strings.Contains(err.Error(), weak) {
			t.Errorf("%q: got %v", weak, err)
		}
	}
	c := mustLoad(t, Sources{Flags: set("cache.secret=" + goodSecret + "\n")})
	equal(t, "secret", c.Cache.Secret, goodSecret)
	var printed bytes.Buffer
	if err := c.WriteYAML(&printed, nil); err != nil || strings.Contains(printed.String(), goodSecret) {
		t.Errorf("printed %s: %v", &printed, err)
	}
	refused(t, Sources{File: writeFile(t, "a.yaml", printed.String())}, "cache.secret")
	equal(t, "keys that need a restart", c.NeedsRestart(mustLoad(t, Sources{})), []string{"cache.secret"})
}

func TestAPathMayStartAtTheHome(t *testing.T) {
	for _, path := range []string{"~/kv", "$HOME/kv", "${HOME}/kv"} {
		c := mustLoad(t, Sources{Flags: set("connector.options.path=" + path), Environ: []string{"HOME=/home/a"}})
		equal(t, path, sent(c), `{"path":"/home/a/kv"}`)
	}
	refused(t, Sources{Flags: set("connector.options.path=~/kv")}, `"HOME" is not set`)
	refused(t, Sources{Flags: set("connector.options.path=$SCRATCH/kv")}, "write ${env:SCRATCH}")
	refused(t, Sources{Flags: set("connector.options.path=~bob/kv")}, "in full")
	refused(t, Sources{Flags: set("cache.namespace=team-${TEAM}")}, "write ${env:TEAM}")
	equal(t, "a namespace", mustLoad(t, Sources{Flags: set("cache.namespace=$${TEAM}")}).Cache.Namespace, "${TEAM}")
	equal(t, "arguments", mustLoad(t, Sources{Flags: set(`connector.args=["$BIN/x"]`)}).Connector.Args, []string{"$BIN/x"})
}

func TestAliasesCountTowardsAFilesLimit(t *testing.T) {
	text := "connector: {options: {a: &a " + strings.Repeat("x", 100_000) + ", b: [" + strings.Repeat("*a, ", 200) + "]}}"
	refused(t, Sources{File: writeFile(t, "a.yaml", text)}, "limit of 1MiB")
}
