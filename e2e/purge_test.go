package e2e

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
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
	cmd := exec.Command(kvhost(t), append([]string{"purge", "--set=server.listen=" + strings.TrimPrefix(url, "http://")}, args...)...)
	cmd.Env = append(ownDirectories(t), noRaceSleep)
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

	purge(t, s.url, []string{"--server=" + s.url}, 1, "was not purged: it wants its key")
	s.hits(768, "")
	purge(t, s.url, []string{"--server=" + s.url, "--set=server.admin_key=sesame"}, 0,
		"Emptied the whole prefix cache of the server at "+s.url, `Purged namespace "default"`, `"memory" held 6.\d KiB, and now holds 0 B`)
	s.hits(0, "")
}

func TestPurgeFindsHostsAtAnyAddress(t *testing.T) {
	t.Parallel()
	hosts := []*server{startServe(t, "--set=server.admin_key=sesame"), startServe(t, "--set=connector.options.memory=8MiB")}
	for _, s := range hosts {
		s.hits(0, "")
		s.awaitStored(3)
	}
	purge(t, refusingURL(t), nil, 0, `(?s)Purged .* in host.*Purged .* in host`)
	purge(t, refusingURL(t), []string{"--pid", hosts[0].pid()}, 0, `\A.*\nFound no chunks to purge for namespace "default".*\n\z`)
	for _, s := range hosts {
		s.hits(0, "")
	}
}

func TestPurgeFindsTheEnginesDefaultStore(t *testing.T) {
	t.Parallel()
	disk := "--set=connector.options.disk={size: 8MiB, path: " + filepath.Join(ownRoot(t), "cache/kvhost/kv") + "}"
	s := startServe(t, disk)
	s.hits(0, "")
	s.stop()
	const noHost = `Found no running host of this user in \S+/run/kvhost\. .*\n`
	purge(t, refusingURL(t), nil, 0, `\A`+noHost+`Purged .*cache/kvhost/kv\.\n  "disk" held 12 KiB, and now holds 0 B\.\n\z`)
	purge(t, refusingURL(t), nil, 0, `\A`+noHost+`Found no chunks to purge.*\n\z`)
	startServe(t, disk).hits(0, "")
}

func TestPurgeMakesNoDirectory(t *testing.T) {
	t.Parallel()
	mistyped := filepath.Join(t.TempDir(), "kvv")
	purge(t, refusingURL(t), []string{"--set=connector.options.disk.path=" + mistyped}, 1, "nothing was purged.*kvv: no such file")
	if _, err := os.Stat(mistyped); err == nil {
		t.Error("it has made the directory")
	}
}

