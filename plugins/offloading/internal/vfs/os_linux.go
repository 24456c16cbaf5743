package vfs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	fileMode = 0o600
	dirMode  = 0o700
)

// OS returns the machine's file system. If this process is root's and tree is another
// user's directory, that user gets whatever is created in it. Otherwise one command
// under sudo would lock a service out of its own directory.
func OS(tree string) FS {
	if info, err := os.Stat(tree); err == nil && os.Geteuid() == 0 {
		if owner, ok := info.Sys().(*syscall.Stat_t); ok && owner.Uid != 0 {
			return system{tree: tree, owner: owner}
		}
	}
	return system{}
}

type system struct {
	tree  string
	owner *syscall.Stat_t // nil if files stay ours
}

// handOver gives a new file to the tree's owner, or else removes it.
func (s system) handOver(path string) error {
	if s.owner == nil {
		return nil
	}
	name, err := filepath.Rel(s.tree, path)
	if err != nil || !filepath.IsLocal(name) {
		return err
	}
	var made unix.Stat_t
	if unix.Lstat(path, &made) == nil && made.Uid == s.owner.Uid {
		return nil // Some servers give every file to one user, and refuse a chown.
	}
	// A root keeps the owner's links from leading us out of the tree.
	root, err := os.OpenRoot(s.tree)
	if err == nil {
		defer root.Close()
		err = root.Lchown(name, int(s.owner.Uid), int(s.owner.Gid))
	}
	if err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

func (s system) Open(path string, flag int) (File, error) {
	opened, err := os.OpenFile(path, flag|unix.O_NOFOLLOW|unix.O_NONBLOCK, fileMode)
	if err != nil {
		return nil, err
	}
	if flag&os.O_EXCL != 0 {
		if err := s.handOver(path); err != nil {
			return nil, errors.Join(err, opened.Close())
		}
	}
	return file{opened}, nil
}

func (s system) Mkdir(path string) error {
	if err := os.Mkdir(path, dirMode); err != nil {
		return err
	}
	return s.handOver(path)
}

func (system) Lstat(path string) (fs.FileInfo, error) { return os.Lstat(path) }
func (system) List(dir string) ([]fs.DirEntry, error) { return os.ReadDir(dir) }
func (system) Remove(path string) error               { return os.Remove(path) }
func (system) Symlink(target, path string) error      { return os.Symlink(target, path) }
func (system) Readlink(path string) (string, error)   { return os.Readlink(path) }

func (system) Touch(path string, modified time.Time) error {
	return os.Chtimes(path, time.Time{}, modified)
}

func (system) Rename(from, to string, replace bool) error {
	if !replace {
		switch err := unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, unix.RENAME_NOREPLACE); {
		case err == nil:
			return nil
		case errors.Is(err, unix.EEXIST):
			return fs.ErrExist
		}
		// NFS has no such call. Any other error will come again.
		if _, err := os.Lstat(to); err == nil {
			return fs.ErrExist
		}
	}
	return os.Rename(from, to)
}

func (system) Volume(path string) (Volume, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil {
		return Volume{}, &os.PathError{Op: "statfs", Path: path, Err: err}
	}
	unit := int64(stat.Frsize) //nolint:unconvert // It is narrower on some machines.
	return Volume{Size: int64(stat.Blocks) * unit, Free: int64(stat.Bavail) * unit, CachesAbsence: stat.Type == unix.NFS_SUPER_MAGIC}, nil
}

// Refresh fetches the directory's attributes. An NFS client that sees them changed
// forgets which names were absent.
func (system) Refresh(dir string) error {
	return unix.Statx(unix.AT_FDCWD, dir, unix.AT_STATX_FORCE_SYNC, unix.STATX_MTIME|unix.STATX_CTIME, &unix.Statx_t{})
}

type file struct{ *os.File }

func (f file) TryLock() (bool, error) {
	err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return false, nil
	}
	return err == nil, os.NewSyscallError("flock", err)
}

func (f file) Read(offset int64, parts ...[]byte) error {
	return f.move("read", unix.Preadv, offset, parts)
}

func (f file) Write(offset int64, parts ...[]byte) error {
	return f.move("write", unix.Pwritev, offset, parts)
}

// move reads or writes parts in as few system calls as it can.
func (f file) move(op string, call func(fd int, parts [][]byte, offset int64) (int, error), offset int64, parts [][]byte) error {
	const maxParts = 1024 // IOV_MAX
	for parts = slices.Clone(parts); len(parts) > 0; {
		n, err := call(int(f.Fd()), parts[:min(len(parts), maxParts)], offset)
		if errors.Is(err, unix.EINTR) {
			continue
		} else if err == nil && n == 0 {
			err = io.ErrUnexpectedEOF
		}
		if err != nil {
			return &os.PathError{Op: op, Path: f.Name(), Err: err}
		}
		offset += int64(n)
		for ; len(parts) > 0 && n >= len(parts[0]); parts = parts[1:] {
			n -= len(parts[0])
		}
		if n > 0 {
			parts[0] = parts[0][n:]
		}
	}
	return nil
}
