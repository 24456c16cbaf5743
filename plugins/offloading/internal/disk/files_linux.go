package disk

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/kvhost/kvhost/plugins/offloading/internal/vfs"
)

func isAbsent(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) }

func unlessAbsent(err error) error {
	if isAbsent(err) {
		return nil
	}
	return err
}

func isFull(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

// isLink reports whether a file was not opened because it is a symbolic link.
func isLink(err error) bool { return errors.Is(err, unix.ELOOP) }

// isImmovable reports whether a directory cannot be renamed because it is in a lower
// layer of an overlay, as one in a container's image is.
func isImmovable(err error) bool { return errors.Is(err, unix.EXDEV) }

// create makes a new file, and its directories if they are missing.
func create(files vfs.FS, path string) (vfs.File, error) {
	const flag = os.O_RDWR | os.O_CREATE | os.O_EXCL
	file, err := files.Open(path, flag)
	if errors.Is(err, fs.ErrNotExist) {
		if err = makeDirs(files, filepath.Dir(path)); err == nil {
			file, err = files.Open(path, flag)
		}
	}
	return file, err
}

func makeDirs(files vfs.FS, dir string) error {
	err := files.Mkdir(dir)
	if parent := filepath.Dir(dir); errors.Is(err, fs.ErrNotExist) && parent != dir {
		if err = makeDirs(files, parent); err == nil {
			err = files.Mkdir(dir)
		}
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

// readAhead has a long file brought into the page cache in huge pages. A plain read
// of a cold file starts with the smallest, which cost the kernel and the device
// more. It is only advice, and a fault on a mapping is the one way to give it.
func readAhead(file vfs.File, fileBytes int64) {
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
