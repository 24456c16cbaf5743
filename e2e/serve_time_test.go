package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
)

// These tests take the paths of the promise about time through a real server and real
// connectors. They assert no duration: the scheduler's tests do, on a virtual clock.

type serverStatus struct {
	PrefillRate float64 `json:"prefill_tokens_per_second"`
	Connector   struct {
		Timeouts        int
		StoredBytes     int `json:"stored_bytes"`
		DroppedChunks   int `json:"dropped_chunks"`
		RejectedChunks  int `json:"rejected_chunks"`
		OvertakenTokens int `json:"overtaken_tokens"`
		Sources         []struct {
			Source  string
			Latency float64 `json:"latency_seconds"`
			PaysOff bool    `json:"pays_off"`
		}
	}
}

func (s *server) status() (status serverStatus) {
	s.t.Helper()
	s.must(json.Unmarshal(s.expect(http.StatusOK, "/status", ""), &status))
	return status
}

func repeated(letter rune, tokens int) string {
	return fmt.Sprintf(`{"prompt": %q, "max_tokens": 4, "ignore_eos": true}`, strings.Repeat(string(letter), tokens))
}

func (s *server) completeRepeated(letter rune, tokens int) (c completion) {
	s.t.Helper()
	s.must(json.Unmarshal(s.expect(http.StatusOK, "/v1/completions", repeated(letter, tokens)), &c))
	return c
}

func TestAStoreThatNeverAnswersIsOvertakenAndReported(t *testing.T) {
	t.Parallel()
	disk := "{disk: {path: " + t.TempDir() + ", size: 8MiB}}"
	first := startServe(t, "--set=connector.options="+disk)
	want := first.completeRepeated('a', 4097).Choices[0].Text
	first.stop()

	// Only the race can end these requests: the load would take an hour.
	s := startServe(t, "--connector=faulty", "--set=synthetic.paced=true", "--set=replay.token_micros=100", "--set=connector.job_timeout=2h",
		"--set=connector.options={delay: 1h, connector: {options: "+disk+"}}")
	s.until("the log says so", func() bool {
		s.expect(http.StatusOK, resetLocal, "{}")
		if got := s.completeRepeated('a', 4097).Choices[0].Text; got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
		return strings.Contains(s.logged(), "stopped paying off")
	})
	status := s.status()
	if c := status.Connector; c.OvertakenTokens < 4096 || len(c.Sources) != 1 || c.Sources[0].PaysOff || c.Sources[0].Latency == 0 || status.PrefillRate == 0 {
		t.Errorf("got %+v", status)
	}
	if s.metric("kvhost_connector_overtaken_tokens_total") < 4096 || s.metric("kvhost_connector_latency_seconds", `tier="disk"`) == 0 {
		t.Errorf("the metrics lack the estimates:\n%s", s.expect(http.StatusOK, "/metrics", ""))
	}
}

func TestManySlowLoadsHoldUpNobodyElse(t *testing.T) {
	t.Parallel()
	const prompts = 100 // more than max_num_seqs
	disk := "{disk: {path: " + t.TempDir() + ", size: 64MiB}}"
	first := startServe(t, "--set=connector.options="+disk)
	for i := range rune(prompts) {
		first.completeRepeated('α'+i, 200)
	}
	first.stop()

	s := startServe(t, "--connector=faulty", "--set=connector.job_timeout=2h", "--set=server.drain_timeout=0s",
		"--set=connector.options={delay: 1h, connector: {options: "+disk+"}}")
	var clients sync.WaitGroup
	for i := range rune(prompts) {
		clients.Go(func() { _, _, _ = s.call(t.Context(), "/v1/completions", repeated('α'+i, 200)) })
	}
	s.until("all wait", func() bool { return s.metric("vllm:num_requests_waiting") == prompts })
	s.completeRepeated('h', 2)
	s.stop()
	clients.Wait()
}

func TestARepeatedPromptIsStoredOnce(t *testing.T) {
	t.Parallel()
	s := startServe(t)
	for range 3 {
		s.completeRepeated('a', 257)
		s.until("nothing is held", func() bool { return s.metric("kvhost_held_blocks") == 0 && s.status().Connector.StoredBytes > 0 })
	}
	s.expect(http.StatusOK, resetExternal, "{}") // It waits for every job.
	if got := s.status().Connector.StoredBytes; got != 2048 {
		t.Errorf("%d bytes were stored", got)
	}
}

func TestAPromptThatFillsThePoolIsStoredWhole(t *testing.T) {
	t.Parallel()
	// The window holds two of the twenty chunks.
	s := startServe(t, "--set=model.groups=[{kind: full, bytes_per_token: 4KiB}]", "--set=cache.blocks=384", "--set=connector.window=5MiB")
	s.completeRepeated('a', 5121)
	s.until("all is stored or dropped", func() bool {
		c := s.status().Connector
		return c.StoredBytes/(256*4096)+c.DroppedChunks == 20
	})
	if dropped := s.status().Connector.DroppedChunks; dropped > 0 {
		t.Errorf("%d chunks were dropped", dropped)
	}
}

func TestStatusCountsWhatAChildOfMultiCorrupts(t *testing.T) {
	t.Parallel()
	s := startServe(t, "--connector=multi",
		"--set=connector.options.connectors=[{name: faulty, options: {corrupt_load: 1}}, {name: faulty, id: slow, options: {delay: 200ms}}]")
	s.hits(0, "")
	s.awaitStored(3)
	s.expect(http.StatusOK, resetLocal, "{}")
	s.expect(http.StatusOK, "/v1/completions", threeChunks(""))
	s.until("it is counted", func() bool { return s.status().Connector.RejectedChunks > 0 })
}
