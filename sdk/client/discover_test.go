package client_test

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
	"github.com/kvhost/kvhost/sdk/internal/proctest"
	"github.com/kvhost/kvhost/sdk/supervise"
)

var launcher = fmt.Appendf(nil, "#!/bin/sh\ntouch \"$0.ran\"\nexec '%s' scripted\n", self)

func install(t *testing.T, dir, name string, mode os.FileMode) string {
	t.Helper()
	path := filepath.Join(dir, "kvhost-connector-"+name)
	if err := os.WriteFile(path, launcher, mode); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestDiscoveryPrefersBuiltinsThenDirectoriesThenPath(t *testing.T) {
	plugins, onPath, here := t.TempDir(), t.TempDir(), t.TempDir()
	install(t, plugins, "builtin", 0o700)
	install(t, plugins, "text", 0o600)
	install(t, onPath, "both", 0o700)
	install(t, here, "here", 0o700)
	want := map[string][]string{
		"builtin": {"kvhost", "plugin"}, "both": {install(t, plugins, "both", 0o700)}, "far": {install(t, onPath, "far", 0o700)},
	}
	t.Chdir(here)
	t.Setenv("PATH", ".::"+filepath.Join(here, "absent")+":"+onPath)
	got := client.Installed(sdk.Discovery{Builtin: map[string][]string{"builtin": want["builtin"]}, Dirs: []string{plugins}})
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAnInstalledConnectorStartsByName(t *testing.T) {
	b := newBench(t)
	b.env.Discovery.Dirs = []string{t.TempDir()}
	install(t, b.env.Discovery.Dirs[0], "mine", 0o700)
	b.start(sdk.Spec{Name: "Mine"})
	_ = b.refuses(sdk.Spec{Name: "yours"}, "not found", "mine", `"kvhost-connector-yours"`)
	_ = b.refuses(sdk.Spec{}, "a name or a path")
	_ = b.refuses(sdk.Spec{Path: sdk.Path(install(t, t.TempDir(), "text", 0o600))}, "path: ", "permission denied")

	description, err := client.Describe(t.Context(), sdk.Spec{Name: "mine"}, b.env.Discovery)
	if err != nil || description.Name != "scripted" || description.Options[2] != (client.Option{Name: "memory", Type: "size", Default: "1MiB"}) {
		t.Errorf("got %+v, %v", description, err)
	}
}

func TestAnExecutableWithAnotherDigestIsNeverRun(t *testing.T) {
	b := newBench(t)
	path, digest := install(t, t.TempDir(), "mine", 0o700), fmt.Sprintf("%x", sha256.Sum256(launcher))
	_ = b.refuses(sdk.Spec{Path: sdk.Path(path), SHA256: strings.Repeat("0", 64)}, `connector "mine": sha256`, path, digest)
	if _, err := os.Stat(path + ".ran"); err == nil {
		t.Error("it was run")
	}
	b.start(sdk.Spec{Path: sdk.Path(path), SHA256: strings.ToUpper(digest)})
	_ = b.refuses(sdk.Spec{Attach: sdk.Path(path + ".sock"), SHA256: digest}, "sha256 cannot be checked")
}

func TestAttachingToAPluginThatSomebodyElseStarted(t *testing.T) {
	t.Chdir(t.TempDir()) // A relative path is never too long for a socket.
	const socket = "100% #1.sock"
	_ = newBench(t).refuses(sdk.Spec{Attach: socket}, "does not answer", socket)

	for range 2 { // The second plugin finds the socket of the first, which was killed.
		cmd := exec.Command(self, "scripted")
		cmd.Env = append(os.Environ(), "KVHOST_PLUGIN_LISTEN="+socket)
		debugged, err := supervise.Spawn(cmd)
		if err != nil {
			t.Fatal(err)
		}
		proctest.Eventually(t, "the plugin listens", func() bool {
			conn, err := net.Dial("unix", socket)
			return err == nil && conn.Close() == nil
		})
		for range 2 { // It outlives each host.
			b := newBench(t)
			p := b.start(sdk.Spec{Attach: socket})
			if _, err := p.Store(t.Context(), b.chunks(1)); err != nil || p.Stop() != nil || *flag(b.env.Window, flagFlushed) != 1 {
				t.Fatalf("store: %v; stop: %v", err, p.Stop())
			}
		}
		debugged.Kill()
		<-debugged.Done()
	}
}

func TestSettingsShowEverythingButSecrets(t *testing.T) {
	child := map[string]any{"name": "scripted", "options": map[string]any{"password": "hunter2", "memory": "3MiB"}}
	spec := sdk.Spec{Name: "scripted", Env: map[string]string{"TOKEN": "hunter2"}, Options: map[string]any{
		"PassWord": "hunter2", "auth.token": "hunter2",
		"TLS":      map[string]string{"Key": "hunter2", "name": "visible"},
		"children": []map[string]any{child, child},
	}}
	text, err := json.Marshal(newBench(t).start(spec).Settings())
	if err != nil || strings.Contains(string(text), "hunter2") {
		t.Fatalf("got %s, %v", text, err)
	}
	for want, count := range map[string]int{`"(secret)"`: 6, `"visible"`: 1, `"memory":"1MiB"`: 1, `"memory":"3MiB"`: 2, `"job_timeout":"10s"`: 3} {
		if got := strings.Count(string(text), want); got != count {
			t.Errorf("%s stands %d times in %s, want %d", want, got, text, count)
		}
	}
	if spec.Options["PassWord"] != "hunter2" {
		t.Error("the spec was changed")
	}
}

func TestADigestThatWouldNotCoverPythonCodeIsRefused(t *testing.T) {
	b := newBench(t)
	for name, text := range map[string]string{
		"kvhost-connector-mine": "#!/venv/bin/python\nimport sys\nfrom mine import plugin\nif __name__ == '__main__':\n" +
			"    sys.argv[0] = sys.argv[0].removesuffix('.exe')\n    sys.exit(plugin.serve())\n",
		"python3.12": "\x7fELF",
	} {
		path := filepath.Join(t.TempDir(), name)
		if err := os.WriteFile(path, []byte(text), 0o700); err != nil {
			t.Fatal(err)
		}
		_ = b.refuses(sdk.Spec{Path: sdk.Path(path), SHA256: fmt.Sprintf("%x", sha256.Sum256([]byte(text)))}, "would not cover", "zipapp")
	}
}
