package e2e

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

// buildDir holds the program while the tests run.
var buildDir string

// TestMain also puts this binary on PATH as an outsider's connector.
func TestMain(m *testing.M) {
	testscript.Main(withBuildDir{m}, map[string]func(){mountProgram: serveMount})
}

type withBuildDir struct{ *testing.M }

func (m withBuildDir) Run() int {
	var err error
	if buildDir, err = os.MkdirTemp("", "kvhost-e2e"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(buildDir)
	return m.M.Run()
}

// kvhost returns the path of the program, which the first call builds.
func kvhost(t *testing.T) string {
	t.Helper()
	if err := build(); err != nil {
		t.Fatal(err)
	}
	return filepath.Join(buildDir, "kvhost")
}

var build = sync.OnceValue(func() error {
	// go test repeats a cached result unless a file that the tests looked at has changed.
	for _, dir := range []string{"../cmd", "../config", "../host", "../plugins", "../sdk"} {
		if err := filepath.WalkDir(dir, func(_ string, _ fs.DirEntry, err error) error { return err }); err != nil {
			return err
		}
	}
	output, err := exec.Command("go", "build", fmt.Sprint("-race=", underRace()), "-o", buildDir, "../cmd/kvhost").CombinedOutput()
	if err != nil {
		return fmt.Errorf("building kvhost: %w\n%s", err, output)
	}
	return nil
})

func underRace() bool {
	info, _ := debug.ReadBuildInfo()
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

func skipUnderRace(t *testing.T) {
	if underRace() {
		t.Skip("the race detector takes memory of its own")
	}
}

// patient keeps a loaded machine from turning lookups into misses.
const patient = "KVHOST_CONNECTOR_LOOKUP_TIMEOUT=30s"

// noRaceSleep saves the second that a -race binary waits at each exit.
const noRaceSleep = "GORACE=atexit_sleep_ms=0"

var roots sync.Map

// ownRoot is one directory for all of a test's processes.
func ownRoot(t *testing.T) string {
	root, _ := roots.LoadOrStore(t, t.TempDir())
	return root.(string)
}

// ownDirectories lets a test's commands find its own hosts and stores, and no others.
func ownDirectories(t *testing.T) []string {
	return []string{"XDG_RUNTIME_DIR=" + filepath.Join(ownRoot(t), "run"), "XDG_CACHE_HOME=" + filepath.Join(ownRoot(t), "cache")}
}

func operatorCommand(t *testing.T, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), kvhost(t), args...)
	cmd.Env = append(ownDirectories(t), noRaceSleep)
	return cmd
}

// operate runs a command, and expects its status and patterns in its output.
func operate(t *testing.T, command string, status int, patterns ...string) []byte {
	t.Helper()
	cmd := operatorCommand(t, strings.Fields(command)...)
	output, _ := cmd.CombinedOutput()
	if got := cmd.ProcessState.ExitCode(); got != status {
		t.Fatalf("%s: got status %d, want %d\n%s", command, got, status, output)
	}
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).Match(output) {
			t.Errorf("%s: want %s in\n%s", command, pattern, output)
		}
	}
	return output
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func writeFile(t *testing.T, path, text string) {
	t.Helper()
	if err := errors.Join(os.WriteFile(path+".new", []byte(text), 0o700), os.Rename(path+".new", path)); err != nil {
		t.Fatal(err)
	}
}

// configFile writes a configuration with a connector's settings, and returns its path.
func configFile(t *testing.T, connector string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "kvhost.yaml")
	writeFile(t, path, "connector: {"+connector+"}")
	return path
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
