package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

// peakMiB returns the most memory that the server has had resident.
func (s *server) peakMiB() int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.cmd.Process.Pid))
	s.must(err)
	kib, err := strconv.Atoi(regexp.MustCompile(`VmHWM:\s+(\d+)`).FindStringSubmatch(string(status))[1])
	s.must(err)
	return kib >> 10
}

// rawClient sends all of a request before it reads, as Python's clients do.
type rawClient struct {
	net.Conn
	answers *bufio.Reader
}

func (s *server) dial() (*rawClient, error) {
	conn, err := new(net.Dialer).DialContext(s.t.Context(), "tcp", strings.TrimPrefix(s.url, "http://"))
	return &rawClient{conn, bufio.NewReader(conn)}, err
}

// begin announces a body of some length, and sends what it is given of that.
func (c *rawClient) begin(path string, length int, body string) error {
	_, err := fmt.Fprintf(c, "POST %s HTTP/1.1\r\nHost: kvhost\r\nContent-Length: %d\r\n\r\n", path, length)
	if err == nil {
		_, err = io.WriteString(c, body)
	}
	return err
}

func (c *rawClient) answer() (*http.Response, error) {
	response, err := http.ReadResponse(c.answers, nil)
	if err != nil {
		return nil, err
	}
	_, err = io.Copy(io.Discard, response.Body)
	return response, errors.Join(err, response.Body.Close())
}

func (c *rawClient) post(path, body string) (status int, last bool, err error) {
	if err := c.begin(path, len(body), body); err != nil {
		return 0, true, err
	}
	response, err := c.answer() //nolint:bodyclose // answer does.
	if err != nil {
		return 0, true, err
	}
	return response.StatusCode, response.Close, nil
}

func TestLargeBodiesShareABudget(t *testing.T) {
	skipUnderRace(t)
	const size = 16_000_000
	for name, c := range map[string]struct{ path, body string }{
		"text":   {"/v1/completions", `{"prompt": "` + strings.Repeat("x", size) + `"}`},
		"chat":   {"/v1/chat/completions", `{"messages": [{"role": "user", "content": "` + strings.Repeat("x", size) + `"}]}`},
		"values": {"/v1/chat/completions", `{"messages": [` + strings.Repeat("0,", size/2) + `0]}`},
		"binary": {"/v1/chat/completions", `{"messages": [{"role": "user", "content": "` + strings.Repeat("\xff", size) + `"}]}`},
		"tools":  {"/v1/chat/completions", `{"messages": [{"role": "user", "content": "x"}], "tools": [` + strings.Repeat("{},", size/3) + `{}]}`},
	} {
		t.Run(name, func(t *testing.T) {
			s := startServe(t, "--connector=none")
			var clients sync.WaitGroup
			var parsed atomic.Int64
			for range 32 {
				clients.Go(func() {
					client, err := s.dial()
					if err != nil {
						t.Error(err)
						return
					}
					defer client.Close()
					if status, _, err := client.post(c.path, c.body); status == http.StatusBadRequest {
						parsed.Add(1)
					} else if status != http.StatusTooManyRequests {
						t.Errorf("got %d, %v", status, err)
					}
				})
			}
			s.until("bodies arrive", func() bool { return parsed.Load() > 0 || s.metric("kvhost_request_body_bytes") > 2*size })
			s.hits(0, "")
			clients.Wait()
			t.Logf("%d of 32 were parsed; the peak was %d MiB", parsed.Load(), s.peakMiB())
			if s.peakMiB() >= 600 || parsed.Load() == 0 {
				t.Fail()
			}
			s.until("the budget is free", func() bool { return s.metric("kvhost_request_body_bytes") == 0 })
		})
	}
}

