// Package proctest helps tests that watch real processes.
package proctest

import (
	"bytes"
	"fmt"
	"os"
	"testing"
	"time"
)

// Timeout bounds every wait. It is reached only when a test fails.
const Timeout = 30 * time.Second

// Eventually waits for a condition that no channel announces.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Timeout); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// Receive waits for a value from a channel.
func Receive[T any](t testing.TB, from <-chan T) T {
	t.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(Timeout):
		t.Fatal("gave up waiting on a channel")
		panic("unreachable")
	}
}

// Running reports whether a process still has its memory. A zombie has none.
func Running(pid int) bool {
	commandLine, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	return len(commandLine) > 0
}

// Stopped reports whether a SIGSTOP has taken hold of all of a process's threads.
func Stopped(pid int) bool {
	threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	for _, thread := range threads {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%s/status", pid, thread.Name()))
		if !bytes.Contains(status, []byte("State:\tT")) {
			return false
		}
	}
	return len(threads) > 0
}

// Reaped reports whether nothing is left of a process, not even a zombie.
func Reaped(pid int) bool {
	_, err := os.Stat(fmt.Sprintf("/proc/%d", pid))
	return err != nil
}
