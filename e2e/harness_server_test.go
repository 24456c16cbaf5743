package e2e

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/kvhost/kvhost/internal/testkit"
)

// server is a running `kvhost serve`, or an outside program such as a router or a store.
type server struct {
	t        *testing.T
	cmd      *exec.Cmd
	url, log string
	client   *http.Client
}

// newServer sends the output of a command to a log, for the caller to start it.
func newServer(t *testing.T, cmd *exec.Cmd) *server {
	s := &server{t: t, cmd: cmd, log: filepath.Join(t.TempDir(), "log")}
	s.client = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 256}, Timeout: testkit.Timeout}
	log, err := os.Create(s.log)
	must(t, err)
	t.Cleanup(func() { _ = log.Close() })
	cmd.Stdout, cmd.Stderr = log, log
	return s
}

func startServe(t *testing.T, args ...string) *server {
	t.Helper()
	return startProgram(t, kvhost(t), nil, args...)
}

// startProgram serves with any build of kvhost, and adds env to its environment.
func startProgram(t *testing.T, program string, env []string, args ...string) *server {
	t.Helper()
	s := newServer(t, exec.CommandContext(t.Context(), program, append([]string{"serve", "--listen=127.0.0.1:0"}, args...)...))
	s.cmd.Env = slices.Concat(ownDirectories(t), []string{patient, noRaceSleep}, env)
	// Each test ends with the signal that users send, and wants a clean exit. A second one would kill.
	s.cmd.Cancel = sync.OnceValue(func() error { return s.cmd.Process.Signal(syscall.SIGTERM) })
	s.cmd.WaitDelay = time.Minute
	s.must(s.cmd.Start())
	t.Cleanup(s.wait)
	s.until("it listens", func() bool {
		s.url = regexp.MustCompile(`http://\S+`).FindString(s.logged())
		return s.url != ""
	})
	return s
}

// askToStop does not wait for the exit.
func (s *server) askToStop() { s.must(s.cmd.Cancel()) }

func (s *server) stop() {
	s.askToStop()
	s.wait()
}

// wait expects a clean exit, unless the test has killed the server.
func (s *server) wait() {
	s.client.CloseIdleConnections()
	if s.cmd.ProcessState != nil {
		return
	}
	if _ = s.cmd.Wait(); !s.cmd.ProcessState.Success() {
		s.t.Errorf("%v\n%s", s.cmd.ProcessState, s.logged())
	}
}

func (s *server) logged() string {
	text, _ := os.ReadFile(s.log)
	return string(text)
}

func (s *server) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatalf("%v\n%s", err, s.logged())
	}
}

func (s *server) until(what string, condition func() bool) {
	s.t.Helper()
	for deadline := time.Now().Add(testkit.Timeout); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.t.Fatalf("waited in vain until %s\n%s", what, s.logged())
		}
	}
}

// call makes a POST if there is a body.
func (s *server) call(ctx context.Context, path, body string) (status int, text []byte, err error) {
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	request, _ := http.NewRequestWithContext(ctx, method, s.url+path, strings.NewReader(body))
	request.Header.Set("Content-Type", "application/json")
	response, err := s.client.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	text, err = io.ReadAll(response.Body)
	return response.StatusCode, text, err
}

func (s *server) expect(status int, path, body string) []byte {
	s.t.Helper()
	got, text, err := s.call(s.t.Context(), path, body)
	if s.must(err); got != status {
		s.t.Fatalf("%s: got %d %s, want %d", path, got, text, status)
	}
	return text
}

// decode makes a call that must succeed, and decodes the answer.
func (s *server) decode(path, body string, into any) {
	s.t.Helper()
	s.must(json.Unmarshal(s.expect(http.StatusOK, path, body), into))
}

// metric sums the series of a name that have all the labels.
func (s *server) metric(name string, labels ...string) (sum float64) {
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
func (s *server) pluginPID() int {
	var status struct{ Connector struct{ PID int } }
	s.decode("/status", "", &status)
	return status.Connector.PID
}
