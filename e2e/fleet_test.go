//go:build fleet

package e2e

import (
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

// object is a JSON object: a request, or a part of a configuration.
type object = map[string]any

// A router's command starts with the variable that names its program.
var (
	vllmRouter   = []string{"FLEET_ROUTER"}
	sglangRouter = []string{"FLEET_SGLANG_ROUTER", "launch"}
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
	path := filepath.Join(t.TempDir(), "kvhost.json")
	writeFile(t, path, encoded(t, config))
	return startProgram(t, kvhost(t), []string{"PATH=" + os.Getenv("PATH")}, append([]string{"--config", path, "--served-model-name", model}, flags...)...)
}

// killHost returns when the host is gone. Its connector goes with it.
func killHost(host *server) {
	connector := host.pluginPID()
	host.must(host.cmd.Process.Kill())
	_ = host.cmd.Wait()
	host.until("its connector is gone", func() bool {
		alive, _ := processState(connector)
		return !alive
	})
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
	return startOutsider(t, port, installed(t, command[0]), slices.Concat(command[1:], args)...).awaitOK("/readiness")
}

// answer is a completion. One wrong byte of KV would change its text.
type answer struct {
	text         string
	cachedTokens int
}

func (s *server) complete(prompt string) answer {
	s.t.Helper()
	return s.completeWith(prompt, nil)
}

// completeWith adds fields to the request.
func (s *server) completeWith(prompt string, fields object) answer {
	s.t.Helper()
	request := object{"model": model, "prompt": prompt, "max_tokens": 16, "temperature": 0}
	maps.Copy(request, fields)
	var c completion
	s.decode("/v1/completions", encoded(s.t, request), &c)
	return answer{c.Choices[0].Text, c.Usage.Details.Cached}
}

// newPrompt shares no block with any other. The synthetic engine takes a byte as a token.
func newPrompt(tokens int) string {
	letters := make([]byte, tokens)
	for i := range letters {
		letters[i] = 'a' + byte(rand.IntN(26))
	}
	return string(letters)
}
