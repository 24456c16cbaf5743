package e2e

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"
)

// eventsServer publishes KV events, and has its replay socket at a path.
type eventsServer struct {
	*server
	replayPath string
}

func startEventsServer(t *testing.T, args ...string) eventsServer {
	dir, err := os.MkdirTemp("", "events") // Short enough for a socket's address.
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	flag := fmt.Sprintf(`--kv-events-config={"enable_kv_cache_events": true, "endpoint": "ipc://%[1]s/events", "replay_endpoint": "ipc://%[1]s/replay"}`, dir)
	return eventsServer{startServe(t, append(args, flag)...), dir + "/replay"}
}

// replay returns every byte that the replay socket gives to a ZeroMQ DEALER that asks for all.
func (s eventsServer) replay() string {
	conn, err := net.Dial("unix", s.replayPath)
	s.must(err)
	defer conn.Close()
	s.must(conn.SetDeadline(time.Now().Add(time.Minute)))
	greeting := make([]byte, 64)
	copy(greeting, "\xff\x00\x00\x00\x00\x00\x00\x00\x00\x7f\x03\x00NULL")
	const ready, request = "\x04\x1c\x05READY\x0bSocket-Type\x00\x00\x00\x06DEALER", "\x01\x00\x00\x08"
	_, err = conn.Write(binary.BigEndian.AppendUint64(append(greeting, ready+request...), 0))
	s.must(err)
	s.must(conn.(*net.UnixConn).CloseWrite())
	all, err := io.ReadAll(conn)
	s.must(err)
	return string(all)
}

// A byte is a token, and msgpack writes a small number as that byte. So a replay shows the text.
func secretOf(salt string) string { return "secret of " + salt }

func (s eventsServer) tell(salt string) {
	prompt := fmt.Sprintf("%-*s", 3*256+5, secretOf(salt))
	s.expect(http.StatusOK, "/v1/completions", fmt.Sprintf(`{"prompt": %q, "cache_salt": %q}`, prompt, salt))
}

func (s eventsServer) expectReplayed(salt string, want bool) {
	s.t.Helper()
	// The purge's answer comes only after its events, so nothing is waited for.
	replay := s.replay()
	if strings.Contains(replay, secretOf(salt)) != want || strings.Contains(replay, salt) != want {
		s.t.Errorf("a replay has the tokens or the salt of %s: got %v, want %v", salt, !want, want)
	}
}

func TestALateRouterLearnsOfAllThatIsHeld(t *testing.T) {
	t.Parallel()
	s := startEventsServer(t, "--set=kv_events.buffer_steps=2")
	for _, salt := range []string{"alice", "bob", "carol", "dave"} {
		s.tell(salt)
	}
	s.expectReplayed("alice", true)
	s.expect(http.StatusOK, "/reset_prefix_cache?reset_external=true", "{}")
	s.expectReplayed("alice", false)
}

func TestPurgedPromptsAreNotReplayed(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		connector, path, body string
		keepsBob              bool
	}{
		"one tenant":        {"offloading", "/admin/purge", `{"cache_salt": "alice"}`, true},
		"every tenant":      {"offloading", "/admin/purge", "{}", false},
		"an external reset": {"offloading", resetExternal, "{}", false},
		"no connector":      {"none", "/admin/purge", `{"cache_salt": "alice"}`, false},
	} {
		t.Run(name, func(t *testing.T) {
			s := startEventsServer(t, "--connector="+c.connector)
			s.tell("alice")
			s.tell("bob")
			if c.connector != "none" {
				s.awaitStored(6)
			}
			s.expectReplayed("alice", true)
			s.expect(http.StatusOK, c.path, c.body)
			s.expectReplayed("alice", false)
			s.expectReplayed("bob", c.keepsBob)
		})
	}
}

// The second host of a fleet to be purged finds the files gone, and so has no eviction to report.
func TestPromptsThatAnotherHostPurgedFirstAreNotReplayed(t *testing.T) {
	t.Parallel()
	config := []string{"--set=connector.options={memory: 0, disk: {path: " + t.TempDir() + ", size: 8MiB}}"}
	s := startEventsServer(t, config...)
	s.tell("alice")
	s.tell("bob")
	s.awaitStored(6)
	purge(t, s.url, append(config, "--salt=alice", "--offline"), 0)
	purge(t, s.url, append(config, "--salt=alice"), 0)
	s.expectReplayed("alice", false)
	s.expectReplayed("bob", true)
}
