package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kvhost/kvhost/internal/testkit"
)

// served is a running `kvhost serve`.
type served struct {
	t        *testing.T
	cmd      *exec.Cmd
	url, log string
	client   *http.Client
}

func startServe(t *testing.T, args ...string) *served {
	t.Helper()
	return startProgram(t, "kvhost", nil, args...)
}

// startProgram serves with any build of kvhost, and adds env to its environment.
func startProgram(t *testing.T, program string, env []string, args ...string) *served {
	t.Helper()
	s := &served{t: t, log: filepath.Join(t.TempDir(), "log")}
	s.client = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 256}, Timeout: 2 * time.Minute}
	log, err := os.Create(s.log)
	s.must(err)
	defer log.Close()
	s.cmd = exec.CommandContext(t.Context(), program, append([]string{"serve", "--listen=127.0.0.1:0"}, args...)...)
	s.cmd.Env, s.cmd.Stderr = append(ownDirectories(t), patient, noRaceSleep), log
	s.cmd.Env = append(s.cmd.Env, env...)
	// Each test ends with the signal that users send, and wants a clean exit.
	s.cmd.Cancel, s.cmd.WaitDelay = func() error { return s.cmd.Process.Signal(syscall.SIGTERM) }, time.Minute
	s.must(s.cmd.Start())
	t.Cleanup(s.wait)
	s.until("it listens", func() bool {
		s.url = regexp.MustCompile(`http://\S+`).FindString(s.logged())
		return s.url != ""
	})
	return s
}

func (s *served) stop() {
	s.must(s.cmd.Cancel())
	s.wait()
}

func (s *served) wait() {
	s.client.CloseIdleConnections()
	if _ = s.cmd.Wait(); !s.cmd.ProcessState.Success() {
		s.t.Errorf("%v\n%s", s.cmd.ProcessState, s.logged())
	}
}

func (s *served) logged() string {
	text, _ := os.ReadFile(s.log)
	return string(text)
}

func (s *served) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatalf("%v\n%s", err, s.logged())
	}
}

func (s *served) until(what string, condition func() bool) {
	s.t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.t.Fatalf("waited in vain until %s\n%s", what, s.logged())
		}
	}
}

// call makes a POST if there is a body.
func (s *served) call(ctx context.Context, path, body string) (status int, text []byte, err error) {
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	request, _ := http.NewRequestWithContext(ctx, method, s.url+path, strings.NewReader(body))
	response, err := s.client.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	text, err = io.ReadAll(response.Body)
	return response.StatusCode, text, err
}

func (s *served) expect(status int, path, body string) []byte {
	s.t.Helper()
	got, text, err := s.call(s.t.Context(), path, body)
	if s.must(err); got != status {
		s.t.Fatalf("%s: got %d %s, want %d", path, got, text, status)
	}
	return text
}

// metric sums the series of a name that have all the labels.
func (s *served) metric(name string, labels ...string) (sum float64) {
	s.t.Helper()
	series := regexp.MustCompile(`(?m)^` + name + `(?:\{.*` + strings.Join(labels, ".*") + `.*\})? (\S+)$`)
	for _, match := range series.FindAllSubmatch(s.expect(http.StatusOK, "/metrics", ""), -1) {
		value, err := strconv.ParseFloat(string(match[1]), 64)
		s.must(err)
		sum += value
	}
	return sum
}

// pluginPID is 0 while the connector is down.
func (s *served) pluginPID() int {
	var status struct{ Connector struct{ PID int } }
	s.must(json.Unmarshal(s.expect(http.StatusOK, "/status", ""), &status))
	return status.Connector.PID
}

type completion struct {
	Choices []struct{ Text string }
	Usage   struct {
		Details struct {
			Cached int `json:"cached_tokens"`
		} `json:"prompt_tokens_details"`
	}
}

// threeChunks asks for a prompt of three chunks and a bit.
func threeChunks(fields string) string {
	return fmt.Sprintf(`{"prompt": %q, "ignore_eos": true%s}`, strings.Repeat("x", 3*256+5), fields)
}

func (s *served) hits(cached int, fields string) (text string) {
	s.t.Helper()
	var c completion
	s.must(json.Unmarshal(s.expect(http.StatusOK, "/v1/completions", threeChunks(fields)), &c))
	if c.Usage.Details.Cached != cached {
		s.t.Fatalf("with %q, %d tokens were cached, want %d", fields, c.Usage.Details.Cached, cached)
	}
	return c.Choices[0].Text
}

func (s *served) awaitStored(chunks float64) {
	s.t.Helper()
	s.until("the chunks are stored", func() bool { return s.metric("vllm:kv_offload_store_bytes_total") == chunks*256*8 })
}

const (
	resetLocal    = "/reset_prefix_cache"
	resetExternal = "/reset_prefix_cache?reset_external=true"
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
