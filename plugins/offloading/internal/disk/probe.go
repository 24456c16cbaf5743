package disk

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/kvhost/kvhost/plugins/offloading/internal/vfs"
)

// ErrUnusable marks a path that is not a directory and cannot be made one.
var ErrUnusable = errors.New("cannot be used as a directory")

// nearest returns the namespace's directory or, while that is missing, the first one above it.
func (t *Tier) nearest() (dir string, err error) {
	for dir = t.dir; ; dir = filepath.Dir(dir) {
		// The dot asks for a directory that we may enter, and follows a link to one.
		if _, err = t.fs.Lstat(dir + "/."); !errors.Is(err, fs.ErrNotExist) || dir == filepath.Dir(dir) {
			return dir, err
		}
	}
}

// probe tries every kind of operation that the tier will need, and names the one that
// fails. It leaves nothing behind, so a command that only opens a tier changes nothing.
func (t *Tier) probe(readOnly bool) error {
	dir, err := t.nearest()
	if err == nil {
		volume, _ := t.fs.Volume(dir) // Some file systems do not say.
		t.cachesAbsence = volume.CachesAbsence
		err = t.probeIn(dir, readOnly)
	} else {
		err = cannot("enter the directory", err)
	}
	if errors.Is(err, fs.ErrPermission) {
		err = fmt.Errorf("%w; this is user %d, and all hosts of a directory must run as its owner", err, os.Geteuid())
	}
	if err != nil && !isFull(err) && (len(dir) < len(t.root) || isAbsent(err) && !errors.Is(err, fs.ErrNotExist)) {
		return fmt.Errorf("%w: %w", ErrUnusable, err)
	}
	return err
}

func (t *Tier) probeIn(dir string, readOnly bool) error {
	if dir == t.dir {
		if _, err := t.fs.List(dir); unlessAbsent(err) != nil {
			return cannot("list the directory", err)
		}
		flag := os.O_RDWR
		if readOnly {
			flag = os.O_RDONLY
		}
		if file, err := t.fs.Open(t.ledger.usage.path, flag); err == nil {
			_ = file.Close() // Nothing was written.
		} else if !isAbsent(err) {
			return cannot("open the counts", err)
		}
	}
	if readOnly {
		return nil
	}
	scratch := filepath.Join(dir, "kvhost."+rand.Text()+probeSuffix)
	err := cannot("make a directory", t.fs.Mkdir(scratch))
	if err == nil {
		err = t.probeFiles(scratch)
		if removal := t.removeTree(t.lifetime, scratch); err == nil {
			err = cannot("remove a file", removal)
		}
	}
	if errors.Is(err, fs.ErrNotExist) && dir == t.dir {
		return nil // Another host's reset has taken the directory.
	}
	return err
}

func (t *Tier) probeFiles(dir string) error {
	draft, renamed, final := dir+"/draft", dir+"/renamed", dir+"/final"
	value := []byte(rand.Text())
	var file vfs.File
	defer func() {
		if file != nil {
			_ = file.Close() // It was only read, or has failed already.
		}
	}()
	for _, step := range []struct {
		what string
		try  func() error
	}{
		{"create a file", func() (err error) { file, err = create(t.fs, draft); return err }},
		{"lock a file", func() error { _, err := file.TryLock(); return err }},
		{"set a file's length", func() error { return file.Truncate(int64(len(value))) }},
		{"write a file", func() error { return errors.Join(file.Write(0, value), file.Close()) }},
		{"set a file's time", func() error { return t.fs.Touch(draft, time.Now()) }},
		{"rename a file", func() error { return errors.Join(t.timedRename(draft, renamed), t.timedRename(renamed, final)) }},
		{"find a file", func() error { _, err := t.fs.Lstat(final); return err }},
		{"list a directory", func() error { _, err := t.fs.List(dir); return err }},
		{"open a file", func() (err error) { file, err = t.openToRead(final); return err }},
		{"read a file", func() error {
			read := make([]byte, len(value))
			if err := file.Read(0, read); err != nil || bytes.Equal(read, value) {
				return err
			}
			return errors.New("it came back changed")
		}},
	} {
		if err := step.try(); err != nil {
			return cannot(step.what, err)
		}
	}
	if err := t.fs.Symlink("label", dir+"/label"); err != nil && !isFull(err) {
		t.logger.Warn("cannot make a symbolic link in disk.path, so chunks of requests with a cache_salt are not kept there", "error", err)
	}
	return nil
}

func cannot(what string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot %s: %w", what, err)
}
