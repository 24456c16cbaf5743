package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kvhost/kvhost/internal/testkit"
	"github.com/kvhost/kvhost/sdk"
)

// mount is an outsider's connector. Its store is a directory, and is down while that is absent.
type mount struct {
	Dir   string `json:"dir"`
	Token string `json:"token" secret:"true"`
	// Socket, if set, is listened on, which only one process can do.
	Socket string `json:"socket"`
}

const mountProgram = "kvhost-connector-mount"

func serveMount() {
	sdk.Serve(sdk.NewPlugin("mount", "keeps chunks in a directory", mount{}, func(ctx context.Context, _ sdk.Env, m mount) (sdk.Connector, error) {
		if m.Socket != "" {
			listener, err := new(net.ListenConfig).Listen(ctx, "unix", "@"+m.Socket)
			if err != nil {
				return nil, err
			}
			context.AfterFunc(ctx, func() { _ = listener.Close() })
		}
		return sdk.KeyByKey(m, 2), m.reach()
	}))
}

func (m mount) reach() error {
	if _, err := os.Stat(m.Dir); err != nil {
		return fmt.Errorf("%w: the share is not mounted (token %s)", sdk.ErrUnavailable, m.Token)
	}
	return nil
}

func (m mount) file(key sdk.Key) string { return filepath.Join(m.Dir, key.String()) }

func (m mount) Has(_ context.Context, key sdk.Key) (bool, error) {
	_, err := os.Stat(m.file(key))
	return err == nil, m.reach()
}

func (m mount) Get(_ context.Context, key sdk.Key, into io.Writer) (bool, error) {
	value, err := os.ReadFile(m.file(key))
	if err != nil {
		return false, err
	}
	_, err = into.Write(value)
	return true, err
}

func (m mount) Put(_ context.Context, key sdk.Key, from *io.SectionReader) error {
	value, err := io.ReadAll(from)
	return errors.Join(err, m.reach(), os.WriteFile(m.file(key), value, 0o600))
}

func (m mount) Remove(_ context.Context, key sdk.Key) error { return os.RemoveAll(m.file(key)) }

// newMount returns the settings of a mount whose store is down, and the directory that brings it up.
func newMount(t *testing.T) (spec, dir string) {
	t.Helper()
	program, err := exec.LookPath(mountProgram)
	if err != nil {
		t.Fatal(err)
	}
	dir = filepath.Join(t.TempDir(), "share")
	return fmt.Sprintf("path: %s, options: {dir: %s, token: open-sesame}", program, dir), dir
}

func underMulti(child string) string {
	return "name: multi, options: {connectors: [{name: offloading}, {" + child + "}]}"
}

type health struct {
	Source      string
	Healthy     bool
	LastError   string    `json:"last_error"`
	LastErrorAt time.Time `json:"last_error_at"`
	Stores      []health
}

func (s *server) health() health {
	var status struct{ Connector health }
	s.must(json.Unmarshal(s.expect(http.StatusOK, "/status", ""), &status))
	return status.Connector
}

func (s *server) awaitHealthy(want bool) {
	s.t.Helper()
	s.until(fmt.Sprint("healthy is ", want), func() bool {
		return s.health().Healthy == want && (s.metric("kvhost_connector_healthy", `tier=""`) == 1) == want
	})
}

func (s *server) awaitLogged(text string, times int) {
	s.t.Helper()
	s.until(fmt.Sprintf("the log has %q %d times", text, times), func() bool { return strings.Count(s.logged(), text) == times })
}

