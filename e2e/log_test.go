package e2e

import (
	"encoding/json"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/kvhost/kvhost/internal/testkit"
)

const oddID = "--set=connector.id=a\n[ERROR] forged \x1b[2J"

func TestAConnectorsIDStaysText(t *testing.T) {
	t.Parallel()
	s := startServe(t, oddID)
	testkit.Signal(t, s.pluginPID(), syscall.SIGKILL)
	s.awaitLogged(`kvhost.a\n[ERROR] forged \x1b[2J: process ended`, 1)
	if log := s.logged(); strings.Contains(log, "\x1b") || strings.Contains(log, "\n[ERROR]") {
		t.Errorf("got %q", log)
	}
}

func TestJSONLogsAndTheAccessLog(t *testing.T) {
	t.Parallel()
	s := startServe(t, oddID, "--log-format=json", "--access-log")
	testkit.Signal(t, s.pluginPID(), syscall.SIGKILL)
	s.awaitLogged("process ended", 1)
	streamed := s.expect(http.StatusOK, "/v1/completions", `{"prompt": "private", "stream": true}`)
	s.expect(http.StatusNotFound, "/no%0Awhere?key=private", "")
	s.stop()

	type entry struct {
		Message      string `json:"@message"`
		Method, Path string
		Status       int
		Bytes        int
	}
	byPath := map[string]entry{}
	for line := range strings.Lines(s.logged()) {
		var e entry
		if err := json.Unmarshal([]byte(line), &e); err != nil || e.Message == "" || strings.Contains(line, "private") {
			t.Errorf("%v: %s", err, line)
		}
		byPath[e.Path] = e
	}
	if want := (entry{"request", "POST", "/v1/completions", 200, len(streamed)}); byPath[want.Path] != want || byPath["/no%0Awhere"].Status != 404 {
		t.Errorf("got %+v", byPath)
	}
}
