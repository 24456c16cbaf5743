package disk

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// tryLock takes a lock that lasts until the file is closed or the process dies.
// It reports false if somebody else has it.
func tryLock(file *os.File) (bool, error) {
	err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return false, nil
	}
	return err == nil, os.NewSyscallError("flock", err)
}

// openPlain neither follows a link nor waits on a pipe that it finds at path.
func openPlain(path string, flag int) (*os.File, error) {
	return os.OpenFile(path, flag|unix.O_NOFOLLOW|unix.O_NONBLOCK, fileMode)
}

func isAbsent(err error) bool { return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) }

func unlessAbsent(err error) error {
	if isAbsent(err) {
		return nil
	}
	return err
}

func isFull(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

// volumeSpace returns the size of the file system that holds path, and what is free for a user.
func volumeSpace(path string) (size, free int64, err error) {
	var stat unix.Statfs_t
	err = unix.Statfs(path, &stat)
	unit := int64(stat.Frsize) //nolint:unconvert // It is narrower on some machines.
	return int64(stat.Blocks) * unit, int64(stat.Bavail) * unit, err
}

func checkWritable(dir string) error { return unix.Access(dir, unix.R_OK|unix.W_OK|unix.X_OK) }

// readAhead has a long file brought into the page cache in huge pages. A plain read
// of a cold file starts with the smallest, which cost the kernel and the device
// more. It is only advice, and a fault on a mapping is the one way to give it.
func readAhead(file *os.File, fileBytes int64) {
	if fileBytes < 1<<20 {
		return
	}
	if start, err := unix.Mmap(int(file.Fd()), 0, 1, unix.PROT_READ, unix.MAP_SHARED); err == nil {
		if unix.Madvise(start, unix.MADV_HUGEPAGE) == nil {
			_ = unix.Madvise(start, unix.MADV_POPULATE_READ)
		}
		_ = unix.Munmap(start)
	}
}

func readAll(file *os.File, parts [][]byte) error { return moveAll("read", unix.Readv, file, parts) }

func writeAll(file *os.File, parts [][]byte) error { return moveAll("write", unix.Writev, file, parts) }

// moveAll reads or writes parts in as few system calls as it can, and consumes the list.
func moveAll(op string, move func(fd int, parts [][]byte) (int, error), file *os.File, parts [][]byte) error {
	const maxParts = 1024 // IOV_MAX
	for len(parts) > 0 {
		n, err := move(int(file.Fd()), parts[:min(len(parts), maxParts)])
		if errors.Is(err, unix.EINTR) {
			continue
		} else if err == nil && n == 0 {
			err = io.ErrUnexpectedEOF
		}
		if err != nil {
			return &os.PathError{Op: op, Path: file.Name(), Err: err}
		}
		for ; len(parts) > 0 && n >= len(parts[0]); parts = parts[1:] {
			n -= len(parts[0])
		}
		if n > 0 {
			parts[0] = parts[0][n:]
		}
	}
	return nil
}
