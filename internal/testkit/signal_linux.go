package testkit

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

// Signal signals a process, or the group -pid. It refuses 0, which /status shows for a
// process that is down and which would reach the test's own group, and -1, which means all.
func Signal(t *testing.T, pid int, signal unix.Signal) {
	t.Helper()
	if pid == 0 || pid == -1 {
		t.Fatalf("there is no process %d to signal", pid)
	}
	if err := unix.Kill(pid, signal); err != nil {
		t.Fatal(err)
	}
}

// Freeze stops a process, and returns once all its threads have stopped.
// SIGSTOP alone is not enough: it wakes one thread to stop the others, and on a busy
// machine they may answer a whole request before that one gets to run.
func Freeze(t *testing.T, pid int) (thaw func()) {
	t.Helper()
	Signal(t, pid, unix.SIGSTOP)
	Eventually(t, "the process has stopped", func() bool {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", pid))
		return !slices.ContainsFunc(threads, func(path string) bool {
			status, err := os.ReadFile(path)
			return err == nil && !bytes.Contains(status, []byte("State:\tT"))
		})
	})
	return func() { Signal(t, pid, unix.SIGCONT) }
}
