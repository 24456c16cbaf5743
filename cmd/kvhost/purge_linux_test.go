package main

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

const (
	asAlice = `, "cache_salt": "alice"`
	asBob   = `, "cache_salt": "bob"`
	// printf 'kvhost tenant\0%s\0%s' default alice | sha256sum | cut -c1-32
	alicesLabel = "548d6a953c6e9cd9ee05dd2489693894"
)

// purge runs the command with a listen address, and expects its status and patterns in its output.
func purge(t *testing.T, url string, args []string, status int, patterns ...string) {
	t.Helper()
	cmd := exec.Command("kvhost", append([]string{"purge", "--set=server.listen=" + strings.TrimPrefix(url, "http://")}, args...)...)
	cmd.Env = []string{noRaceSleep}
	output, _ := cmd.CombinedOutput()
	if got := cmd.ProcessState.ExitCode(); got != status {
		t.Fatalf("purge %v: got status %d, want %d\n%s", args, got, status, output)
	}
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).Match(output) {
			t.Errorf("purge %v: want %s in\n%s", args, pattern, output)
		}
	}
	if status != 0 && strings.Contains(string(output), "Purged") != strings.Contains(strings.Join(patterns, ""), "Purged") {
		t.Errorf("purge %v claims more than it did:\n%s", args, output)
	}
}

// refusingURL is an address that is the test's own, and at which nobody listens.
func refusingURL(t *testing.T) string {
	listener := httptest.NewServer(nil)
	t.Cleanup(listener.Close)
	conn, err := net.Dial("tcp", listener.Listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return "http://" + conn.LocalAddr().String()
}

func TestPurgeEmptiesALiveServer(t *testing.T) {
	t.Parallel()
	s := startServe(t, "--set=server.admin_key=sesame")
	s.hits(0, "")
	s.awaitStored(3)

	purge(t, s.url, nil, 1, "was not purged: it wants its key", "nothing was purged")
	s.hits(768, "")
	purge(t, s.url, []string{"--set=server.admin_key=sesame"}, 0,
		"Emptied the whole prefix cache of the server at "+s.url, `Purged namespace "default"`, `"memory" held 6.\d KiB, and now holds 0 B`)
	s.hits(0, "")
}

func TestPurgeErasesOneTenantThroughMulti(t *testing.T) {
	t.Parallel()
	config := []string{
		"--connector=multi",
		"--set=connector.options.connectors=[{name: offloading, id: fast}, {name: faulty, id: slow, options: {connector: {options: {memory: 0, disk: {path: " +
			t.TempDir() + ", size: 8MiB}}}}}]",
	}
	first := startServe(t, config...)
	first.hits(0, asAlice)
	first.hits(0, asBob)
	first.hits(0, "")
	first.stop()

	// The fast child now gets its chunks as refills, which must keep their tenant.
	s := startServe(t, config...)
	s.hits(768, asAlice)
	s.hits(768, asBob)
	alicesBytes := func(tier string) float64 {
		return s.metric("kvhost_tier_tenant_bytes", `tenant="`+alicesLabel+`"`, `tier="`+tier+`"`)
	}
	s.until("both children count the tenant", func() bool { return alicesBytes("fast/memory") > 0 && alicesBytes("slow/disk") == 3*4096 })

	purge(t, s.url, append(config, "--salt=alice"), 0, "Purged tenant "+alicesLabel, `"slow/disk" held 36 KiB, and now holds 24 KiB`,
		"Not emptied: the memory of any other host", "Not emptied: any chunks without a tenant's label")
	if left := alicesBytes("fast/memory") + alicesBytes("slow/disk"); left != 0 {
		t.Errorf("the tenant still has %v bytes", left)
	}
	s.hits(0, asAlice)
	s.hits(768, asBob)
	s.hits(768, "")
	if strings.Contains(s.logged(), "alice") {
		t.Errorf("the log has the salt:\n%s", s.logged())
	}

	s.stop()
	purge(t, refusingURL(t), append(config, "--salt=bob"), 0, "No server is running at", `"slow/disk" held 36 KiB, and now holds 24 KiB`)
	last := startServe(t, config...)
	last.hits(0, asBob)
	last.hits(768, asAlice)
}

func TestPurgeSaysWhichChildCannotTellTenantsApart(t *testing.T) {
	t.Parallel()
	config := []string{
		"--connector=multi",
		"--set=connector.options.connectors=[{name: offloading, id: near}, {name: mount, id: far, options: {dir: " + t.TempDir() + "}}]",
	}
	s := startProgram(t, "kvhost", []string{"PATH=" + os.Getenv("PATH")}, config...)
	s.hits(0, asAlice)
	s.awaitStored(3)
	purge(t, s.url, append(config, "--salt=alice"), 1, "Emptied the whole prefix cache", `"near/memory" held 6.\d KiB, and now holds 0 B`,
		`child "near" was cleared of the tenant`, `child "far" was not cleared of the tenant: .*cannot tell tenants apart`)
}

func TestPurgeSparesAServerThatItWasNotMeantFor(t *testing.T) {
	t.Parallel()
	s := startServe(t)
	s.hits(0, "")
	disk := "--set=connector.options.disk={path: " + t.TempDir() + ", size: 8MiB}"
	purge(t, s.url, []string{disk, "--namespace=other"}, 0, `was left alone: it serves namespace "default"`, `Purged namespace "other"`)
	purge(t, s.url, []string{disk}, 1, "its connector has other settings; use --server", `Purged namespace "default" of connector "offloading"\.`)
	purge(t, s.url, []string{disk, "--offline"}, 0, `\APurged`)
	purge(t, s.url, []string{"--salt="}, 2, "it is empty")
	for _, body := range []string{`{"salt": "alice"}`, `{"cache_salt": ""}`, `{"cache_salt": null}`, `{"cache_salt": 7}`, "alice"} {
		s.expect(http.StatusBadRequest, "/admin/purge", body)
	}
	s.expect(http.StatusBadRequest, "/admin/purge?cache_salt=alice", "{}")
	s.hits(768, "")

	// Servers that are named are purged whatever their connector, and one's failure spares no other.
	down := refusingURL(t)
	purge(t, down, []string{disk, "--server=" + down, "--server=" + s.url}, 1, "the server at "+down+" was not purged", "Purged .* at "+s.url)
	s.hits(0, "")
}

func TestPurgeClaimsNothingThatItDidNotDo(t *testing.T) {
	t.Parallel()
	purge(t, refusingURL(t), nil, 1, `nothing was purged: connector "offloading" keeps chunks only inside a running host`)

	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a redirect was followed") }))
	defer elsewhere.Close()
	for _, handler := range []http.Handler{
		http.NotFoundHandler(),
		http.RedirectHandler(elsewhere.URL, http.StatusTemporaryRedirect),
		http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"success": true}`) }),
	} {
		stranger := httptest.NewServer(handler)
		purge(t, stranger.URL, nil, 1, "an older kvhost or another program")
		stranger.Close()
	}
}
