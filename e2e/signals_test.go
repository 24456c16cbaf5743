package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kvhost/kvhost/host"
	"github.com/kvhost/kvhost/internal/testkit"
)

// pipedReplay is a kvhost that reads its trace from the test, which can thus act
// in mid-run without racing it.
type pipedReplay struct {
	t              *testing.T
	cmd            *exec.Cmd
	trace          io.WriteCloser
	stdout, stderr bytes.Buffer
	tempDir        string
}

func startReplay(t *testing.T, args ...string) *pipedReplay {
	t.Helper()
	// Unlike t.TempDir, short enough to hold a socket.
	tempDir, err := os.MkdirTemp("", "kvhost")
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	r := &pipedReplay{t: t, tempDir: tempDir}
	r.cmd = exec.CommandContext(ctx, kvhost(t), append([]string{"replay", "-", "--json", "--concurrency=1"}, args...)...)
	r.cmd.Env = []string{patient, noRaceSleep, smallPool, "TMPDIR=" + tempDir}
	r.cmd.Stdout, r.cmd.Stderr, r.cmd.SysProcAttr = &r.stdout, &r.stderr, &syscall.SysProcAttr{Setpgid: true}
	if r.trace, err = r.cmd.StdinPipe(); err == nil {
		err = r.cmd.Start()
	}
	t.Cleanup(func() {
		cancel()
		_ = r.cmd.Wait()
		_ = os.RemoveAll(tempDir)
	})
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// batch is well above what the host reads ahead.
const batch = 64

// feed sends a batch of requests. Each is padded to fill a pipe, so that when the
// last is written the first ones have run.
func (r *pipedReplay) feed() *pipedReplay {
	r.t.Helper()
	for _, line := range revisits(batch) {
		if _, err := fmt.Fprintf(r.trace, "%-*s\n", 64<<10, line); err != nil {
			r.t.Fatalf("the host stopped reading (%v): %v\n%s", r.cmd.Wait(), err, &r.stderr)
		}
	}
	return r
}

func (r *pipedReplay) finish() host.Report {
	r.t.Helper()
	_ = r.trace.Close()
	return r.wait(0)
}

func (r *pipedReplay) wait(status int) (report host.Report) {
	r.t.Helper()
	if err := r.cmd.Wait(); r.cmd.ProcessState.ExitCode() != status {
		r.t.Fatalf("got %v, want exit status %d\n%s", err, status, &r.stderr)
	}
	if err := json.Unmarshal(r.stdout.Bytes(), &report); err != nil {
		r.t.Fatal(err)
	}
	return report
}

// descendants lists the processes below pid, each before its own.
func descendants(pid int) (pids []int) {
	stats, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, stat := range stats {
		child, _ := strconv.Atoi(filepath.Base(filepath.Dir(stat)))
		if _, parent := processState(child); parent == pid {
			pids = append(append(pids, child), descendants(child)...)
		}
	}
	return pids
}

func processState(pid int) (alive bool, parent int) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return false, 0
	}
	var state string
	_, _ = fmt.Sscan(string(stat[bytes.LastIndexByte(stat, ')')+1:]), &state, &parent)
	return state != "Z" && state != "X", parent
}

func (r *pipedReplay) plugins(want int) []int {
	r.t.Helper()
	pids := descendants(r.cmd.Process.Pid)
	if len(pids) != want {
		r.t.Fatalf("the host has the processes %v, want %d", pids, want)
	}
	return pids
}

func (r *pipedReplay) leavesNothing(plugins []int) {
	r.t.Helper()
	deadline := time.Now().Add(time.Minute)
	for _, pid := range plugins {
		for alive, _ := processState(pid); alive; alive, _ = processState(pid) {
			if time.Now().After(deadline) {
				r.t.Fatalf("process %d outlived its host", pid)
			}
			time.Sleep(5 * time.Millisecond)
		}
	}
	if files, _ := os.ReadDir(r.tempDir); len(files) > 0 {
		r.t.Errorf("left behind: %v", files)
	}
}

func TestASignalledPluginChangesNoOutput(t *testing.T) {
	t.Parallel()
	want := startReplay(t, "--connector=none").feed().feed().finish()
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			r := startReplay(t, "--set=connector.job_timeout=1s", "--set=connector.lookup_timeout=1s").feed()
			plugins := r.plugins(1)
			testkit.Signal(t, plugins[0], signal)
			got := r.feed().finish()
			if got.OutputDigest != want.OutputDigest || got.Finished != 2*batch || got.PluginRestarts == 0 || got.ExternalHitTokens == 0 {
				t.Errorf("want a restart, hits and the digest %s; got %+v", want.OutputDigest, got)
			}
			r.leavesNothing(plugins)
		})
	}
}

func TestAKilledHostLeavesNothing(t *testing.T) {
	t.Parallel()
	r := startReplay(t, "--connector=multi", "--set=connector.options.connectors=[{name: offloading}, {name: faulty}]").feed()
	plugins := r.plugins(4)
	// Shared memory that has no name cannot be left behind.
	maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", r.cmd.Process.Pid))
	if err != nil || !bytes.Contains(maps, []byte("/memfd:")) || bytes.Contains(maps, []byte("/dev/shm/")) {
		t.Errorf("want a memfd and no file in /dev/shm; got %v\n%s", err, maps)
	}
	// A frozen plugin cannot notice that its host has gone.
	testkit.Signal(t, plugins[len(plugins)-1], syscall.SIGSTOP)
	testkit.Signal(t, r.cmd.Process.Pid, syscall.SIGKILL)
	_ = r.cmd.Wait()
	r.leavesNothing(plugins)
}

func TestCtrlCPrintsThePartialReport(t *testing.T) {
	t.Parallel()
	r := startReplay(t).feed()
	plugins := r.plugins(1)
	testkit.Signal(t, -r.cmd.Process.Pid, syscall.SIGINT) // A terminal signals the whole group.
	got := r.wait(1)
	if !got.Interrupted || got.Finished == 0 || !got.Sound() || got.PluginRestarts != 0 || !strings.Contains(r.stderr.String(), "partial") {
		t.Errorf("got %+v\n%s", got, &r.stderr)
	}
	r.leavesNothing(plugins)
}