func TestServeStartsWithoutAStoreThatIsDown(t *testing.T) {
	t.Parallel()
	for name, wrap := range map[string]func(string) string{
		"alone":  func(spec string) string { return spec },
		"multi":  underMulti,
		"faulty": func(spec string) string { return "name: faulty, options: {connector: {" + spec + "}}" },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			spec, dir := newMount(t)
			s := startServe(t, "--config", configFile(t, wrap(spec)))
			want := s.hits(0, "")
			s.awaitHealthy(false) // That of multi's children comes with its statistics, which nothing waits for.
			if h := s.health(); h.Healthy || !strings.Contains(h.LastError, "not mounted (token (secret))") || h.LastErrorAt.IsZero() {
				t.Errorf("got %+v", h)
			}
			if name == "multi" {
				s.awaitStored(3)
				s.expect(http.StatusOK, resetLocal, "{}")
				s.hits(768, "")
				if stores := s.health().Stores; !stores[0].Healthy || stores[len(stores)-1].Source != "mount" || stores[len(stores)-1].Healthy {
					t.Errorf("got %+v", stores)
				}
			}
			s.must(os.Mkdir(dir, 0o700))
			s.awaitHealthy(true)
			s.awaitLogged("the process is running again", 1)
			if got := s.hits(0, `, "cache_salt": "later"`); got != want {
				t.Errorf("got %q, want %q", got, want)
			}
			s.until("the store has the chunks", func() bool { files, _ := os.ReadDir(dir); return len(files) == 3 })
		})
	}
}

func TestWhatStillFailsAtTheStart(t *testing.T) {
	t.Parallel()
	spec, _ := newMount(t)
	const noS3 = "name: s3, options: {endpoint: 'http://127.0.0.1:1', region: here, bucket: bucket, access_key: name, secret_key: secret}"
	for name, c := range map[string]struct{ command, connector, want string }{
		"required":           {"serve", spec + ", required: true", "not mounted"},
		"required child":     {"serve", underMulti(spec + ", required: true"), "not mounted"},
		"required multi":     {"serve", underMulti(spec) + ", required: true", `"multi/mount": its store is down`},
		"required s3":        {"serve", noS3 + ", required: true", "does not answer"},
		"bad option":         {"serve", strings.Replace(spec, "token", "tken", 1), "tken"},
		"bad child":          {"serve", underMulti(spec + "}, {name: offloading, options: {memry: 1}"), "memry"},
		"bad wrapped option": {"serve", "name: faulty, options: {connector: {options: {memry: 1}}}", "memry"},
		"check":              {"check", spec, "not mounted"},
		"check under multi":  {"check", underMulti(spec), "not mounted"},
		"check s3":           {"check", noS3, "does not answer"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			cmd := exec.CommandContext(ctx, kvhost(t), c.command, "--set=server.listen=127.0.0.1:0", "--log-level=off", "--config", configFile(t, c.connector))
			cmd.Env = []string{noRaceSleep}
			if out, err := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != 2 || !strings.Contains(string(out), c.want) {
				t.Errorf("got %v: %s", err, out)
			}
		})
	}
}

func TestEveryOutageAndRecoveryIsSeen(t *testing.T) {
	t.Parallel()
	for name, wrap := range map[string]func(string) string{"alone": func(spec string) string { return spec }, "multi": underMulti} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			spec, dir := newMount(t)
			s := &server{t: t}
			s.must(os.Mkdir(dir, 0o700))
			s = startServe(t, "--config", configFile(t, wrap(spec)))
			for outage := 1; outage <= 3; outage++ {
				s.must(os.RemoveAll(dir))
				s.hits(0, fmt.Sprintf(`, "cache_salt": "%d", "kv_transfer_params": {"max_offload_tokens": 0}`, outage))
				s.awaitHealthy(false)
				s.awaitLogged("calls are failing", outage)
				if s.metric("kvhost_connector_last_error_timestamp_seconds", `class="unavailable"`, `tier=""`) == 0 {
					t.Error("the metrics have no last error")
				}
				// No request comes, so only a probe can tell.
				s.must(os.Mkdir(dir, 0o700))
				s.awaitHealthy(true)
				s.awaitLogged("calls work again", outage)
			}
			if h := s.health(); !strings.Contains(h.LastError, "not mounted") || strings.Contains(s.logged(), "open-sesame") {
				t.Errorf("got %+v\n%s", h, s.logged())
			}
		})
	}
}

