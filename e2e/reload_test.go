package e2e

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

const reloadPath = "/admin/reload"

// reload reports whether it replaced the connector.
func (s *server) reload(query string) bool {
	s.t.Helper()
	before := s.pluginPID()
	answer := string(s.expect(http.StatusOK, reloadPath+query, "{}"))
	replaced := strings.Contains(answer, `"connector_replaced":true`)
	if after := s.pluginPID(); after == 0 || replaced != (after != before) || replaced && syscall.Kill(before, 0) == nil {
		s.t.Fatalf("the process was %d and is %d, after %s", before, after, answer)
	}
	return replaced
}

func TestAReloadReplacesOnlyAConnectorThatChanged(t *testing.T) {
	t.Parallel()
	disk := "options: {disk: {path: " + t.TempDir() + ", size: 8MiB}}"
	file := configFile(t, disk)
	s := startServe(t, "--config", file)
	want := s.hits(0, "")
	s.awaitStored(3)

	first := s.pluginPID()
	s.must(s.cmd.Process.Signal(syscall.SIGHUP))
	s.awaitLogged("reloaded the configuration", 1)
	s.expect(http.StatusOK, resetLocal, "{}")
	s.hits(768, "")
	if s.pluginPID() != first || s.metric("kvhost_connector_loaded_bytes_total", `tier="memory"`) != 768*8 {
		t.Error("an unchanged connector lost its process or its memory")
	}

	writeFile(t, file, "connector: {name: multi, job_timeout: 20s, options: {connectors: [{name: offloading, id: local, "+disk+"}]}}")
	if !s.reload("") || s.reload("") || !s.reload("?force=true") {
		t.Error("the wrong reloads replaced the connector")
	}
	s.expect(http.StatusOK, resetLocal, "{}")
	if got := s.hits(768, ""); got != want || s.metric("kvhost_connector_loaded_bytes_total", `connector="multi"`, `tier="local/disk"`) != 768*8 {
		t.Errorf("got %q, want %q from the new connector's disk", got, want)
	}
	if s.metric("kvhost_connector_restarts_total")+s.metric("kvhost_connector_failures_total") > 0 {
		t.Error("a reload was counted as a fault")
	}
}

func TestABadReloadChangesNothingAndSaysWhy(t *testing.T) {
	t.Parallel()
	file := configFile(t, "")
	s := startServe(t, "--config", file)
	first := s.pluginPID()
	down, _ := newMount(t)
	const newKey = "\nserver: {api_key: never-applied}"
	for text, want := range map[string]string{
		"connector: [": "kvhost.yaml",
		"connector: {options: {memry: 1GiB}}" + newKey:                  "memry",
		"connector: {name: nowhere}" + newKey:                           "not found",
		"connector: {sha256: " + strings.Repeat("a", 64) + "}" + newKey: "sha256",
		"connector: {" + down + "}" + newKey:                            "not mounted",
		"connector: {window: 1KiB}" + newKey:                            "connector.window",
		"connector: {name: none}" + newKey:                              "connector.name (to or from none)",
		"connector: {role: consumer}\ncache: {blocks: 99}" + newKey:     "cache.blocks, connector.role: cannot change while the host runs",
	} {
		writeFile(t, file, text)
		answer := string(s.expect(http.StatusBadRequest, reloadPath, "{}"))
		if !strings.Contains(answer, want) || !strings.Contains(string(s.expect(http.StatusOK, "/status", "")), want) {
			t.Errorf("%s: got %s, want %q there and in the status", text, answer, want)
		}
	}
	if s.pluginPID() != first || s.metric("kvhost_last_reload_successful") != 0 {
		t.Error("the connector was replaced, or the metrics hide the failure")
	}
	writeFile(t, file, "connector: {}")
	if s.reload("") || s.metric("kvhost_last_reload_successful") != 1 {
		t.Error("mending the file did not put things back")
	}
}

func TestAReloadReadsSecretsAgain(t *testing.T) {
	t.Parallel()
	file := configFile(t, "")
	secret := filepath.Join(filepath.Dir(file), "key")
	writeFile(t, secret, "old")
	writeFile(t, file, "server: {api_key: client, admin_key: '${file:key}'}")
	s := startServe(t, "--config", file)
	writeFile(t, secret, "new")
	for i, step := range []struct {
		key  string
		want int
	}{{"client", http.StatusForbidden}, {"new", http.StatusUnauthorized}, {"old", http.StatusOK}, {"old", http.StatusUnauthorized}, {"new", http.StatusOK}} {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, s.url+reloadPath, nil)
		request.Header.Set("Authorization", "Bearer "+step.key)
		response, err := s.client.Do(request)
		s.must(err)
		s.must(response.Body.Close())
		if response.StatusCode != step.want {
			t.Errorf("step %d: the key %q got %d, want %d", i, step.key, response.StatusCode, step.want)
		}
	}
}

