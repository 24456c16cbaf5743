// Package vfs is all that the disk tier asks of a file system, so that tests can give
// it the delays and errors of one that is across a network.
package vfs

import (
	"io/fs"
	"time"
)

// FS is a file system. What it creates is private to one user.
type FS interface {
	// Open neither follows a link nor waits on a pipe. The flags are those of [os.OpenFile].
	Open(path string, flag int) (File, error)
	Mkdir(path string) error
	Lstat(path string) (fs.FileInfo, error)
	// List returns a directory's entries, sorted by name.
	List(dir string) ([]fs.DirEntry, error)
	Remove(path string) error
	// Rename fails with [fs.ErrExist] if the new name is taken, unless replace is set.
	Rename(from, to string, replace bool) error
	// Touch sets a file's modification time.
	Touch(path string, modified time.Time) error
	Symlink(target, path string) error
	Readlink(path string) (string, error)
	// Volume describes the file system that holds path.
	Volume(path string) (Volume, error)
	// Refresh makes the next calls see what other machines have put in a directory.
	Refresh(dir string) error
}

// File is an open file.
type File interface {
	Stat() (fs.FileInfo, error)
	// TryLock takes a lock that lasts until the file is closed or the process dies. It
	// reports false if somebody else has it.
	TryLock() (bool, error)
	Truncate(bytes int64) error
	// Read fills all parts, or fails with [io.ErrUnexpectedEOF].
	Read(offset int64, parts ...[]byte) error
	Write(offset int64, parts ...[]byte) error
	// Close may be the first to report that a write failed.
	Close() error
	// Fd is for system calls that only make it quicker.
	Fd() uintptr
}

// Volume describes a file system.
type Volume struct {
	// Size is 0 if the file system does not say. Free is what a user may still fill.
	Size, Free int64
	// CachesAbsence is set if a name that was not there stays absent until Refresh.
	CachesAbsence bool
}
