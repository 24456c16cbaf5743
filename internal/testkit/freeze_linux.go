package testkit

import (
	"errors"
	"testing"

	"golang.org/x/sys/unix"
)

// Freeze stops a child of this process, and returns once all its threads have stopped.
// SIGSTOP alone is not enough: it wakes one thread to stop the others, and on a busy
// machine they may answer a whole request before that one gets to run.
func Freeze(t *testing.T, pid int) (thaw func()) {
	t.Helper()
	signal := func(signal unix.Signal) {
		if err := unix.Kill(pid, signal); err != nil {
			t.Fatal(err)
		}
	}
	signal(unix.SIGSTOP)
	var err error = unix.EINTR
	for errors.Is(err, unix.EINTR) {
		err = unix.Waitid(unix.P_PID, pid, nil, unix.WSTOPPED, nil)
	}
	if err != nil {
		t.Fatal(err)
	}
	return func() { signal(unix.SIGCONT) }
}