func TestAReloadNeverLeavesTheServerWithoutAKey(t *testing.T) {
	t.Parallel()
	for _, key := range []string{"api_key", "admin_key"} {
		file := configFile(t, "")
		secret := filepath.Join(filepath.Dir(file), "key")
		writeFile(t, secret, "first")
		writeFile(t, file, "server: {"+key+": '${file:key}'}")
		s := startServe(t, "--config", file)

		// So it looks while it is being written.
		writeFile(t, secret, "")
		s.must(s.cmd.Process.Signal(syscall.SIGHUP))
		s.awaitLogged("server."+key+": is empty", 1)
		writeFile(t, file, "server: {}")
		s.must(s.cmd.Process.Signal(syscall.SIGHUP))
		s.awaitLogged("server."+key+" is now empty", 1)
		s.expect(http.StatusUnauthorized, resetLocal, "{}")
	}
}

func TestAReloadTakesUpANewProgram(t *testing.T) {
	t.Parallel()
	s := &server{t: t}
	mount, err := exec.LookPath(mountProgram)
	s.must(err)
	dir := t.TempDir()
	install := func(version int) (digest string) {
		text := fmt.Sprintf("#!/bin/sh\n# version %d\nexec %s\n", version, mount)
		writeFile(t, filepath.Join(dir, "kvhost-connector-mine"), text)
		return fmt.Sprintf("%x", sha256.Sum256([]byte(text)))
	}
	mine := "name: mine, options: {dir: " + dir + "}"
	file := configFile(t, "")
	configure := func(connector string) { writeFile(t, file, "connector: {plugin_dirs: ["+dir+"], "+connector+"}") }

	configure(mine + ", sha256: " + install(1))
	s = startServe(t, "--config", file)
	digest := install(2)
	s.expect(http.StatusBadRequest, reloadPath, "{}")
	configure(mine + ", sha256: " + digest)
	if !s.reload("") {
		t.Error("a new digest changed nothing")
	}
	configure(underMulti("name: faulty, options: {connector: {" + mine + "}}"))
	s.reload("")
	install(3)
	if !s.reload("") || s.reload("") {
		t.Error("a grandchild's new program must replace the connector once")
	}
	s.must(os.Remove(filepath.Join(dir, "kvhost-connector-mine")))
	s.expect(http.StatusBadRequest, reloadPath, "{}")
	s.awaitHealthy(true)
}

func TestAReloadLetsALoadEnd(t *testing.T) {
	t.Parallel()
	s := startServe(t, "--connector=faulty", "--set=connector.options.delay=500ms", "--set=scheduler.kv_load_failure_policy=fail")
	s.hits(0, "")
	s.awaitStored(3)
	s.expect(http.StatusOK, resetLocal, "{}")
	answer := make(chan []byte, 1)
	go func() {
		_, text, _ := s.call(t.Context(), "/v1/completions", threeChunks(""))
		answer <- text
	}()
	s.until("it loads", func() bool {
		return len(answer) > 0 || s.metric("vllm:num_requests_waiting_by_reason", "deferred") == 1
	})
	s.reload("?force=true")
	if text := string(<-answer); !strings.Contains(text, `"cached_tokens":768`) {
		t.Errorf("got %s", text)
	}
}

func TestAReloadCanStopTheOldConnectorFirst(t *testing.T) {
	t.Parallel()
	spec, dir := newMount(t)
	spec = strings.Replace(spec, "token:", fmt.Sprintf("socket: kvhost-test-%d, token:", os.Getpid()), 1)
	s := &server{t: t}
	s.must(os.Mkdir(dir, 0o700))
	file := configFile(t, spec)
	s = startServe(t, "--config", file)
	writeFile(t, file, "connector: {id: next, "+spec+"}")
	if answer := string(s.expect(http.StatusBadRequest, reloadPath, "{}")); !strings.Contains(answer, "already in use") || !s.reload("?stop_first=true") {
		t.Errorf("got %s", answer)
	}
	writeFile(t, file, "connector: {name: nowhere}")
	s.expect(http.StatusBadRequest, reloadPath+"?stop_first=true", "{}")
	s.until("the old one is back", func() bool { return s.metric("kvhost_connector_up", `connector="next"`) == 1 })
	s.hits(0, "")
	s.awaitStored(3)
}
