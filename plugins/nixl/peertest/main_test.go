//go:build nixl

package peertest

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/internal/testkit"
	"github.com/kvhost/kvhost/plugins/nixl"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
	"github.com/kvhost/kvhost/sdk/conformance"
)

var (
	library = os.Getenv("NIXL_TEST_LIBRARY")
	bin     = os.Getenv("NIXL_TEST_BIN")
)

const (
	secret = "a secret of these tests"
	// longTimeout is a timeout that no healthy call reaches, however busy the machine.
	longTimeout = 2 * time.Minute
	// chunkBytes is 16 tokens of Llama 3.1 70B.
	chunkBytes = 5 << 20
)

// The test binary is also the connector, so that the race detector covers it.
func TestMain(m *testing.M) {
	if library == "" || bin == "" || !testkit.NetworkIsIsolated() {
		fmt.Fprintln(os.Stderr, "Run `make test-nixl`: these tests need NIXL, built programs and a network of their own.")
		os.Exit(1)
	}
	_ = os.Setenv("GORACE", "halt_on_error=1 atexit_sleep_ms=0")
	conformance.Main(m, nixl.Plugin())
}

type options = map[string]any

func withDefaults(changes options) options {
	all := options{"library": library, "secret": secret, "listen": "127.0.0.1:0", "memory": "256MiB"}
	maps.Copy(all, changes)
	return all
}

// host stands in for kvhost: it has a window with a slot for each of its chunks, and a connector.
type host struct {
	*client.Process
	t       *testing.T
	chunks  []sdk.Chunk
	payload int
	log     *testkit.Log
}

// start opens a connector, with slots for chunks that have payload bytes of KV each.
func start(t *testing.T, chunks, payload int, spec sdk.Spec) *host {
	t.Helper()
	length, _ := client.SlotFor(payload)
	window, err := client.NewWindow(chunks * length)
	must(t, err)
	h := &host{t: t, payload: payload, log: &testkit.Log{}}
	for i := range chunks {
		h.chunks = append(h.chunks, sdk.Chunk{Key: sdk.Key{byte(i), byte(i >> 8)}, Position: sdk.Chunks(i), Value: window.Bytes()[i*length:][:length]})
	}
	spec.Path = sdk.Path(os.Args[0])
	spec.Options = withDefaults(spec.Options)
	if spec.JobTimeout == 0 {
		spec.LookupTimeout = longTimeout
		spec.JobTimeout = longTimeout
	}
	env := sdk.Env{Window: window.Bytes(), WindowPath: window.Path(), MaxValueBytes: length, Logger: hclog.New(&hclog.LoggerOptions{Output: h.log})}
	h.Process, err = client.Start(t.Context(), spec, env)
	must(t, err)
	t.Cleanup(func() {
		h.kill()
		_ = window.Close()
		if t.Failed() {
			t.Logf("the log of process %d:\n%s", h.PID(), h.log)
		}
	})
	return h
}

// startOwner starts a host that has stored all its chunks.
func startOwner(t *testing.T, chunks, payload int, changes options) *host {
	t.Helper()
	h := start(t, chunks, payload, sdk.Spec{Role: sdk.Producer, Options: changes})
	h.store(h.chunks)
	return h
}

// startReader starts a consumer that has the owners as its peers, and slots for the first one's chunks.
func startReader(t *testing.T, spec sdk.Spec, owners ...*host) *host {
	t.Helper()
	var peers []string
	for _, owner := range owners {
		peers = append(peers, owner.address())
	}
	spec.Role = sdk.Consumer
	spec.Options = withDefaults(spec.Options)
	spec.Options["peers"] = peers
	return start(t, len(owners[0].chunks), owners[0].payload, spec)
}

func (h *host) address() string { return h.Traits().PeerAddress }

// store seals bytes that differ from key to key, and stores them.
func (h *host) store(chunks []sdk.Chunk) {
	h.t.Helper()
	payload := make([]byte, h.payload)
	for _, chunk := range chunks {
		_, _ = rand.NewChaCha8(chunk.Key).Read(payload)
		client.Gather(chunk.Key, chunk.Value, payload)
	}
	outcomes, err := h.Store(h.t.Context(), chunks)
	must(h.t, err)
	expect(h.t, "outcomes of the store", summary(outcomes), "stored")
}

func (h *host) naming(peer string) []sdk.Chunk {
	chunks := slices.Clone(h.chunks)
	for i := range chunks {
		chunks[i].Peer = peer
	}
	return chunks
}

func (h *host) lookup(peer string) string {
	h.t.Helper()
	outcomes, err := h.Lookup(h.t.Context(), h.naming(peer))
	must(h.t, err)
	return summary(outcomes)
}

func (h *host) load(peer string) string {
	h.t.Helper()
	h.clearSlots()
	results, err := h.Load(h.t.Context(), h.naming(peer))
	return h.describe(client.Reply{Results: results, Err: err})
}

func (h *host) clearSlots() {
	for _, chunk := range h.chunks {
		clear(chunk.Value)
	}
}

// describe gives the kind of source of each chunk that came whole, and what became of the others.
func (h *host) describe(reply client.Reply) string {
	if reply.Err != nil {
		return reply.Err.Error()
	}
	words := make([]string, len(reply.Results))
	for i, result := range reply.Results {
		switch {
		case result.Outcome != sdk.Loaded:
			words[i] = result.Outcome.String()
		case !sdk.Verify(h.chunks[i].Key, h.chunks[i].Value):
			words[i] = "WRONG"
		default:
			words[i], _, _ = strings.Cut(result.Source, "/")
		}
	}
	return summary(words)
}

// summary lists words, and gives one for each run of the same.
func summary[T comparable](words []T) string {
	return strings.Trim(fmt.Sprint(slices.Compact(words)), "[]")
}

// stat adds up a figure over its sources.
func (h *host) stat(name string) (sum int64) {
	h.t.Helper()
	stats, err := h.Stats(h.t.Context())
	must(h.t, err)
	if !slices.ContainsFunc(stats, func(stat sdk.Stat) bool { return stat.Name == name }) {
		h.t.Fatalf("no %s in %v", name, stats)
	}
	for _, stat := range stats {
		if stat.Name == name {
			sum += stat.Value
		}
	}
	return sum
}

func (h *host) kill() {
	h.Kill(context.Canceled)
	<-h.Done()
}

func (h *host) freeze() { testkit.Freeze(h.t, h.PID()) }

func (h *host) thaw() { testkit.Signal(h.t, h.PID(), syscall.SIGCONT) }

func (h *host) awaitLog(text string) {
	h.t.Helper()
	eventually(h.t, "the log says "+text, func() bool { return h.log.Has(text) })
}

// shell runs a script in the tests' own network, and returns its output.
func shell(t *testing.T, script string) string {
	t.Helper()
	output, err := exec.Command("sh", "-c", script).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return string(output)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

var eventually = testkit.Eventually
