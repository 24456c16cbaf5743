package supervise

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kvhost/kvhost/sdk/internal/lastlines"
)

// Helper is a [Child] that answers calls over sockets, such as a sidecar in another
// language. It is a [Process], so a [Keeper] can restart it.
type Helper struct {
	// Sockets are our ends of the helper's sockets. They are closed when it is gone.
	Sockets []*os.File

	child *Child
	last  lastlines.Buffer
	done  chan struct{}

	mu       sync.Mutex
	killedBy error
}

// StartHelper runs cmd as [Spawn] does, with connected sockets as its next extra
// files, which start at descriptor 3. Each line that it prints goes to log, which
// reports whether Err may quote that line. Set cmd.Stdout to keep that stream out.
func StartHelper(cmd *exec.Cmd, sockets int, log func(line string) (quote bool)) (*Helper, error) {
	h := &Helper{done: make(chan struct{})}
	for range sockets {
		// Not blocking, so that closing a socket interrupts its reader.
		fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
		if err != nil {
			h.closeSockets()
			return nil, os.NewSyscallError("socketpair", err)
		}
		theirs := os.NewFile(uintptr(fds[1]), "socket")
		defer theirs.Close()
		cmd.ExtraFiles = append(cmd.ExtraFiles, theirs)
		h.Sockets = append(h.Sockets, os.NewFile(uintptr(fds[0]), "socket"))
	}
	lines, output := io.Pipe()
	cmd.Stderr = output
	if cmd.Stdout == nil {
		cmd.Stdout = output
	}
	var err error
	if h.child, err = Spawn(cmd); err != nil {
		h.closeSockets()
		return nil, err
	}
	go func() {
		<-h.child.Done()
		_ = output.Close()
	}()
	go func() {
		defer close(h.done)
		h.relay(lines, log)
		h.closeSockets()
	}()
	return h, nil
}

// relay passes on a very long line in pieces, so no output can block the helper.
func (h *Helper) relay(output io.Reader, log func(string) bool) {
	lines := bufio.NewReader(output)
	for {
		piece, _, err := lines.ReadLine()
		if err != nil {
			return
		}
		line := string(piece)
		if strings.TrimSpace(line) != "" && log(line) {
			h.last.Add(line)
		}
	}
}

func (h *Helper) closeSockets() {
	for _, socket := range h.Sockets {
		_ = socket.Close()
	}
}

// PID returns the process id.
func (h *Helper) PID() int { return h.child.PID() }

// Kill sends SIGKILL and does not wait. The first cause is what Err returns.
func (h *Helper) Kill(cause error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.killedBy = cmp.Or(h.killedBy, cause)
	h.child.Kill()
}

// KillAfter calls Kill after limit, unless the timer is stopped first.
func (h *Helper) KillAfter(limit time.Duration, cause error) *time.Timer {
	return time.AfterFunc(limit, func() { h.Kill(cause) })
}

// Done is closed when the helper and all that it started are gone, and its last
// line has been logged.
func (h *Helper) Done() <-chan struct{} { return h.done }

// Err waits for Done and says why the helper is gone: the cause given to Kill, or
// else its exit status and last lines.
func (h *Helper) Err() error {
	<-h.done
	exit := h.child.Wait()
	h.mu.Lock()
	defer h.mu.Unlock()
	// It may have exited by itself just before the kill.
	status, failed := errors.AsType[*exec.ExitError](exit)
	if h.killedBy != nil && failed && !status.Exited() {
		return h.killedBy
	}
	return h.last.Explain(cmp.Or(exit, errors.New("it exited")))
}

// Stop kills the helper and waits for Done.
func (h *Helper) Stop() error {
	h.Kill(errors.New("it was stopped"))
	<-h.done
	return nil
}
