//go:build fleet || llama || serve

package e2e

import (
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/kvhost/kvhost/internal/testkit"
	"github.com/kvhost/kvhost/sdk/supervise"
)

// installed returns what a make target has installed, and passed in a variable.
func installed(t *testing.T, variable string) string {
	t.Helper()
	if os.Getenv(variable) == "" {
		t.Fatalf("%s is not set; run this test through make", variable)
	}
	return os.Getenv(variable)
}

var portsTaken atomic.Int32

// nextPort returns a free port, and keeps the nine after it for the same server. The
// network is the tests' own, and the kernel does not pick from this range.
func nextPort() string { return strconv.Itoa(20000 + 10*int(portsTaken.Add(1))) }

// outsider is another project's program, which runs until its test ends.
type outsider struct {
	*server
	child *supervise.Child
}

// startOutsider starts a program that will listen on port, if on any.
func startOutsider(t *testing.T, port, program string, args ...string) outsider {
	t.Helper()
	if !testkit.NetworkIsIsolated() {
		t.Fatal("outside servers may listen on every interface; run this test through make, which isolates them")
	}
	s := newServer(t, exec.Command(program, args...))
	s.cmd.Dir, s.url = filepath.Dir(s.log), "http://127.0.0.1:"+port
	child, err := supervise.Spawn(s.cmd)
	must(t, err)
	o := outsider{s, child}
	t.Cleanup(o.kill)
	return o
}

// kill returns when the program and all that it started are gone.
func (o outsider) kill() {
	o.child.Kill()
	<-o.child.Done()
}

// awaitOK returns the server once a path answers.
func (o outsider) awaitOK(path string) *server {
	o.t.Helper()
	o.until(path+" answers", func() bool {
		status, _, _ := o.call(o.t.Context(), path, "")
		return status == http.StatusOK
	})
	return o.server
}

// startMooncake runs a master and a segment holder, and returns the options of a connector for them.
func startMooncake(t *testing.T, segment string) (outsider, map[string]any) {
	t.Helper()
	script, err := filepath.Abs("../plugins/mooncake/local-store.sh")
	must(t, err)
	venv, port := installed(t, "MOONCAKE_VENV"), nextPort()
	store := startOutsider(t, port, script, venv, port, segment)
	store.awaitLogged("Mooncake is up", 1)
	return store, map[string]any{"master_server_address": "127.0.0.1:" + port, "python": filepath.Join(venv, "bin/python")}
}

func encoded(t *testing.T, value any) string {
	text, err := json.Marshal(value)
	must(t, err)
	return string(text)
}
