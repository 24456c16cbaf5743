package control

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
)

// A host's socket is PID-INSTANCE.sock in its user's directory. kvhost_client/metrics.py
// finds it by the same rules.
var socketName = regexp.MustCompile(`^(\d+)-[\w.-]{1,64}\.sock$`)

// These are variables so that tests can keep off the machine's own.
var loginRoot, tempRoot = "/run/user", "/tmp"

func loginDirectory() string { return filepath.Join(loginRoot, fmt.Sprint(os.Getuid()), "kvhost") }

func directoryUnder(temp string) string {
	return filepath.Join(temp, fmt.Sprint("kvhost-", os.Getuid()))
}

// homes returns where a host may listen, the best first.
func homes() []string {
	runtime := os.Getenv("XDG_RUNTIME_DIR")
	if runtime == "" {
		return []string{directoryUnder(os.TempDir())}
	}
	dir := filepath.Join(runtime, "kvhost")
	if dir == loginDirectory() { // It goes at a logout, and its user cannot make it again.
		return []string{dir, directoryUnder(os.TempDir())}
	}
	return []string{dir}
}

// Directories returns where commands look for this user's hosts. A login has XDG_RUNTIME_DIR
// and a service has not, so each looks in the other's place too. Whoever has chosen another
// place means to keep those hosts apart, and reaches no others.
func Directories() []string {
	dirs := homes()
	usual := []string{loginDirectory(), directoryUnder(tempRoot)}
	if !slices.Contains(usual, dirs[0]) {
		return dirs
	}
	return append(dirs, slices.DeleteFunc(usual, func(dir string) bool { return slices.Contains(dirs, dir) })...)
}

// directory is one that nobody else can enter.
type directory struct{ *os.File }

func openDirectory(path string) (directory, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return directory{}, err
	}
	var stat syscall.Stat_t
	if syscall.Fstat(int(file.Fd()), &stat) != nil || int(stat.Uid) != os.Getuid() || stat.Mode&0o077 != 0 {
		_ = file.Close()
		return directory{}, fmt.Errorf("%s is not this user's alone; remove it, or set XDG_RUNTIME_DIR", path)
	}
	return directory{file}, nil
}

// path leads through the descriptor. So it stays in the directory that was checked, and
// within the 107 bytes that a socket's address may have.
func (d directory) path(name string) string { return fmt.Sprintf("/proc/self/fd/%d/%s", d.Fd(), name) }

// liveSockets returns the names of those that a host listens on, and removes the rest.
func liveSockets(path string) ([]string, error) {
	dir, err := openDirectory(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	var live []string
	for _, name := range names {
		if !socketName.MatchString(name) {
			continue
		}
		conn, err := net.Dial("unix", dir.path(name))
		if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, fs.ErrNotExist) {
			_ = os.Remove(dir.path(name)) // Its host was killed.
			continue
		}
		if err == nil {
			_ = conn.Close()
		}
		live = append(live, name)
	}
	return live, err
}

func dialSocket(ctx context.Context, path, name string) (net.Conn, error) {
	dir, err := openDirectory(path)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return new(net.Dialer).DialContext(ctx, "unix", dir.path(name))
}

// socket is the one that a host answers on.
type socket struct {
	homes   []string
	name    string
	server  *http.Server
	workers sync.WaitGroup
	// listener is nil while it has no socket. Once listen has returned, these are keep's.
	dir      directory
	listener net.Listener
	file     fs.FileInfo

	stop context.CancelFunc
	kept chan struct{}
}

// Listen answers this user's commands until Close. A host that cannot serves all the same.
func (h *Host) Listen() {
	h.socket = listen(h.options.Engine.Instance, h.handler(), h.options.Logger)
}

func listen(instance string, handler http.Handler, logger hclog.Logger) *socket {
	s := &socket{
		homes: homes(), name: fmt.Sprintf("%d-%s.sock", os.Getpid(), instance),
		server: &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute},
		kept:   make(chan struct{}),
	}
	if !socketName.MatchString(s.name) {
		s.name = fmt.Sprintf("%d-%s.sock", os.Getpid(), rand.Text())
	}
	var failing bool
	mend := func() {
		err := s.bindIfGone()
		if err != nil && !failing {
			logger.Warn("kvhost status, reload, purge, explain and record will not find this host", "error", err)
		}
		failing = err != nil
	}
	mend()
	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	go s.keep(ctx, mend)
	return s
}

// keep outlasts a logout or a cleaner of temporary files, which remove the socket.
func (s *socket) keep(ctx context.Context, mend func()) {
	defer close(s.kept)
	for {
		select {
		case <-time.After(refreshInterval):
			mend()
		case <-ctx.Done():
			s.unbind()
			return
		}
	}
}

func (s *socket) bindIfGone() (err error) {
	if s.listener != nil {
		if now, err := os.Lstat(filepath.Join(s.dir.Name(), s.name)); err == nil && os.SameFile(now, s.file) {
			return nil
		}
		s.unbind()
	}
	for _, home := range s.homes {
		failure := s.bind(home)
		if failure == nil {
			return nil
		}
		err = errors.Join(err, failure)
	}
	return err
}

func (s *socket) bind(home string) error {
	if err := os.MkdirAll(home, 0o700); err != nil {
		return err
	}
	if _, err := liveSockets(home); err != nil {
		return err
	}
	dir, err := openDirectory(home)
	if err != nil {
		return err
	}
	// Until it listens, it has a name that nobody takes for that of a dead host.
	unready := dir.path(rand.Text())
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: unready})
	if err != nil {
		return errors.Join(err, dir.Close())
	}
	file, err := os.Lstat(unready)
	if err == nil {
		err = os.Rename(unready, dir.path(s.name))
	}
	if err != nil {
		return errors.Join(err, listener.Close(), dir.Close())
	}
	listener.SetUnlinkOnClose(false)
	s.dir, s.listener, s.file = dir, listener, file
	s.workers.Go(func() { _ = s.server.Serve(listener) }) // It ends when it is closed.
	return nil
}

// unbind leaves the connections that are open.
func (s *socket) unbind() {
	if s.listener != nil {
		_ = os.Remove(s.dir.path(s.name))
		_ = s.listener.Close()
		_ = s.dir.Close()
		s.listener = nil
	}
}

func (s *socket) close() {
	if s == nil {
		return
	}
	s.stop()
	<-s.kept
	// A recording still has its last lines to send.
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = s.server.Shutdown(ctx)
	_ = s.server.Close()
	s.workers.Wait()
}
