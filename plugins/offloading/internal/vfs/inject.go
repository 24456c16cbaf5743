package vfs

import (
	"io/fs"
	"os"
	"time"
)

// Injector is called before each operation, with the method's name in lower case, or
// "create". It may sleep. If it returns an error, the operation fails with that.
type Injector func(op, path string) error

// Inject returns a file system that asks the injector first.
func Inject(inner FS, injector Injector) FS { return injected{inner, injector} }

func (i Injector) do(op, path string, call func() error) error {
	if err := i(op, path); err != nil {
		return &fs.PathError{Op: op, Path: path, Err: err}
	}
	return call()
}

func get[T any](i Injector, op, path string, call func(string) (T, error)) (result T, err error) {
	err = i.do(op, path, func() (err error) {
		result, err = call(path)
		return err
	})
	return result, err
}

type injected struct {
	inner FS
	Injector
}

func (i injected) Open(path string, flag int) (File, error) {
	op := "open"
	if flag&os.O_CREATE != 0 {
		op = "create"
	}
	opened, err := get(i.Injector, op, path, func(string) (File, error) { return i.inner.Open(path, flag) })
	if err != nil {
		return nil, err
	}
	return injectedFile{opened, i.Injector, path}, nil
}

func (i injected) Lstat(path string) (fs.FileInfo, error) {
	return get(i.Injector, "lstat", path, i.inner.Lstat)
}

func (i injected) List(dir string) ([]fs.DirEntry, error) {
	return get(i.Injector, "list", dir, i.inner.List)
}

func (i injected) Readlink(path string) (string, error) {
	return get(i.Injector, "readlink", path, i.inner.Readlink)
}

func (i injected) Volume(path string) (Volume, error) {
	return get(i.Injector, "volume", path, i.inner.Volume)
}

func (i injected) Mkdir(path string) error {
	return i.do("mkdir", path, func() error { return i.inner.Mkdir(path) })
}

func (i injected) Remove(path string) error {
	return i.do("remove", path, func() error { return i.inner.Remove(path) })
}

func (i injected) Rename(from, to string, replace bool) error {
	return i.do("rename", from, func() error { return i.inner.Rename(from, to, replace) })
}

func (i injected) Touch(path string, modified time.Time) error {
	return i.do("touch", path, func() error { return i.inner.Touch(path, modified) })
}

func (i injected) Symlink(target, path string) error {
	return i.do("symlink", path, func() error { return i.inner.Symlink(target, path) })
}

func (i injected) Refresh(dir string) error {
	return i.do("refresh", dir, func() error { return i.inner.Refresh(dir) })
}

type injectedFile struct {
	File
	Injector
	path string
}

func (f injectedFile) Stat() (fs.FileInfo, error) {
	return get(f.Injector, "stat", f.path, func(string) (fs.FileInfo, error) { return f.File.Stat() })
}

func (f injectedFile) TryLock() (bool, error) {
	return get(f.Injector, "trylock", f.path, func(string) (bool, error) { return f.File.TryLock() })
}

func (f injectedFile) Truncate(bytes int64) error {
	return f.do("truncate", f.path, func() error { return f.File.Truncate(bytes) })
}

func (f injectedFile) Read(offset int64, parts ...[]byte) error {
	return f.do("read", f.path, func() error { return f.File.Read(offset, parts...) })
}

func (f injectedFile) Write(offset int64, parts ...[]byte) error {
	return f.do("write", f.path, func() error { return f.File.Write(offset, parts...) })
}

// Close closes the file even if it fails, as Linux does.
func (f injectedFile) Close() error {
	err := f.do("close", f.path, func() error { return nil })
	if closeErr := f.File.Close(); err == nil {
		err = closeErr
	}
	return err
}
