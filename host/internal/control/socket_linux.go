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
	"syscall"
	"time"
)

// A host's socket is PID-INSTANCE.sock in its user's directory. kvhost_client/metrics.py
// finds it by the same rules.
var socketName = regexp.MustCompile(`^(\d+)-[\w.-]{1,64}\.sock$`)

// Directory returns where this user's hosts have their sockets.
func Directory() string {
	if runtime := os.Getenv("XDG_RUNTIME_DIR"); runtime != "" {
		return filepath.Join(runtime, "kvhost")
	}
	return filepath.Join(os.TempDir(), fmt.Sprint("kvhost-", os.Getuid()))
}

// directory is [Directory], once it is known that nobody else can enter it.
type directory struct{ *os.File }

func openDirectory() (directory, error) {
	file, err := os.OpenFile(Directory(), os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return directory{}, err
	}
	var stat syscall.Stat_t
	if syscall.Fstat(int(file.Fd()), &stat) != nil || int(stat.Uid) != os.Getuid() || stat.Mode&0o077 != 0 {
		_ = file.Close()
		return directory{}, fmt.Errorf("%s is not this user's alone; remove it, or set XDG_RUNTIME_DIR", Directory())
	}
	return directory{file}, nil
}

// path leads through the descriptor. So it stays in the directory that was checked, and
// within the 107 bytes that a socket's address may have.
func (d directory) path(name string) string { return fmt.Sprintf("/proc/self/fd/%d/%s", d.Fd(), name) }

// liveSockets returns the names of those that a host listens on, and removes the rest.
func liveSockets() ([]string, error) {
	dir, err := openDirectory()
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

func dialSocket(ctx context.Context, name string) (net.Conn, error) {
	dir, err := openDirectory()
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return new(net.Dialer).DialContext(ctx, "unix", dir.path(name))
}

// socket is the one that a host answers on.
type socket struct {
	dir    directory
	name   string
	server *http.Server
	served chan struct{}
}

// Listen answers this user's commands until Close. A host that cannot serves all the same.
func (h *Host) Listen() {
	var err error
	if h.socket, err = listen(h.options.Engine.Instance, h.handler()); err != nil {
		h.options.Logger.Warn("kvhost status, reload, purge, explain and record will not find this host", "error", err)
	}
}

func listen(instance string, handler http.Handler) (*socket, error) {
	if err := os.MkdirAll(Directory(), 0o700); err != nil {
		return nil, err
	}
	if _, err := liveSockets(); err != nil {
		return nil, err
	}
	dir, err := openDirectory()
	if err != nil {
		return nil, err
	}
	s := &socket{dir: dir, name: fmt.Sprintf("%d-%s.sock", os.Getpid(), instance), served: make(chan struct{})}
	if !socketName.MatchString(s.name) {
		s.name = fmt.Sprintf("%d-%s.sock", os.Getpid(), rand.Text())
	}
	// Until it listens, it has a name that nobody takes for that of a dead host.
	unready := dir.path(rand.Text())
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: unready})
	if err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	if err := os.Rename(unready, dir.path(s.name)); err != nil {
		return nil, errors.Join(err, listener.Close(), dir.Close())
	}
	listener.SetUnlinkOnClose(false)
	s.server = &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
	go func() {
		defer close(s.served)
		_ = s.server.Serve(listener) // It ends when it is closed.
	}()
	return s, nil
}

func (s *socket) close() {
	if s == nil {
		return
	}
	_ = os.Remove(s.dir.path(s.name))
	// A recording still has its last lines to send.
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = s.server.Shutdown(ctx)
	_ = s.server.Close()
	<-s.served
	_ = s.dir.Close()
}
