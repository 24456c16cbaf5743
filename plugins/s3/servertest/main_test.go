//go:build s3

package servertest

import (
	"bufio"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/kvhost/kvhost/internal/testkit"
	"github.com/kvhost/kvhost/sdk/supervise"
)

var (
	weed   = os.Getenv("S3_TEST_WEED")
	kvhost = os.Getenv("S3_TEST_KVHOST")
)

func TestMain(m *testing.M) {
	if weed == "" || kvhost == "" || !testkit.NetworkIsIsolated() {
		fmt.Fprintln(os.Stderr, "Run `make test-s3`: these tests need SeaweedFS, a kvhost binary and a network of their own.")
		os.Exit(1)
	}
	m.Run()
}

// server is a SeaweedFS that local-store.sh runs.
type server struct {
	dir    string
	port   int
	script *supervise.Child
}

// The network is ours, but SeaweedFS names sockets in /tmp after its ports. So each run
// starts at a place of its own, and its servers count on from there.
var (
	firstServer    = rand.IntN(2500)
	serversStarted atomic.Int32
)

func startServer(t *testing.T) *server {
	s := &server{dir: t.TempDir(), port: 10000 + 4*((firstServer+int(serversStarted.Add(1)))%2500)}
	s.start(t)
	t.Cleanup(s.kill)
	return s
}

func (s *server) start(t *testing.T) {
	t.Helper()
	s.script, _ = startAndRead(t, exec.Command("../local-store.sh", weed, s.dir, fmt.Sprint(s.port)), "secret_key")
}

// kill has the script send SIGKILL to the server.
func (s *server) kill() {
	select {
	case <-s.script.Done():
	default:
		_ = syscall.Kill(s.script.PID(), syscall.SIGTERM)
		<-s.script.Done()
	}
}

// startAndRead starts a command and returns the first line of its output that holds a word.
func startAndRead(t *testing.T, cmd *exec.Cmd, word string) (*supervise.Child, string) {
	t.Helper()
	output, writer := io.Pipe()
	cmd.Stdout = writer
	cmd.Stderr = writer
	child, err := supervise.Spawn(cmd)
	if err != nil {
		t.Fatal(err)
	}
	go func() { writer.CloseWithError(child.Wait()) }()
	lines := bufio.NewScanner(output)
	var before []string
	for lines.Scan() {
		if strings.Contains(lines.Text(), word) {
			go func() { _, _ = io.Copy(io.Discard, output) }()
			return child, lines.Text()
		}
		before = append(before, lines.Text())
	}
	t.Fatalf("%v ended: %v\n%s", cmd, lines.Err(), strings.Join(before, "\n"))
	return nil, ""
}

type options = map[string]any

func (s *server) endpoint() *url.URL {
	return &url.URL{Scheme: "http", Host: fmt.Sprint("127.0.0.1:", s.port)}
}

// options returns what local-store.sh prints, with some changes.
func (s *server) options(changes options) options {
	all := options{"endpoint": s.endpoint().String(), "bucket": "cache", "access_key": "kvhost-local", "secret_key": "not-a-real-secret"}
	maps.Copy(all, changes)
	return all
}

// faraway returns options that reach the server through TLS, with 30 ms added to each request.
func (s *server) faraway(t *testing.T) options {
	quiet := log.New(io.Discard, "", 0)
	proxy := httputil.NewSingleHostReverseProxy(s.endpoint())
	proxy.Transport = &http.Transport{MaxIdleConnsPerHost: 256}
	proxy.ErrorLog = quiet
	front := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(30 * time.Millisecond)
		proxy.ServeHTTP(w, r)
	}))
	front.Config.ErrorLog = quiet
	front.StartTLS()
	t.Cleanup(front.Close)
	bundle := filepath.Join(t.TempDir(), "ca.pem")
	if err := os.WriteFile(bundle, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: front.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	return s.options(options{"endpoint": front.URL, "ca_bundle": bundle})
}
