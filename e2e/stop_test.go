package e2e

import (
	"syscall"
	"testing"

	"github.com/kvhost/kvhost/internal/testkit"
)

// systemd by default, and Slurm, signal every process of a service at once.
func TestSIGTERMToEveryProcessLosesNoStore(t *testing.T) {
	t.Parallel()
	options := "{memory: 0, disk: {path: " + t.TempDir() + "}}"
	s := startServe(t, "--connector=faulty", "--set=connector.options={delay: 2s, connector: {options: "+options+"}}")
	s.hits(0, "")
	for _, pid := range append(descendants(s.cmd.Process.Pid), s.cmd.Process.Pid) {
		testkit.Signal(t, pid, syscall.SIGTERM)
	}
	s.wait()
	startServe(t, "--set=connector.options="+options).hits(3*256, "")
}
