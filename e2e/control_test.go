package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/kvhost/kvhost/internal/testkit"
)

func (s *server) pid() string { return fmt.Sprint(s.cmd.Process.Pid) }

type hostStatus struct {
	Tenants []struct {
		Source, Tenant string
		Bytes          float64
	}
}

func (s *server) adminStatus() (status hostStatus) {
	s.must(json.Unmarshal(s.expect(http.StatusOK, "/admin/status", ""), &status))
	return status
}

// ask sends a prompt of whole chunks of these letters and five tokens more, and returns the reply's id.
func (s *server) ask(chunks, fields string) string {
	s.t.Helper()
	prompt := ""
	for _, letter := range chunks {
		prompt += strings.Repeat(string(letter), 256)
	}
	var reply struct{ ID string }
	s.must(json.Unmarshal(s.expect(http.StatusOK, "/v1/completions", fmt.Sprintf(`{"prompt": "%s....."%s}`, prompt, fields)), &reply))
	return reply.ID
}

// misses asks with an empty prefix cache, and expects the receipt's missed tokens but for the last five.
func (s *server) misses(chunks, fields string, want map[string]int) string {
	s.t.Helper()
	s.expect(http.StatusOK, resetLocal, "{}")
	id := s.ask(chunks, fields)
	var explanation struct {
		Receipts []struct {
			Missed map[string]int `json:"missed_tokens"`
		}
	}
	text := s.expect(http.StatusOK, "/admin/explain?id="+id, "")
	s.must(json.Unmarshal(text, &explanation))
	got := explanation.Receipts[0].Missed
	if delete(got, "too_short"); !maps.Equal(got, want) {
		s.t.Fatalf("%s: want the misses %v in %s", chunks, want, text)
	}
	return id
}

func TestStatusShowsEachOfThisUsersHosts(t *testing.T) {
	t.Parallel()
	operate(t, "status", 1, "no host is running")
	first := startServe(t, "--set=connector.options.disk={size: 8MiB, path: "+t.TempDir()+"}", "--served-model-name=a\x1b[2J")
	second := startServe(t, "--connector=none")
	first.hits(0, asAlice)
	first.awaitStored(3)
	first.misses("xxx", asAlice, nil)
	first.until("the disk has them", func() bool { return first.metric("kvhost_tier_bytes", `tier="disk"`) == 12<<10 })

	output := operate(t, "status", 0, "Host "+first.pid()+": kvhost serve at 127", "Host "+second.pid(), "offloading, healthy", `disk +ok +12 KiB of 8.0 MiB`,
		`Requests: +2, with 1,546 prompt tokens: 0% in the engine's cache, 50% loaded, 50% computed`, "there is no connector")
	output = append(output, operate(t, "status --json --pid "+first.pid(), 0, `\A\{"pid":`+first.pid()+`,.*"loaded_tokens":\{"memory":768\}.*\n\z`)...)
	if regexp.MustCompile("alice|\x1b").Match(output) {
		t.Errorf("a salt or an escape is in %q", output)
	}
	operate(t, "status --server "+second.url, 0, `\AHost `+second.pid())
	operate(t, "status --pid 1", 1, "no host of this user has the pid 1")
	operate(t, "record "+filepath.Join(t.TempDir(), "trace"), 2, "choose with --pid")
}

func TestAKilledHostIsNotListedAndAnOpenDirectoryIsNotTrusted(t *testing.T) {
	t.Parallel()
	killed := operatorCommand(t, "serve", "--listen=127.0.0.1:0", "--connector=none")
	awaitLine(t, killed, "Serving")
	operate(t, "status", 0, fmt.Sprint("Host ", killed.Process.Pid))
	_, _ = killed.Process.Kill(), killed.Wait()
	operate(t, "status", 1, "no host is running")

	dir := filepath.Join(ownRoot(t), "run/kvhost")
	if err := os.Chmod(dir, 0o777); err != nil {
		t.Fatal(err)
	}
	s := startServe(t)
	s.hits(0, "")
	operate(t, "status", 1, "is not this user's alone")
	if sockets, _ := os.ReadDir(dir); len(sockets) > 0 || !strings.Contains(s.logged(), "will not find this host") {
		t.Errorf("it has %v, and the log says %s", sockets, s.logged())
	}
}

// awaitLine starts a command, and returns once its first line on stderr has come.
func awaitLine(t *testing.T, cmd *exec.Cmd, want string) {
	t.Helper()
	stderr, _ := cmd.StderrPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	if line, err := bufio.NewReader(stderr).ReadString('\n'); !strings.Contains(line, want) {
		t.Fatalf("got %q and %v, want %s", line, err, want)
	}
}

func TestExplainTellsWhatBecameOfEachPrefix(t *testing.T) {
	t.Parallel()
	s := startServe(t, "--set=connector.options={memory_chunks: 4, eviction: lru}")
	s.misses("ab", asAlice, map[string]int{"new": 512})
	s.awaitStored(2)
	operate(t, "explain "+s.misses("abc", asAlice, map[string]int{"new": 256}), 0, `512 +66% +loaded +came from memory`, "The hit ended with new")
	s.awaitStored(3)
	s.misses("wxyz", asBob, map[string]int{"new": 1024})
	s.awaitStored(7)
	s.misses("abcd", asAlice, map[string]int{"evicted": 768, "new": 256})
	s.awaitStored(11)
	operate(t, "explain", 0, "The latest 4 requests", "What would help most: 23% of prompt tokens were evicted before their reuse")

	purge(t, s.url, []string{"--salt=alice"}, 0)
	s.misses("ab", asAlice, map[string]int{"purged": 512})
	s.misses("wx", asBob, map[string]int{"evicted": 512})
	s.awaitStored(15)
	operate(t, "reload --force", 0, "Reloaded host "+s.pid()+". Its connector was replaced")
	s.misses("ab", asAlice, map[string]int{"lost": 512})
	s.misses("ab", `, "kv_transfer_params": {"max_load_tokens": 0, "max_offload_tokens": 0}`, map[string]int{"off": 517})
	operate(t, "explain cmpl", 1, "no host has a receipt")
	if got := s.metric("kvhost_missed_tokens_total", `reason="evicted"`); got != 768+512 {
		t.Errorf("%v tokens are counted as evicted", got)
	}
}

