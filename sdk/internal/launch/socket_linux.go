package launch

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

const socketPrefix = "kvhost-sock"

// socketDir holds a plugin's socket until the handshake ends. A host that is killed
// before then cannot remove it, so it is locked while in use, and each start
// removes those that nobody has locked.
type socketDir struct{ *os.File }

func newSocketDir() (socketDir, error) {
	parent := socketParent()
	removeAbandoned(parent)
	for {
		path, err := os.MkdirTemp(parent, socketPrefix)
		if err != nil {
			return socketDir{}, fmt.Errorf("making a directory for its socket: %w; set TMPDIR to one that is writable", err)
		}
		// Until it is locked, another start may take it for abandoned.
		if dir, err := lockSocketDir(path); !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.EWOULDBLOCK) {
			return dir, err
		}
	}
}

// socketParent avoids a temporary directory too long for a socket's address.
func socketParent() string {
	const longestDir = 47
	if dir := os.TempDir(); len(dir) <= longestDir {
		return dir
	}
	return "/tmp"
}

func lockSocketDir(path string) (socketDir, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return socketDir{}, err
	}
	if err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
		_, err = os.Lstat(path)
	}
	if err != nil {
		return socketDir{}, errors.Join(err, file.Close())
	}
	return socketDir{file}, nil
}

func removeAbandoned(parent string) {
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		digits, ok := strings.CutPrefix(entry.Name(), socketPrefix)
		if !ok || digits == "" || strings.Trim(digits, "0123456789") != "" {
			continue
		}
		if dir, err := lockSocketDir(filepath.Join(parent, entry.Name())); err == nil {
			dir.remove()
		}
	}
}

func (d socketDir) remove() {
	_ = os.RemoveAll(d.Name()) // Failing that, a later start will.
	_ = d.Close()
}