func TestPurgeErasesOneTenantThroughMulti(t *testing.T) {
	t.Parallel()
	config := []string{
		// multi gives up a refill that takes a hundredth of the job timeout.
		"--connector=multi", "--set=connector.job_timeout=1h",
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
		for _, tenant := range s.adminStatus().Tenants {
			if tenant.Tenant == alicesLabel && tenant.Source == tier {
				return tenant.Bytes
			}
		}
		return 0
	}
	s.until("both children count the tenant", func() bool { return alicesBytes("fast/memory") > 0 && alicesBytes("slow/disk") == 3*4096 })

	for _, path := range []string{"/metrics", "/status"} {
		if strings.Contains(string(s.expect(http.StatusOK, path, "")), alicesLabel) {
			t.Errorf("%s confirms a guessed salt", path)
		}
	}

	salt := filepath.Join(t.TempDir(), "salt")
	writeFile(t, salt, "\ufeffalice\r\n")
	purge(t, s.url, append(config, "--salt-file="+salt), 0, "Purged tenant "+alicesLabel, `"slow/disk" held 36 KiB, and now holds 24 KiB`)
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
	purge(t, refusingURL(t), append(config, "--salt=bob"), 0, `"slow/disk" held 36 KiB, and now holds 24 KiB`)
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
	s := startProgram(t, kvhost(t), []string{"PATH=" + os.Getenv("PATH")}, config...)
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
	purge(t, s.url, []string{disk, "--namespace=other"}, 0, `Left host \d+ alone: it serves namespace "default"`, `Found no chunks .* "other"`)
	purge(t, s.url, []string{disk}, 0, `Left host \d+ alone: its connector has other settings`)
	purge(t, s.url, []string{"--connector=faulty"}, 1, "its connector has other settings; use --pid "+s.pid())
	purge(t, s.url, []string{disk, "--offline"}, 0, `Not emptied: the memory of host `+s.pid())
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
		http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) }),
		http.RedirectHandler(elsewhere.URL, http.StatusTemporaryRedirect),
		http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"success": true}`) }),
	} {
		stranger := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Authorization") != "" || r.ContentLength != 0 {
				t.Errorf("%s told another program the key or the salt", r.URL)
			}
			handler.ServeHTTP(w, r)
		}))
		purge(t, stranger.URL, []string{"--set=server.admin_key=sesame", "--salt=alice"}, 1, "an older kvhost or another program")
		stranger.Close()
	}
}

func TestPurgeTriesTheStoresThatAHostOnTheSameDiskLacks(t *testing.T) {
	t.Parallel()
	near := onlyDisk(t.TempDir())
	s := startServe(t, "--set=connector.options="+near)
	both := []string{
		"--connector=multi", "--set=connector.plugin_dirs=" + strings.Split(os.Getenv("PATH"), ":")[0],
		"--set=connector.options.connectors=[{name: offloading, options: " + near + "}, {name: mount, id: far, options: {dir: " + t.TempDir() + "}}]",
	}
	purge(t, s.url, both, 1, "Purged .* in host "+s.pid(), `child "far" was not`)
}

func TestPurgingATenantWithoutTheHostsSecretFails(t *testing.T) {
	t.Parallel()
	disk := "--set=connector.options=" + onlyDisk(t.TempDir())
	storesThree(t, disk, oneSecret)
	purge(t, refusingURL(t), []string{disk, "--salt=alice"}, 1, "had a cache.secret")
	purge(t, refusingURL(t), []string{disk, "--salt=alice", "--namespace=other"}, 0)
	purge(t, refusingURL(t), []string{disk, "--salt=alice", oneSecret}, 0, "now holds 0 B")
}

func TestPurgingADiskSparesTheOtherStoresOfAHostOnIt(t *testing.T) {
	t.Parallel()
	near, far := t.TempDir(), t.TempDir()
	both := []string{
		"--connector=multi",
		"--set=connector.options.connectors=[{name: offloading, id: near, options: " + onlyDisk(near) + "}, {name: offloading, id: far, options: " + onlyDisk(far) + "}]",
	}
	s := startServe(t, both...)
	s.hits(0, "")
	s.until("both have the chunks", func() bool { return len(storedValues(t, near))+len(storedValues(t, far)) == 6 })
	purge(t, s.url, []string{"--set=connector.options=" + onlyDisk(near)}, 1, "Purged .* in "+near, "other stores too; use --pid "+s.pid())
	if inNear, inFar := len(storedValues(t, near)), len(storedValues(t, far)); inNear != 0 || inFar != 3 {
		t.Errorf("the disk that was named has %d chunks, and the other %d", inNear, inFar)
	}
	purge(t, s.url, both, 0, "Purged .* in host "+s.pid())
}

func TestPurgeTellsAHostsOtherStoresByItsSettings(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	mount, share := newMount(t)
	if err := os.Mkdir(share, 0o700); err != nil {
		t.Fatal(err)
	}
	withDisk := func(options string) []string {
		return []string{"--connector=multi", "--set=connector.options.connectors=[{name: offloading, options: " + options + "}, {id: far, " + mount + "}]"}
	}
	// An engine makes these of the settings in the last line.
	s := startServe(t, withDisk("{memory: 0, disk: {direct: true, size: 8MiB, path: "+dir+"}}")...)
	purge(t, s.url, []string{"--set=connector.options=" + onlyDisk(dir)}, 1, "other stores too")
	purge(t, s.url, withDisk("{disk: {size: 8MiB, path: "+dir+"}}"), 1, "Emptied the whole prefix cache of host "+s.pid(), `child "far" was not`)
}
