package offloading

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/internal/testkit"
	"github.com/kvhost/kvhost/plugins/offloading/internal/vfs"
	"github.com/kvhost/kvhost/sdk"
)

const valueBytes = 4096

type settings = map[string]any

func testEnv() sdk.Env {
	return sdk.Env{Namespace: "test", MaxValueBytes: valueBytes, LookupTimeout: time.Hour, JobTimeout: time.Hour, Logger: hclog.NewNullLogger()}
}

// host calls a connector as kvhost does in replay: one call at a time, flushed.
type host struct {
	sdk.Connector
	t      testing.TB
	chains uint64
	closed bool
}

func tryOpen(files vfs.FS, env sdk.Env, given settings) (sdk.Connector, error) {
	o := defaults
	if err := sdk.DecodeOptions(given, &o, ""); err != nil {
		return nil, err
	}
	return openOn(files, env, o)
}

func start(t testing.TB, given settings) *host { return startIn(t, testEnv(), given) }

func startIn(t testing.TB, env sdk.Env, given settings) *host { return startOn(t, nil, env, given) }

func startOn(t testing.TB, files vfs.FS, env sdk.Env, given settings) *host {
	t.Helper()
	connector, err := tryOpen(files, env, given)
	must(t, err)
	h := &host{Connector: connector, t: t}
	t.Cleanup(h.close)
	return h
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (h *host) close() {
	if !h.closed {
		h.closed = true
		must(h.t, h.Connector.(io.Closer).Close())
	}
}

// prompt returns n chunks with values, the same for the same name.
func prompt(name string, n int) []sdk.Chunk {
	chunks := make([]sdk.Chunk, n)
	for i := range chunks {
		key := sha256.Sum256(fmt.Append(nil, name, "/", i))
		chunks[i] = sdk.Chunk{Key: key, Value: valueOf(key, valueBytes), Position: sdk.Chunks(i)}
	}
	return chunks
}

func valueOf(key sdk.Key, length int) []byte {
	value := make([]byte, length)
	_, _ = rand.NewChaCha8(key).Read(value)
	return value
}

// hint announces a request, and returns its chunks as its stores carry them.
func (h *host) hint(chunks []sdk.Chunk) []sdk.Chunk {
	h.chains++
	chained := make([]sdk.Chunk, len(chunks))
	for i, chunk := range chunks {
		chunk.Chain = h.chains
		chained[i] = chunk
	}
	h.Connector.(sdk.Hinter).Hint(sdk.Chain{ID: h.chains, Chunks: chained})
	return chained
}

// draw spells outcomes: '#' for hit or stored, '.' for miss or declined.
func draw(outcomes []sdk.Outcome) string {
	marks := map[sdk.Outcome]byte{sdk.Hit: '#', sdk.Stored: '#', sdk.Miss: '.', sdk.Declined: '.', sdk.Pending: '?', sdk.Failed: '!'}
	drawn := make([]byte, len(outcomes))
	for i, outcome := range outcomes {
		drawn[i] = marks[outcome]
	}
	return string(drawn)
}

func (h *host) lookup(chunks []sdk.Chunk) string {
	h.t.Helper()
	outcomes, err := h.Lookup(h.t.Context(), chunks)
	must(h.t, err)
	return draw(outcomes)
}

func (h *host) store(chunks []sdk.Chunk) string {
	h.t.Helper()
	outcomes, err := h.Store(h.t.Context(), chunks)
	must(h.t, err)
	h.flush()
	return draw(outcomes)
}

func (h *host) flush() {
	h.t.Helper()
	if flusher, ok := h.Connector.(sdk.Flusher); ok {
		must(h.t, flusher.Flush(h.t.Context()))
	}
}

// serve plays a whole request, and returns where each chunk was found.
func (h *host) serve(chunks []sdk.Chunk) string {
	h.t.Helper()
	chunks = h.hint(chunks)
	found := h.lookup(chunks)
	hits := len(found) - len(strings.TrimLeft(found, "#"))
	sources := h.load(chunks[:hits])
	var missed []sdk.Chunk
	for i, chunk := range chunks {
		if found[i] != '#' {
			missed = append(missed, chunk)
		}
	}
	for step := range slices.Chunk(missed, 4) {
		h.store(step)
	}
	h.flush()
	return sources + found[hits:]
}

// load checks the bytes, and spells the sources by their initials.
func (h *host) load(chunks []sdk.Chunk) string {
	h.t.Helper()
	slots := make([]sdk.Chunk, len(chunks))
	for i, chunk := range chunks {
		slots[i] = sdk.Chunk{Key: chunk.Key, Position: chunk.Position, Tenant: chunk.Tenant, Value: make([]byte, len(chunk.Value))}
	}
	results, err := h.Load(h.t.Context(), slots)
	must(h.t, err)
	drawn := bytes.Repeat([]byte{'!'}, len(results))
	for i, result := range results {
		switch result.Outcome {
		case sdk.Missing:
			drawn[i] = '.'
		case sdk.Loaded:
			drawn[i] = result.Source[0]
			if !bytes.Equal(slots[i].Value, chunks[i].Value) {
				h.t.Errorf("chunk %d came from %s with wrong bytes", i, result.Source)
			}
		}
	}
	return string(drawn)
}

func (h *host) stat(source, name string) int64 {
	h.t.Helper()
	stats, err := h.Connector.(sdk.StatsReporter).Stats(h.t.Context())
	must(h.t, err)
	for _, stat := range stats {
		if stat.Source == source && stat.Name == name {
			return stat.Value
		}
	}
	h.t.Fatalf("no %s %s in %v", source, name, stats)
	return 0
}

func want[T comparable](t testing.TB, what string, got, wanted T) {
	t.Helper()
	if got != wanted {
		t.Errorf("%s: got %v, want %v", what, got, wanted)
	}
}

var eventually = testkit.Eventually