func TestBodiesThatAllFitTheBudgetAreNotAllParsedAtOnce(t *testing.T) {
	skipUnderRace(t)
	s := startServe(t, "--connector=none")
	body := `{"messages": [{"role": "user", "content": "x"}], "tools": [` + strings.Repeat("{},", 190_000) + `{}]}`
	var clients []*rawClient
	for range 48 {
		client, err := s.dial()
		s.must(err)
		defer client.Close()
		s.must(client.begin("/v1/chat/completions", len(body)+1, body))
		clients = append(clients, client)
	}
	// They all end together.
	for _, client := range clients {
		_, err := io.WriteString(client, " ")
		s.must(err)
	}
	for _, client := range clients {
		if response, err := client.answer(); err != nil || response.StatusCode != http.StatusBadRequest { //nolint:bodyclose // answer does.
			t.Fatalf("got %v, %v", response, err)
		}
	}
	t.Logf("the peak was %d MiB", s.peakMiB())
	if s.peakMiB() >= 600 {
		t.Fail()
	}
}

// leaveUnread sends a request, and returns once its answer has begun.
func (s *server) leaveUnread(path, body string) *rawClient {
	s.t.Helper()
	client, err := s.dial()
	s.must(err)
	s.t.Cleanup(func() { _ = client.Close() })
	s.must(client.begin(path, len(body), body))
	_, err = client.answers.Peek(1)
	s.must(err)
	return client
}

func TestAnUnreadAnswerKeepsNobodyOut(t *testing.T) {
	t.Parallel()
	// Each answer is more than a connection's buffers usually hold. A byte that is not UTF-8 becomes three tokens.
	large := strings.Repeat(" ", 1<<20)
	for name, c := range map[string]struct{ path, body string }{
		"a medium body": {"/tokenize", `{"prompt": "` + strings.Repeat("\xff", 600_000) + `"}`},
		"a large body":  {"/tokenize", large + `{"prompt": "` + strings.Repeat("\xff", 600_000) + `"}`},
		"text":          {"/detokenize", `{"tokens": [` + strings.Repeat("1,", 1<<20) + `1]}`},
		"logprobs":      {"/v1/completions", large + `{"prompt": "a", "max_tokens": 9000, "ignore_eos": true, "logprobs": 20}`},
	} {
		t.Run(name, func(t *testing.T) {
			s := startServe(t, "--connector=none", "--set=scheduler.max_model_len=2000000")
			stalled := s.leaveUnread(c.path, c.body)
			if held := s.metric("kvhost_request_body_bytes"); held != 0 {
				t.Fatalf("it holds %v bytes of the bodies' budget", held)
			}
			s.expect(http.StatusOK, "/tokenize", large+`{"prompt": "`+strings.Repeat("x", 100_000)+`"}`)
			// Had that waited for this one's turn, this answer would have timed out.
			if response, err := stalled.answer(); err != nil || response.StatusCode != http.StatusOK { //nolint:bodyclose // answer does.
				t.Fatalf("got %v, %v", response, err)
			}
		})
	}
}

func TestUnreadAnswersShareABudget(t *testing.T) {
	skipUnderRace(t)
	s := startServe(t, "--connector=none")
	// Each answer has 64 MB.
	body := `{"prompt": "` + strings.Repeat("x", 16_000_000) + `"}`
	for range 12 {
		s.until("an answer begins", func() bool {
			status, err := s.leaveUnread("/tokenize", body).answers.Peek(len("HTTP/1.1 200"))
			s.must(err)
			return string(status) == "HTTP/1.1 200"
		})
	}
	t.Logf("the peak was %d MiB", s.peakMiB())
	if s.peakMiB() >= 600 {
		t.Fail()
	}
}

func TestLogprobsAreEncodedAsTheyAreRead(t *testing.T) {
	skipUnderRace(t)
	s := startServe(t, "--connector=none")
	// The answer has over 40 MB.
	s.leaveUnread("/v1/chat/completions",
		`{"messages": [{"role": "user", "content": "a"}], "ignore_eos": true, "logprobs": true, "top_logprobs": 20, "max_tokens": 40000}`)
	t.Logf("the peak was %d MiB", s.peakMiB())
	if s.peakMiB() >= 120 {
		t.Fail()
	}
}

