package disk

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/zeebo/xxh3"
)

// usage is the locked file in which all hosts count the bytes of each shard.
//
// Files are created, renamed and removed only under its lock. A count rises
// before a file is made and falls after it is gone, so a crash can leave it too
// high but never too low. A survey of the shard sets it right.
type usage struct {
	file         *os.File
	bytes, saved [shards]int64
	written      bool // The file holds saved.
}

const (
	countsBytes = 8 * shards
	usageBytes  = countsBytes + 8

	lockTimeout = 2 * time.Second
	lockPoll    = 500 * time.Microsecond
)

var errLockedOut = errors.New("another host does not let go of the directory's lock")

func (u *usage) total() (total int64) {
	for _, bytes := range &u.bytes {
		total += bytes
	}
	return total
}

func (u *usage) add(shard int, bytes int64) { u.bytes[shard] = max(u.bytes[shard]+bytes, 0) }

// load leaves written unset if the file is new or damaged.
func (u *usage) load() error {
	var b [usageBytes]byte
	if _, err := u.file.ReadAt(b[:], 0); errors.Is(err, io.EOF) {
		return nil
	} else if err != nil {
		return err
	}
	if u.written = binary.LittleEndian.Uint64(b[countsBytes:]) == xxh3.Hash(b[:countsBytes]); u.written {
		for shard := range u.bytes {
			u.bytes[shard] = int64(binary.LittleEndian.Uint64(b[8*shard:]))
		}
		u.saved = u.bytes
	}
	return nil
}

func (u *usage) save() error {
	if u.written && u.bytes == u.saved {
		return nil
	}
	b := make([]byte, 0, usageBytes)
	for _, bytes := range &u.bytes {
		b = binary.LittleEndian.AppendUint64(b, uint64(bytes))
	}
	_, err := u.file.WriteAt(binary.LittleEndian.AppendUint64(b, xxh3.Hash(b)), 0)
	u.saved, u.written = u.bytes, err == nil
	return err
}

// locked runs change with the namespace to itself, and saves the counts.
func (t *Tier) locked(ctx context.Context, change func(*usage) error) error {
	select {
	case t.turn <- struct{}{}:
		defer func() { <-t.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	file, err := t.lock(ctx)
	if err != nil {
		return err
	}
	defer file.Close()
	u := &usage{file: file}
	if err := u.load(); err != nil {
		return err
	}
	for shard := 0; !u.written && shard < shards; shard++ {
		if err := ctx.Err(); err != nil {
			return err
		}
		t.survey(u, shard)
	}
	err = errors.Join(change(u), u.save())
	t.usedBytes.Store(u.total())
	return err
}

// lock opens the usage file afresh each time, since the directory may have been
// removed or replaced. It waits for a frozen host once, not at every store.
func (t *Tier) lock(ctx context.Context) (*os.File, error) {
	for began := time.Now(); ctx.Err() == nil; time.Sleep(lockPoll) {
		if file, err := lockPath(filepath.Join(t.dir, usageFile)); file != nil || err != nil {
			t.lockedOut = false
			return file, err
		}
		if t.lockedOut = t.lockedOut || time.Since(began) > lockTimeout; t.lockedOut {
			return nil, errLockedOut
		}
	}
	return nil, ctx.Err()
}

// lockPath returns no file if it is worth trying again.
func lockPath(path string) (*os.File, error) {
	file, err := create(path, 0)
	if err != nil {
		return nil, err
	}
	ok, err := tryLock(file)
	if ok {
		opened, _ := file.Stat()
		named, _ := os.Stat(path)
		if os.SameFile(opened, named) {
			return file, nil
		}
	}
	return nil, errors.Join(err, file.Close())
}

// create makes a private file, and its directories if they are missing.
func create(path string, flag int) (*os.File, error) {
	flag |= os.O_RDWR | os.O_CREATE
	file, err := openPlain(path, flag)
	if errors.Is(err, fs.ErrNotExist) {
		if err = os.MkdirAll(filepath.Dir(path), dirMode); err == nil {
			file, err = openPlain(path, flag)
		}
	}
	return file, err
}