func TestExplainNamesTheSettingsThatDiffer(t *testing.T) {
	t.Parallel()
	disk := "--set=connector.options.disk={size: 8MiB, path: " + t.TempDir() + "}"
	serve := func(revision string) string {
		s := startServe(t, disk, "--set=model.revision="+revision)
		defer s.stop()
		id := s.ask("a", "")
		s.until("it has stored or loaded", func() bool {
			return s.metric("vllm:kv_offload_store_bytes_total")+s.metric("vllm:kv_offload_load_bytes_total") > 0
		})
		return string(operate(t, "explain "+id, 0))
	}
	serve("one")
	if got := serve("two"); !regexp.MustCompile(`differ in:\n +model.revision: +two here, one in the store\n\z`).MatchString(got) {
		t.Errorf("got\n%s", got)
	}
	if got := serve("one"); strings.Contains(got, "differ") {
		t.Errorf("got\n%s", got)
	}
}

func TestAnIdleHostNoticesAFrozenConnector(t *testing.T) {
	t.Parallel()
	s := startServe(t, "--set=connector.job_timeout=200ms")
	plugin := s.pluginPID()
	s.must(syscall.Kill(plugin, syscall.SIGSTOP))
	s.until("it is unhealthy", func() bool { return s.metric("kvhost_connector_healthy", `tier=""`) == 0 })
	operate(t, "status", 0, "UNHEALTHY", "Last error: .*timed out")
	s.must(syscall.Kill(plugin, syscall.SIGCONT))
	s.until("it is healthy", func() bool { return s.metric("kvhost_connector_healthy", `tier=""`) == 1 })
}

func TestAFrozenHostHoldsUpNoCommand(t *testing.T) {
	t.Parallel()
	s := startServe(t)
	thaw := testkit.Freeze(t, s.cmd.Process.Pid)
	defer thaw()
	var commands sync.WaitGroup
	for _, command := range []string{"status", "explain", "reload", "purge"} {
		cmd := operatorCommand(t, command, "--pid", s.pid())
		commands.Go(func() {
			if output, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(output), "it did not answer") {
				t.Errorf("%s: got %v and %s", command, err, output)
			}
		})
	}
	commands.Wait()
}

func TestARecordingIsInOrderAndPlans(t *testing.T) {
	t.Parallel()
	s := startServe(t)
	path := filepath.Join(t.TempDir(), "traffic.jsonl")
	record := operatorCommand(t, "record", path)
	awaitLine(t, record, "Recording host "+s.pid())
	s.ask("ab", asAlice)
	s.ask("ac", asAlice)
	s.ask("ab", asBob)
	s.until("all are written", func() bool { return strings.Count(readFile(t, path), "\n") == 3 })
	s.must(record.Process.Signal(os.Interrupt))
	s.must(record.Wait())

	var ids [][]int64
	for text := range strings.Lines(readFile(t, path)) {
		var line struct {
			HashIDs []int64 `json:"hash_ids"`
		}
		s.must(json.Unmarshal([]byte(text), &line))
		ids = append(ids, line.HashIDs)
	}
	if distinct := slices.Compact(slices.Sorted(slices.Values(slices.Concat(ids...)))); ids[0][0] != ids[1][0] || len(distinct) != 8 {
		t.Errorf("only the first two prompts start alike, and the ids are %v", ids)
	}
	recorded := readFile(t, path)
	if !strings.Contains(recorded, `"measured":{"engine":"kvhost serve"`) || strings.Contains(recorded, "alice") {
		t.Errorf("got %s", recorded)
	}
	operate(t, "plan "+path, 0)
	if operate(t, "record "+path, 2, "exists"); readFile(t, path) != recorded {
		t.Error("a second recording has changed the first")
	}
}

func TestAReloadDoesNotTradeAStoreThatWorksForOneThatDoesNot(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "kvhost.yaml")
	configure := func(dir string) {
		writeFile(t, path, "connector: {name: multi, options: {connectors: [{name: mount, id: far, options: {dir: "+dir+"}}]}}")
	}
	configure(t.TempDir())
	s := startProgram(t, kvhost(t), []string{"PATH=" + os.Getenv("PATH")}, "--config="+path)
	s.until("the store has reported", func() bool { return s.metric("kvhost_connector_healthy", `tier="far"`) == 1 })
	before := s.pluginPID()
	configure(filepath.Join(t.TempDir(), "mistyped"))
	operate(t, "reload", 1, `"far" works now, and not with the new settings: .*not mounted`)
	operate(t, "status", 0, "Reload FAILED", "multi, healthy")
	if s.pluginPID() != before {
		t.Error("the connector was replaced")
	}
	for range 2 {
		operate(t, "reload --stop-first", 1, `"far" works now, and not with the new settings`)
	}
	s.until("the old one is back", func() bool { return s.metric("kvhost_connector_healthy", `tier="far"`) == 1 })
	operate(t, "reload --force", 0)
	operate(t, "status", 0, `far +DOWN`)
}
