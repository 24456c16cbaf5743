package multi

import (
	"bytes"
	"cmp"
	"context"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kvhost/kvhost/internal/testkit"
	"github.com/kvhost/kvhost/plugins/faulty"
	"github.com/kvhost/kvhost/plugins/offloading"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

type object = map[string]any

// longTimeout is a timeout that no healthy call reaches, however busy the machine.
const longTimeout = time.Minute

// patientTimeout is the usual job timeout. Multi passes over a child that lags by a hundredth
// of its own, which is less in a nested one, and no stall of the machine should look like that.
const patientTimeout = 30 * longTimeout

var plugins = []sdk.Plugin{
	Plugin(), faulty.Plugin(), offloading.Plugin(), shelfPlugin, echoPlugin,
	sdk.NewPlugin("bare", "", struct{}{}, func(context.Context, sdk.Env, struct{}) (sdk.Connector, error) {
		return struct{ sdk.Connector }{}, nil
	}),
}

func TestMain(m *testing.M) {
	for _, plugin := range plugins {
		if slices.Equal(os.Args[1:], []string{"plugin", plugin.Name()}) {
			sdk.Serve(plugin)
			return
		}
	}
	// A data race in a plugin's process must end it, or no test would notice.
	_ = os.Setenv("GORACE", "halt_on_error=1 atexit_sleep_ms=0")
	os.Exit(m.Run())
}

func discovery() sdk.Discovery {
	found := sdk.Discovery{Builtin: map[string][]string{}}
	for _, plugin := range plugins {
		found.Builtin[plugin.Name()] = []string{os.Args[0], "plugin", plugin.Name()}
	}
	return found
}

// host stands in for the host: it has a window of sealed chunks, and one connector.
type host struct {
	*client.Process
	t      testing.TB
	env    sdk.Env
	chunks []sdk.Chunk
}

func newHost(t testing.TB, chunks int) *host {
	const payload = 1000
	length, _ := client.SlotFor(payload)
	window, err := client.NewWindow(chunks * length)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = window.Close() })
	h := &host{t: t, env: sdk.Env{Window: window.Bytes(), WindowPath: window.Path(), MaxValueBytes: length, Discovery: discovery()}}
	for i := range chunks {
		chunk := sdk.Chunk{Key: sdk.Key{byte(i), 1}, Position: sdk.Chunks(i), Value: window.Bytes()[i*length:][:length]}
		client.Gather(chunk.Key, chunk.Value, bytes.Repeat([]byte{byte(i)}, payload))
		h.chunks = append(h.chunks, chunk)
	}
	return h
}

// nest returns a multi with the id "inner".
func nest(children ...object) object {
	return object{"name": "multi", "id": "inner", "options": object{"connectors": children}}
}

func multiSpec(children ...object) sdk.Spec {
	return sdk.Spec{Name: "multi", Options: object{"connectors": children}}
}

func (h *host) start(children ...object) { h.startSpec(multiSpec(children...)) }

func (h *host) startSpec(spec sdk.Spec) {
	h.t.Helper()
	spec.LookupTimeout, spec.JobTimeout = cmp.Or(spec.LookupTimeout, longTimeout), cmp.Or(spec.JobTimeout, patientTimeout)
	p, err := client.Start(h.t.Context(), spec, h.env)
	h.must(err)
	h.Process = p
	h.t.Cleanup(func() {
		p.Kill(context.Canceled)
		<-p.Done()
	})
}

func (h *host) must(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

func (h *host) describe(outcomes []sdk.Outcome, err error) string {
	h.t.Helper()
	h.must(err)
	words := make([]string, len(outcomes))
	for i, outcome := range outcomes {
		words[i] = outcome.String()
	}
	return strings.Join(words, " ")
}

func (h *host) lookup() string { return h.describe(h.Lookup(h.t.Context(), h.chunks)) }
func (h *host) store() string  { return h.describe(h.Store(h.t.Context(), h.chunks)) }

// load returns the source of each chunk that came back whole, and what became of the others.
func (h *host) load() string {
	clear(h.env.Window)
	results, err := h.Load(h.t.Context(), h.chunks)
	if err != nil {
		return err.Error()
	}
	words := make([]string, len(results))
	for i, result := range results {
		switch {
		case result.Outcome != sdk.Loaded:
			words[i] = result.Outcome.String()
		case !sdk.Verify(h.chunks[i].Key, h.chunks[i].Value):
			words[i] = "WRONG"
		default:
			words[i] = result.Source
		}
	}
	return strings.Join(words, " ")
}

func (h *host) stat(source, name string) int64 {
	h.t.Helper()
	stats, err := h.Stats(h.t.Context())
	h.must(err)
	i := indexOf(stats, sdk.Stat{Source: source, Name: name})
	if i < 0 {
		h.t.Fatalf("no %s of %s in %v", name, source, stats)
	}
	return stats[i].Value
}

func expect[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

var eventually = testkit.Eventually

// inBackground starts f, and returns a channel for its result.
func inBackground[T any](f func() T) <-chan T {
	result := make(chan T, 1)
	go func() { result <- f() }()
	return result
}
