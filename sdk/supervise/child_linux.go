package supervise

import (
	"bytes"
	"crypto/rand"
	"errors"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// lineageVariable lists the starts that a process descends from. Unlike a
// process group it is inherited through nested supervisors.
const lineageVariable = "KVHOST_PLUGIN_LINEAGE"

// Child is a process that cannot outlive this one.
type Child struct {
	cmd  *exec.Cmd
	done chan struct{}
	err  error
}

// Spawn starts cmd in a process group of its own, so that Ctrl-C reaches only
// its parent. The kernel kills it when this process dies, even by SIGKILL. Do not
// call cmd.Wait, and take output through [os.Pipe] or a Writer, not cmd.StdoutPipe.
func Spawn(cmd *exec.Cmd) (*Child, error) {
	mark := rand.Text()
	cmd.Env = append(cmd.Environ(), lineageVariable+"="+os.Getenv(lineageVariable)+"/"+mark)
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid, cmd.SysProcAttr.Pdeathsig = true, syscall.SIGKILL
	cmd.WaitDelay = time.Second

	started := make(chan error)
	spawner() <- func() { started <- cmd.Start() }
	if err := <-started; err != nil {
		return nil, err
	}
	c := &Child{cmd: cmd, done: make(chan struct{})}
	go func() {
		defer close(c.done)
		// The child stays a zombie for now, so its group's id cannot be reused.
		for errors.Is(unix.Waitid(unix.P_PID, c.PID(), nil, unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
			continue
		}
		_ = syscall.Kill(-c.PID(), syscall.SIGKILL)
		for killDescendants(c.PID(), mark) {
			time.Sleep(time.Millisecond)
		}
		c.err = cmd.Wait()
	}()
	return c, nil
}

// spawner runs functions on a thread that never exits: the parent-death signal
// follows the thread that forked, not its process.
var spawner = sync.OnceValue(func() chan<- func() {
	tasks := make(chan func())
	go func() {
		runtime.LockOSThread()
		for task := range tasks {
			task()
		}
	}()
	return tasks
})

// killDescendants kills the processes that are in a group or carry a mark, and
// reports whether any of them could still touch memory.
func killDescendants(group int, mark string) (found bool) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		thread, ok := liveThread("/proc/" + entry.Name())
		if !ok {
			continue
		}
		environment, _ := os.ReadFile(thread + "/environ")
		if pgid, _ := unix.Getpgid(pid); pgid == group || bytes.Contains(environment, []byte(mark)) {
			found = syscall.Kill(pid, syscall.SIGKILL) == nil || found
		}
	}
	return found
}

// liveThread finds a thread that still has the process's memory, without which
// its command line reads empty. The first thread may die while another is still
// in a system call that fills a slot.
func liveThread(process string) (dir string, ok bool) {
	threads, _ := os.ReadDir(process + "/task")
	for _, thread := range threads {
		dir = process + "/task/" + thread.Name()
		if commandLine, _ := os.ReadFile(dir + "/cmdline"); len(commandLine) > 0 {
			return dir, true
		}
	}
	return "", false
}

// PID returns the process id.
func (c *Child) PID() int { return c.cmd.Process.Pid }

// Kill sends SIGKILL and does not wait.
func (c *Child) Kill() { _ = c.cmd.Process.Kill() }

// Done is closed when the child has been reaped and everything that it started is
// gone, so that none of them can touch shared memory any more.
func (c *Child) Done() <-chan struct{} { return c.done }

// Wait waits for Done and returns how the child ended; nil for exit status 0.
func (c *Child) Wait() error {
	<-c.done
	return c.err
}
