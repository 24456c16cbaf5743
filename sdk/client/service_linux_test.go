package client_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
)

func TestAPluginLeavesStoppingToItsHost(t *testing.T) {
	b := newBench(t)
	p := b.startScripted()
	if p.PID() <= 0 {
		t.Fatal("the plugin has no process")
	}
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT} {
		if err := syscall.Kill(p.PID(), signal); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := p.Store(t.Context(), b.chunks(1)); errors.Join(err, p.Stop()) != nil {
		t.Errorf("the store gave %v, and the process ended with %v", err, p.Err())
	}
}

// A program with capabilities of its own is hidden in /proc in the same way.
func TestAProgramThatCannotBeReadStillSharesItsWindow(t *testing.T) {
	dir := socketDir(t)
	program := filepath.Join(dir, "host")
	code, err := os.ReadFile(self)
	if err := errors.Join(err, os.WriteFile(program, code, 0o111), os.Chmod(dir, 0o777)); err != nil {
		t.Fatal(err)
	}
	host := exec.Command(program, "host", program, "scripted")
	host.Dir, host.Env, host.Stderr = dir, append(os.Environ(), "TMPDIR="+dir), os.Stderr
	if os.Getuid() == 0 { // Root can read anything.
		const nobody = 65534
		host.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	output, err := host.Output()
	if host.ProcessState == nil {
		t.Skipf("cannot start a process as another user: %v", err)
	}
	var plugin, child int
	if _, scanErr := fmt.Sscan(string(output), &plugin, &child); scanErr != nil {
		t.Errorf("the host did not start its plugin and that one's child: %v", err)
	}
}