func TestTheReasonOfOneFailedChunkIsShown(t *testing.T) {
	t.Parallel()
	spec, dir := newMount(t)
	s := &server{t: t}
	s.must(os.Mkdir(dir, 0o700))
	s = startServe(t, "--config", configFile(t, "name: multi, options: {connectors: [{"+spec+"}]}"))
	s.hits(0, "")
	s.awaitStored(3)
	files, err := filepath.Glob(dir + "/*")
	s.must(errors.Join(err, os.Remove(files[0]), os.Mkdir(files[0], 0o700)))
	s.expect(http.StatusOK, resetLocal, "{}")
	s.expect(http.StatusOK, "/v1/completions", threeChunks(""))
	s.until("the reason is shown", func() bool { return strings.Contains(s.health().LastError, "is a directory") })
}

func TestBuiltInConnectorsOutliveTheProgramsFile(t *testing.T) {
	t.Parallel()
	s := &server{t: t}
	program := filepath.Join(t.TempDir(), "kvhost")
	s.must(exec.CommandContext(t.Context(), "cp", kvhost(t), program).Run())
	s = startProgram(t, program, nil, "--config", configFile(t, underMulti("name: offloading")))
	for i, change := range []func(){
		func() { s.must(os.Remove(program)) },
		func() { writeFile(t, program, "half of an upgrade") },
	} {
		change()
		killed := s.pluginPID()
		testkit.Signal(t, killed, syscall.SIGKILL)
		s.until("it is back", func() bool { pid := s.pluginPID(); return pid != 0 && pid != killed })
		s.awaitHealthy(true)
		s.awaitLogged("the process is running again", i+1)
	}
}

func TestADiskThatFailsBehindMemoryIsSeen(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "kv")
	s := startServe(t, "--set=connector.options.disk={path: "+dir+", size: 8MiB}")
	s.must(errors.Join(os.RemoveAll(dir), os.WriteFile(dir, nil, 0o600)))
	s.hits(0, "")
	s.awaitHealthy(false)
	if disk := s.health().Stores[0]; disk.Source != "disk" || !strings.Contains(disk.LastError, "not a directory") {
		t.Errorf("got %+v", disk)
	}
	s.must(os.Remove(dir))
	s.hits(0, `, "cache_salt": "later"`)
	s.awaitHealthy(true)
}

func TestAnotherEngineStartsWithoutAStoreThatIsDown(t *testing.T) {
	t.Parallel()
	spec, dir := newMount(t)
	s := &server{t: t}
	rows, err := os.Create(filepath.Join(t.TempDir(), "rows"))
	s.must(err)
	defer rows.Close()
	s.must(rows.Truncate(1 << 20))
	cmd := exec.CommandContext(t.Context(), kvhost(t), "bridge", "--config", configFile(t, spec))
	cmd.ExtraFiles = []*os.File{rows}
	requests, err := cmd.StdinPipe()
	s.must(err)
	reports, err := cmd.StdoutPipe()
	s.must(errors.Join(err, cmd.Start()))
	fmt.Fprintln(requests, `{"identity": "test", "revision": "1", "row_bytes": 65536, "segments": [{"fd": 3, "bytes": 1048576}]}`)

	decoder := json.NewDecoder(reports)
	isUp := func() bool {
		for {
			var report struct {
				Error  string
				Status *struct{ Up bool }
			}
			if s.must(decoder.Decode(&report)); report.Error != "" {
				t.Fatal(report.Error)
			} else if report.Status != nil {
				fmt.Fprintln(requests, `[{"op": "ping"}]`)
				return report.Status.Up
			}
		}
	}
	if isUp() {
		t.Error("it is up without its store")
	}
	s.must(os.Mkdir(dir, 0o700))
	s.until("the connector is up", isUp)
	s.must(errors.Join(requests.Close(), cmd.Wait()))
}