func TestStalledUploadsKeepNobodyOut(t *testing.T) {
	t.Parallel()
	s := startServe(t, "--connector=none", "--set=server.drain_timeout=100ms", "--set=scheduler.max_model_len=500000")
	// As many as the queue has places, and together they fill the budget.
	const uploads, each = 1088, 64 << 10
	var stalled []*rawClient
	for range uploads {
		client, err := s.dial()
		s.must(err)
		defer client.Close()
		s.must(client.begin("/v1/completions", 16_000_000, strings.Repeat(" ", each)))
		stalled = append(stalled, client)
	}
	s.until("the status shows them", func() bool {
		return strings.Contains(string(s.expect(http.StatusOK, "/status", "")), `"uploading":1088`) && s.metric("kvhost_request_body_bytes") > 63<<20
	})
	s.hits(0, "")
	s.until("a body larger than theirs is served", func() bool {
		status, _, _ := s.call(t.Context(), "/tokenize", `{"prompt": "`+strings.Repeat("x", 5*each)+`"}`)
		return status == http.StatusOK
	})
	s.stop()
	for _, client := range stalled {
		if response, err := client.answer(); err != nil || response.StatusCode != http.StatusServiceUnavailable { //nolint:bodyclose // answer does.
			t.Fatalf("at the stop, a stalled upload got %v, %v", response, err)
		}
	}
}

func TestEveryAcceptedRequestIsAnsweredAtAStop(t *testing.T) {
	t.Parallel()
	s := startServe(t, "--set=server.drain_timeout=50s")
	var clients sync.WaitGroup
	var answered, unanswered atomic.Int64
	for i := range 256 {
		clients.Go(func() {
			for {
				client, err := s.dial()
				if err != nil {
					return // Nothing was sent.
				}
				// Half of the clients keep their connection.
				for more := true; more; {
					status, last, err := client.post("/v1/completions", `{"prompt": "a"}`)
					if status == http.StatusOK {
						answered.Add(1)
					} else if unanswered.Add(1) == 1 {
						t.Errorf("got %d, %v", status, err)
					}
					more = !last && i%2 == 0
				}
				_ = client.Close()
			}
		})
	}
	s.until("all are busy", func() bool { return answered.Load() > 1000 })
	s.askToStop()
	clients.Wait()
	if n := unanswered.Load(); n > 0 {
		t.Errorf("%d requests got no answer", n)
	}
}

// Each block is 64 KiB.
const largeBlocks = "--set=model.groups=[{kind: full, bytes_per_token: 4KiB}]"

func TestAPoolAboveTheDataLimitGetsAMessage(t *testing.T) {
	t.Parallel()
	skipUnderRace(t)
	for _, command := range []string{"serve", "replay", "check"} {
		// The second is below the limit, and leaves no room.
		for _, blocks := range []string{"32768", "16000"} {
			cmd := exec.CommandContext(t.Context(), "sh", "-c", `ulimit -d 1048576; exec "$@"`, "sh", kvhost(t),
				command, "--connector=none", "--set=server.listen=127.0.0.1:0", largeBlocks, "--set=cache.blocks="+blocks)
			out, _ := cmd.CombinedOutput()
			if cmd.ProcessState.ExitCode() != 2 || !strings.Contains(string(out), "ulimit -d is 1024 MiB") {
				t.Errorf("%s with %s blocks: %v\n%.300s", command, blocks, cmd.ProcessState, out)
			}
		}
	}
}

func TestMemoryStaysNearThePool(t *testing.T) {
	t.Parallel()
	skipUnderRace(t)
	const poolMiB = 200
	s := startServe(t, "--connector=none", largeBlocks, fmt.Sprint("--set=cache.blocks=", poolMiB*16))
	// The prompts fill the pool, and the field that is ignored makes garbage.
	for i := range 200 {
		s.expect(http.StatusOK, "/v1/completions", fmt.Sprintf(`{"prompt": "%d%s", "max_tokens": 1, "user": %q}`, i, strings.Repeat("x", 320), strings.Repeat("x", 500_000)))
	}
	t.Logf("the peak was %d MiB", s.peakMiB())
	if peak := s.peakMiB(); peak < poolMiB || peak > poolMiB+100 {
		t.Fail()
	}
}
