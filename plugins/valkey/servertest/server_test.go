//go:build valkey

package servertest

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/redis/go-redis/v9"

	"github.com/kvhost/kvhost/internal/testkit"
	"github.com/kvhost/kvhost/plugins/valkey"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/conformance"
	"github.com/kvhost/kvhost/sdk/supervise"
)

var (
	valkeyServer = os.Getenv("VALKEY_TEST_SERVER")
	redisServer  = os.Getenv("VALKEY_TEST_REDIS")
	kvhost       = os.Getenv("VALKEY_TEST_KVHOST")
)

func TestMain(m *testing.M) {
	if valkeyServer == "" || redisServer == "" || kvhost == "" || !testkit.NetworkIsIsolated() {
		fmt.Fprintln(os.Stderr, "Run `make test-valkey`: these tests need Valkey, Redis, a kvhost binary and a network of their own.")
		os.Exit(1)
	}
	conformance.Main(m, valkey.Plugin())
}

type options = map[string]any

// The network is ours, so any port is free.
var lastPort atomic.Int64

type server struct {
	// Client is an administrator's, without TLS.
	*redis.Client
	program, dir string
	port         int
	flags        []string
	process      *supervise.Child
}

func nextPort() int { return 7000 + int(lastPort.Add(1)) }

func startServer(t *testing.T, program string, flags ...string) *server {
	s := &server{program: program, dir: t.TempDir(), port: nextPort(), flags: flags}
	s.Client = redis.NewClient(&redis.Options{Addr: s.address(), ReadTimeout: testkit.Timeout})
	s.start(t)
	t.Cleanup(func() {
		_ = s.Close()
		s.kill()
	})
	return s
}

func (s *server) address() string { return fmt.Sprint("127.0.0.1:", s.port) }

func (s *server) start(t *testing.T) {
	t.Helper()
	var log testkit.Log
	cmd := exec.Command(s.program, append([]string{"--bind", "127.0.0.1", "--port", fmt.Sprint(s.port), "--save", "", "--dir", s.dir}, s.flags...)...)
	cmd.Stdout, cmd.Stderr = &log, &log
	var err error
	if s.process, err = supervise.Spawn(cmd); err != nil {
		t.Fatal(err)
	}
	testkit.Eventually(t, "the server is ready", func() bool {
		select {
		case <-s.process.Done():
			t.Fatalf("the server ended:\n%s", &log)
		default:
		}
		return log.Has("Ready to accept connections")
	})
}

func (s *server) kill() {
	s.process.Kill()
	<-s.process.Done()
}

func (s *server) do(t *testing.T, words ...any) {
	t.Helper()
	if err := s.Do(t.Context(), words...).Err(); err != nil {
		t.Fatal(words, err)
	}
}

func (s *server) options(changes options) options {
	all := options{"url": "redis://" + s.address()}
	maps.Copy(all, changes)
	return all
}

const slots = 16384

// startCluster returns three primaries.
func startCluster(t *testing.T) []*server {
	var nodes []*server
	for i := range 3 {
		node := startServer(t, valkeyServer, "--cluster-enabled", "yes", "--cluster-require-full-coverage", "no")
		nodes = append(nodes, node)
		node.do(t, "cluster", "addslotsrange", i*slots/3, (i+1)*slots/3-1)
		node.do(t, "cluster", "meet", "127.0.0.1", nodes[0].port)
	}
	awaitCluster(t, nodes)
	return nodes
}

func awaitCluster(t *testing.T, nodes []*server) {
	for _, node := range nodes {
		testkit.Eventually(t, "the cluster has formed", func() bool {
			info := node.ClusterInfo(t.Context()).Val()
			return strings.Contains(info, "cluster_state:ok") && strings.Contains(info, fmt.Sprint("cluster_slots_ok:", slots))
		})
	}
}

// permissions are the manual's.
const permissions = "~kvhost:* +touch +hget +hmget +get +hset +hlen +type +rename +persist +pexpire +unlink +scan +eval +info +select +asking +command +cluster|slots +cluster|nodes"

// startSecured returns options for a server that wants TLS, a client's certificate and a user with the manual's permissions.
func startSecured(t *testing.T) (*server, options) {
	dir := t.TempDir()
	cert, key := filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")
	openssl := exec.Command(filepath.Join(filepath.Dir(valkeyServer), "openssl"), "req", "-x509", "-newkey", "ed25519", "-nodes",
		"-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key)
	if output, err := openssl.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	port := fmt.Sprint(nextPort())
	s := startServer(t, valkeyServer, append(strings.Fields("--user kv on >hunter2 "+permissions),
		"--tls-port", port, "--tls-cert-file", cert, "--tls-key-file", key, "--tls-ca-cert-file", cert)...)
	return s, options{"url": "rediss://127.0.0.1:" + port, "username": "kv", "password": "hunter2", "ca_bundle": cert, "cert_file": cert, "key_file": key}
}

func tryOpen(t *testing.T, given options) (sdk.Connector, error) {
	connector, err := valkey.Plugin().Open(t.Context(), sdk.Env{JobTimeout: testkit.Timeout, Logger: hclog.NewNullLogger()}, given)
	if err == nil {
		t.Cleanup(func() { _ = connector.(interface{ Close() error }).Close() })
	}
	return connector, err
}

func open(t *testing.T, given options) sdk.Connector {
	t.Helper()
	connector, err := tryOpen(t, given)
	if err != nil {
		t.Fatal(err)
	}
	return connector
}
