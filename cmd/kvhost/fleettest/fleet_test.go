//go:build fleet

package fleettest

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// What a host has unless its settings say otherwise.
const (
	model       = "demo"
	blockTokens = 16
	chunkTokens = 256
)

// startHost runs `kvhost serve` with the synthetic engine. Settings holds the sections of
// its configuration other than the connector, and may be nil.
func startHost(t *testing.T, connector, settings object, flags ...string) *server {
	t.Helper()
	config := object{"connector": connector}
	maps.Copy(config, settings)
	text, err := json.Marshal(config)
	must(t, err)
	path := filepath.Join(t.TempDir(), "kvhost.json")
	must(t, os.WriteFile(path, text, 0o600))

	address := "127.0.0.1:" + nextPort()
	args := append([]string{"serve", "--config", path, "--listen", address, "--served-model-name", model}, flags...)
	host := &server{start(t, kvhost, args...), "http://" + address}
	host.awaitOK("/health")
	return host
}

// startColdHost has no connector, so it gives the output that every other host must give.
func startColdHost(t *testing.T, settings object) *server {
	t.Helper()
	return startHost(t, object{"name": "none"}, settings)
}

// connector has deadlines that a busy machine does not miss.
func connector(name string, options object) object {
	return object{"name": name, "options": options, "lookup_timeout": "30s", "job_timeout": "60s"}
}

// sharedDirectory is a connector for all the hosts of a test.
func sharedDirectory(t *testing.T) object {
	return connector("offloading", object{"disk": object{"path": t.TempDir()}})
}

// startMooncake runs a master and a segment holder, and returns a connector for them.
func startMooncake(t *testing.T) (*process, object) {
	t.Helper()
	script, err := filepath.Abs("../../../plugins/mooncake/local-store.sh")
	must(t, err)
	port := nextPort()
	store := start(t, script, mooncakeVenv, port, "2GB")
	store.await("Mooncake to be up", func() bool { return strings.Contains(store.output(), "Mooncake is up") })
	return store, connector("mooncake", object{
		"master_server_address": "127.0.0.1:" + port,
		"python":                filepath.Join(mooncakeVenv, "bin/python"),
	})
}

// startRouter sends requests to the hosts in turn. Both routers take the same flags.
func startRouter(t *testing.T, command []string, hosts ...*server) *server {
	t.Helper()
	args := []string{"--worker-urls"}
	for _, host := range hosts {
		args = append(args, host.url)
	}
	return runRouter(t, command, args...)
}

// startSplitRouter has one host compute each prompt, and the other generate.
func startSplitRouter(t *testing.T, prefiller, decoder *server) *server {
	t.Helper()
	return runRouter(t, vllmRouter, "--vllm-pd-disaggregation", "--prefill", prefiller.url, "--decode", decoder.url)
}

// runRouter turns retries off, since they would hide a failed request.
func runRouter(t *testing.T, command []string, args ...string) *server {
	t.Helper()
	port := nextPort()
	args = append(args, "--policy", "round_robin", "--disable-retries", "--worker-startup-check-interval", "1",
		"--host", "127.0.0.1", "--port", port, "--prometheus-host", "127.0.0.1", "--prometheus-port", nextPort())
	router := &server{start(t, command[0], slices.Concat(command[1:], args)...), "http://127.0.0.1:" + port}
	router.awaitOK("/readiness")
	return router
}
