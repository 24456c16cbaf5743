package e2e

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"testing"

	"github.com/kvhost/kvhost/internal/testkit"
)

func TestServeHonoursSaltsAndLimits(t *testing.T) {
	t.Parallel()
	s := startServe(t)
	want := s.hits(0, `, "kv_transfer_params": {"max_offload_tokens": 600}`)
	s.awaitStored(2)
	s.hits(0, `, "cache_salt": "other", "kv_transfer_params": {"max_offload_tokens": 0}`)
	for _, load := range []int{0, 256, 9999} {
		s.expect(http.StatusOK, resetLocal, "{}")
		fields := fmt.Sprintf(`, "kv_transfer_params": {"max_load_tokens": %d, "max_offload_tokens": 0}`, load)
		if got := s.hits(min(load, 512), fields); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	if got := s.metric("kvhost_connector_loaded_bytes_total", `tier="memory"`); got != 768*8 {
		t.Errorf("%v bytes were loaded from memory", got)
	}
}

func TestServeStoresWhatItOwesBeforeItExits(t *testing.T) {
	t.Parallel()
	// The window takes one chunk at a time, so two are unsent when the signal comes.
	args := []string{
		"--set=model.groups=[{kind: full, bytes_per_token: 16}]", "--set=connector.window=16KiB", "--connector=faulty",
		"--set=connector.options={delay: 300ms, connector: {options: {disk: {path: " + t.TempDir() + ", size: 8MiB}}}}",
	}
	first := startServe(t, args...)
	want := first.hits(0, "")
	first.stop()
	if got := startServe(t, args...).hits(768, ""); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAnExternalResetOutlastsAStoreInFlight(t *testing.T) {
	t.Parallel()
	s := startServe(t, "--connector=faulty", "--set=connector.options.delay=500ms")
	s.hits(0, "")
	// A reset drops a store that has not been sent.
	s.until("the store has left its blocks", func() bool { return s.metric("kvhost_held_blocks") == 0 })
	s.expect(http.StatusOK, resetExternal, "{}")
	s.awaitStored(3)
	s.hits(0, "")
	s.awaitStored(6)
	s.expect(http.StatusOK, resetLocal, "{}")
	s.hits(768, "")
}

func TestAResetNamesTheTierThatFailed(t *testing.T) {
	t.Parallel()
	s := startServe(t, "--connector=multi", "--set=connector.job_timeout=1s",
		"--set=connector.options.connectors=[{name: offloading, id: frozen, stop_timeout: 100ms}]")
	testkit.Freeze(t, descendants(s.pluginPID())[0])
	if text := s.expect(http.StatusServiceUnavailable, resetExternal, "{}"); !bytes.Contains(text, []byte(`\"frozen\"`)) {
		t.Errorf("got %s", text)
	}
}

func TestAFrozenConnectorLeavesTheServerHealthy(t *testing.T) {
	t.Parallel()
	s := startServe(t, "--set=connector.lookup_timeout=3s", "--set=connector.job_timeout=1s", "--set=server.stall_timeout=2s")
	testkit.Freeze(t, s.pluginPID())
	ended := make(chan int, 1)
	go func() {
		status, _, _ := s.call(t.Context(), "/v1/completions", threeChunks(""))
		ended <- status
	}()
	s.until("the request ends", func() bool { return s.expect(http.StatusOK, "/health", "") != nil && len(ended) > 0 })
	if status := <-ended; status != http.StatusOK {
		t.Errorf("got status %d", status)
	}
	s.until("the connector is back", func() bool { return s.metric("kvhost_connector_restarts_total") > 0 })
}

func TestADisconnectAbortsALookupOrALoad(t *testing.T) {
	t.Parallel()
	disk := "{disk: {path: " + t.TempDir() + ", size: 8MiB}}"
	first := startServe(t, "--set=connector.options="+disk)
	first.hits(0, "")
	first.stop()
	for _, delay := range []string{"lookup_delay", "delay"} {
		s := startServe(t, "--connector=faulty", "--set=connector.job_timeout=2m", "--set=connector.stop_timeout=100ms",
			"--set=connector.options={"+delay+": 1h, connector: {options: "+disk+"}}")
		ctx, leave := context.WithCancel(t.Context())
		go func() { _, _, _ = s.call(ctx, "/v1/completions", threeChunks("")) }()
		s.until("the request waits", func() bool { return s.metric("vllm:num_requests_waiting_by_reason", "deferred") == 1 })
		leave()
		s.until("it is aborted", func() bool {
			return s.metric("kvhost_requests_aborted_total") == 1 && s.metric("kvhost_held_blocks") == 0
		})
	}
}

func TestTheFailPolicyEndsOnlyItsRequest(t *testing.T) {
	t.Parallel()
	s := startServe(t, "--connector=faulty", "--set=connector.options.corrupt_load=1", "--set=scheduler.kv_load_failure_policy=fail")
	s.hits(0, "")
	s.awaitStored(3)
	s.expect(http.StatusOK, resetLocal, "{}")
	if text := s.expect(http.StatusInternalServerError, "/v1/completions", threeChunks(`, "stream": true`)); !bytes.Contains(text, []byte("kv_load_failed")) {
		t.Errorf("got %s", text)
	}
	s.hits(0, `, "cache_salt": "other"`)
	if got := s.metric("kvhost_connector_rejected_chunks_total"); got != 1 {
		t.Errorf("%v chunks were rejected", got)
	}
}
