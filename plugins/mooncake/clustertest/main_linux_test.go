//go:build mooncake

package clustertest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/kvhost/kvhost/sdk/supervise"
)

const binaryVariable = "MOONCAKE_TEST_KVHOST"

var (
	venv   = os.Getenv("MOONCAKE_VENV")
	kvhost = os.Getenv(binaryVariable)
)

func TestMain(m *testing.M) {
	var err error
	if kvhost == "" {
		err = rerunIsolated()
	} else if err = raiseLoopback(); err == nil {
		m.Run()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// rerunIsolated builds kvhost and runs these tests again where loopback is the only
// interface, because Mooncake listens on all of them.
func rerunIsolated() error {
	if venv == "" {
		return errors.New("MOONCAKE_VENV is not set; run `make test-mooncake`")
	}
	dir, err := os.MkdirTemp("", "kvhost-mooncake")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	binary := filepath.Join(dir, "kvhost")
	if output, err := exec.Command("go", "build", "-o", binary, "../../../cmd/kvhost").CombinedOutput(); err != nil {
		return fmt.Errorf("building kvhost: %w\n%s", err, output)
	}

	cmd := exec.Command(os.Args[0], os.Args[1:]...)
	cmd.Env = append(os.Environ(), binaryVariable+"="+binary, "MOONCAKE_CONFIG_PATH=", "http_proxy=", "HTTP_PROXY=")
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	child, err := supervise.Spawn(cmd)
	if err != nil {
		return fmt.Errorf("making a user and network namespace: %w", err)
	}
	return child.Wait()
}

func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}
