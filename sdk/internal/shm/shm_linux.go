// Package shm maps the memory file that a host and its connector share.
package shm

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// File is a mapped memory file. It has no name, so nothing outlives its users.
type File struct {
	file  *os.File
	Bytes []byte
	// reserved holds Bytes, and the room that aligns them.
	reserved []byte
}

// Create makes a file whose size nobody can change: if a connector could shrink
// it, the host would die of SIGBUS.
func Create(size int) (*File, error) {
	fd, err := unix.MemfdCreate("kvhost-window", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	file := os.NewFile(uintptr(fd), "kvhost-window")
	if err = file.Truncate(int64(size)); err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return mapFile(file, size)
}

// Open maps the file that another process's Path names.
func Open(path string, size int) (*File, error) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	return mapFile(file, size)
}

// unclosed keeps the collector from closing a file whose bytes and path are still in use.
var unclosed sync.Map

func mapFile(file *os.File, size int) (*File, error) {
	reserved, mem, err := mapAligned(file, size)
	if err != nil {
		return nil, errors.Join(os.NewSyscallError("mmap", err), file.Close())
	}
	unclosed.Store(file, true)
	return &File{file: file, Bytes: mem, reserved: reserved}, nil
}

// Path returns a name by which any process of the same user can open the file
// while this one keeps it open, whatever its language and whoever started it.
func (f *File) Path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), f.file.Fd()) }

// Close unmaps the file. Nothing may touch Bytes afterwards.
func (f *File) Close() error {
	unclosed.Delete(f.file)
	return errors.Join(unix.Munmap(f.reserved), f.file.Close())
}
