//go:build mooncake

package clustertest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kvhost/kvhost/internal/testkit"
	"github.com/kvhost/kvhost/sdk/supervise"
)

const (
	tokensPerID   = 512
	bytesPerToken = 8
)

// prompt is a list of a trace's hash ids. One more token follows them, because a
// prompt's last token is always computed.
type prompt []int64

var idsTaken atomic.Int64

// newPrompts returns prompts that share nothing with any other.
func newPrompts(n, ids int) []prompt {
	prompts := make([]prompt, n)
	for i := range prompts {
		for range ids {
			prompts[i] = append(prompts[i], idsTaken.Add(1))
		}
	}
	return prompts
}

func tokens(prompts ...prompt) int { return len(slices.Concat(prompts...)) * tokensPerID }

type report struct {
	Failed        int            `json:"failed"`
	Hits          int            `json:"external_hit_tokens"`
	StoredBytes   int            `json:"stored_bytes"`
	BytesBySource map[string]int `json:"loaded_bytes_by_source"`
	LoadFailures  int            `json:"load_failures"`
	Restarts      int            `json:"plugin_restarts"`
	Digest        string         `json:"output_digest"`
}

type spec = map[string]any

// connectorSpec has deadlines that a busy machine does not miss.
func connectorSpec(name, role string, options map[string]any) spec {
	return spec{"name": name, "role": role, "options": options, "lookup_timeout": "30s", "job_timeout": "60s"}
}

func (c *cluster) spec(role string) spec { return connectorSpec("mooncake", role, c.options()) }

// host is a `kvhost replay` that gets its trace a line at a time.
type host struct {
	t           *testing.T
	child       *supervise.Child
	trace       *os.File
	sent        []prompt
	stdout, log testkit.Log
}

func startHost(t *testing.T, connector spec) *host {
	config, err := json.Marshal(map[string]any{
		"connector": connector,
		// Otherwise the host would compute some of what the store has.
		"scheduler": map[string]any{"load_policy": "always"},
		"model":     map[string]any{"groups": []any{map[string]any{"kind": "full", "bytes_per_token": bytesPerToken}}},
	})
	must(t, err)
	path := filepath.Join(t.TempDir(), "kvhost.json")
	must(t, os.WriteFile(path, config, 0o600))

	h := &host{t: t}
	cmd := exec.Command(kvhost, "replay", "-", "--config", path, "--concurrency", "1", "--json", "--destructive")
	stdin, trace, err := os.Pipe()
	must(t, err)
	defer stdin.Close()
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, &h.stdout, &h.log
	h.trace, h.child = trace, spawn(t, cmd, &h.log)
	return h
}

func (h *host) send(prompts ...prompt) {
	for _, p := range prompts {
		must(h.t, json.NewEncoder(h.trace).Encode(map[string]any{
			"timestamp": 0, "input_length": tokens(p) + 1, "output_length": 4, "hash_ids": slices.Concat(p, prompt{0}),
		}))
	}
	h.sent = append(h.sent, prompts...)
}

// finish ends the trace. A wrong or leaked block shows in the exit status.
func (h *host) finish() (r report) {
	h.t.Helper()
	h.trace.Close()
	defer time.AfterFunc(timeout, h.child.Kill).Stop()
	must(h.t, h.child.Wait())
	must(h.t, json.Unmarshal([]byte(h.stdout.String()), &r))
	if r.Failed > 0 || r.Digest == "" {
		h.t.Fatalf("the report is %s", &h.stdout)
	}
	return r
}

func replay(t *testing.T, connector spec, prompts ...prompt) report {
	t.Helper()
	h := startHost(t, connector)
	h.send(prompts...)
	return h.finish()
}

func expectRightOutput(t *testing.T, r report, prompts ...prompt) {
	t.Helper()
	if want := replay(t, spec{"name": "none"}, prompts...).Digest; r.Digest != want {
		t.Errorf("output_digest is %s, but %s without a connector", r.Digest, want)
	}
}

// sendUntilStored sends up to limit new prompts, and waits until one reaches the cluster.
func (h *host) sendUntilStored(c *cluster, limit int) {
	h.t.Helper()
	before, _ := c.get("get_all_keys")
	eventually(h.t, "the host to store", func() bool {
		if limit--; limit >= 0 {
			h.send(newPrompts(1, 1)...)
		}
		keys, answered := c.get("get_all_keys")
		return answered && slices.ContainsFunc(keys, func(key string) bool {
			return !strings.Contains(key, "/probe/") && !slices.Contains(before, key)
		})
	})
}

// sendUntilLoaded sends stored prompts until the host reads from the cluster. Its circuit
// breaker for lookups may stay open for some seconds after its stores work again.
func (h *host) sendUntilLoaded(c *cluster, stored []prompt) {
	h.t.Helper()
	before := c.reads()
	eventually(h.t, "the host to load", func() bool {
		if len(stored) > 0 {
			h.send(stored[0])
			stored = stored[1:]
		}
		return c.reads() != before
	})
}

// sidecarPID searches this host's descendants, and no other processes.
func (h *host) sidecarPID() int {
	for pids := []string{strconv.Itoa(h.child.PID())}; len(pids) > 0; pids = pids[1:] {
		if command, _ := os.ReadFile("/proc/" + pids[0] + "/cmdline"); bytes.Contains(command, []byte("kvhost-mooncake-sidecar")) {
			pid, _ := strconv.Atoi(pids[0])
			return pid
		}
		statuses, _ := filepath.Glob("/proc/[0-9]*/status")
		for _, path := range statuses {
			if status, _ := os.ReadFile(path); bytes.Contains(status, fmt.Appendf(nil, "\nPPid:\t%s\n", pids[0])) {
				pids = append(pids, filepath.Base(filepath.Dir(path)))
			}
		}
	}
	h.t.Fatal("the host has no sidecar")
	return 0
}
