//go:build mooncake

package clustertest

import (
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kvhost/kvhost/internal/testkit"
	"github.com/kvhost/kvhost/sdk/supervise"
)

// timeout bounds every wait. Only a failing test uses it up.
const timeout = 90 * time.Second

var portsTaken atomic.Int32

// nextPort needs no check that the port is free: the namespace is ours, and neither
// Mooncake nor the kernel picks from this range.
func nextPort() int { return 20000 + int(portsTaken.Add(1)) }

// cluster is a master and its segment holders.
type cluster struct {
	t                 *testing.T
	port, metricsPort int
	master            *supervise.Child
	holders           []*supervise.Child
}

// plannedCluster has an address, but nothing runs there yet.
func plannedCluster(t *testing.T) *cluster {
	t.Parallel()
	return &cluster{t: t, port: nextPort(), metricsPort: nextPort()}
}

func startCluster(t *testing.T) *cluster {
	c := plannedCluster(t)
	c.start()
	return c
}

func (c *cluster) start() {
	c.startMaster()
	c.startHolder()
	c.startHolder()
	c.awaitSegments(2)
}

func (c *cluster) address() string { return fmt.Sprint("127.0.0.1:", c.port) }

// options are those of a connector for this cluster.
func (c *cluster) options() map[string]any {
	return map[string]any{"master_server_address": c.address(), "python": filepath.Join(venv, "bin/python")}
}

func (c *cluster) startMaster(flags ...string) {
	c.master = c.run("mooncake_master", append(flags, "--rpc_address=127.0.0.1", fmt.Sprint("--rpc_port=", c.port),
		"--metrics_host=127.0.0.1", fmt.Sprint("--metrics_port=", c.metricsPort))...)
	eventually(c.t, "the master to listen", func() bool {
		_, answered := c.get("get_all_segments")
		return answered
	})
}

func (c *cluster) startHolder() {
	c.holders = append(c.holders, c.run("mooncake_client", "--host=127.0.0.1", fmt.Sprint("--port=", nextPort()),
		"--master_server_address="+c.address(), "--metadata_server=P2PHANDSHAKE", "--protocol=tcp", "--global_segment_size=512MB"))
}

func (c *cluster) run(program string, args ...string) *supervise.Child {
	cmd := exec.Command(filepath.Join(venv, "bin", program), args...)
	cmd.Env = append(cmd.Environ(), "GLOG_minloglevel=1", "MC_LOG_LEVEL=WARNING")
	output := &testkit.Log{}
	cmd.Stdout, cmd.Stderr = output, output
	return spawn(c.t, cmd, output)
}

// get returns the words of one of the master's pages, and whether it answered.
func (c *cluster) get(page string) ([]string, bool) {
	response, err := http.Get(fmt.Sprintf("http://127.0.0.1:%d/%s", c.metricsPort, page))
	if err != nil {
		return nil, false
	}
	defer response.Body.Close()
	names, err := io.ReadAll(response.Body)
	return strings.Fields(string(names)), err == nil && response.StatusCode == http.StatusOK
}

// reads returns the master's count of batched gets, as it prints it.
func (c *cluster) reads() string { return c.metric("master_batch_get_replica_list_requests_total") }

func (c *cluster) metric(metric string) string {
	words, _ := c.get("metrics")
	// The name also stands in the comments above the sample.
	for i := len(words) - 2; i >= 0; i-- {
		if words[i] == metric {
			return words[i+1]
		}
	}
	c.t.Fatalf("the master does not report %s", metric)
	return ""
}

func (c *cluster) awaitSegments(n int) {
	c.t.Helper()
	eventually(c.t, fmt.Sprint(n, " segments"), func() bool {
		segments, answered := c.get("get_all_segments")
		return answered && len(segments) == n
	})
}

// spawn runs cmd until the test ends, and shows the end of its log if the test fails.
func spawn(t *testing.T, cmd *exec.Cmd, log *testkit.Log) *supervise.Child {
	t.Helper()
	child, err := supervise.Spawn(cmd)
	must(t, err)
	t.Cleanup(func() {
		if kill(child); t.Failed() {
			lines := strings.Split(log.String(), "\n")
			t.Logf("%v said:\n%s", cmd, strings.Join(lines[max(0, len(lines)-20):], "\n"))
		}
	})
	return child
}

func kill(child *supervise.Child) {
	child.Kill()
	<-child.Done()
}

var eventually = testkit.Eventually

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
