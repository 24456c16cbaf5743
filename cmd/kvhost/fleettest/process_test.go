//go:build fleet

package fleettest

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kvhost/kvhost/sdk/supervise"
)

// timeout bounds every wait. Only a failing test uses it up.
const timeout = 3 * time.Minute

var portsTaken atomic.Int32

// nextPort returns a free port, and keeps the nine after it for the same server. The
// namespace is ours, and the kernel does not pick from this range.
func nextPort() string { return strconv.Itoa(20000 + 10*int(portsTaken.Add(1))) }

// process is a program that runs until its test ends.
type process struct {
	*supervise.Child
	t       *testing.T
	logPath string
}

// start shows the end of the program's output if the test fails.
func start(t *testing.T, program string, args ...string) *process {
	t.Helper()
	p := &process{t: t, logPath: filepath.Join(t.TempDir(), "log")}
	log, err := os.Create(p.logPath)
	must(t, err)
	defer log.Close()
	cmd := exec.Command(program, args...)
	cmd.Dir = filepath.Dir(p.logPath)
	cmd.Stdout, cmd.Stderr = log, log
	p.Child, err = supervise.Spawn(cmd)
	must(t, err)
	t.Cleanup(func() {
		p.kill()
		if t.Failed() {
			output := p.output()
			t.Logf("%v said:\n%s", cmd, output[max(0, len(output)-3000):])
		}
	})
	return p
}

// kill returns when the program and all that it started are gone.
func (p *process) kill() {
	p.Kill()
	<-p.Done()
}

func (p *process) output() string {
	text, _ := os.ReadFile(p.logPath)
	return string(text)
}

// await waits for a condition, and fails at once if the program ends.
func (p *process) await(what string, holds func() bool) {
	p.t.Helper()
	giveUp := time.After(timeout)
	for !holds() {
		select {
		case <-p.Done():
			p.t.Fatalf("the program ended while we waited for %s: %v", what, p.Wait())
		case <-giveUp:
			p.t.Fatalf("gave up waiting for %s", what)
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
