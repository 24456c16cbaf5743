package disk

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/kvhost/kvhost/plugins/offloading/internal/vfs"
)

// counts holds bytes by shard.
type counts [shards]int64

func (c *counts) total() (total int64) {
	for _, bytes := range c {
		total += bytes
	}
	return total
}

const (
	countsBytes = 8 * shards
	usageBytes  = countsBytes + 8

	lockTimeout = 2 * time.Second
	lockPoll    = 500 * time.Microsecond
)

var errLockedOut = errors.New("another host does not let go of the directory's lock")

// usage is the file in which all hosts keep the counts. It is used under its own lock.
type usage struct {
	fs   vfs.FS
	path string
	// lockedOut makes a frozen host cost one wait, and not one for each store.
	lockedOut bool
}

// lock opens the file afresh each time, since the directory may have been replaced. It
// makes a missing directory only if mayMakeDir is set.
func (u *usage) lock(ctx context.Context, mayMakeDir bool) (vfs.File, error) {
	file, err := u.fs.Open(u.path, os.O_RDWR)
	if errors.Is(err, fs.ErrNotExist) {
		if mayMakeDir {
			file, err = create(u.fs, u.path)
		} else {
			file, err = u.fs.Open(u.path, os.O_RDWR|os.O_CREATE|os.O_EXCL)
		}
		if errors.Is(err, fs.ErrExist) { // Another host was quicker.
			file, err = u.fs.Open(u.path, os.O_RDWR)
		}
	}
	if err != nil {
		return nil, err
	}
	for began := time.Now(); err == nil; time.Sleep(lockPoll) {
		var locked bool
		if locked, err = file.TryLock(); locked {
			u.lockedOut = false
			return file, nil
		}
		if u.lockedOut = u.lockedOut || time.Since(began) > lockTimeout; u.lockedOut {
			err = errLockedOut
		} else if ctx.Err() != nil {
			err = ctx.Err()
		}
	}
	return nil, errors.Join(err, file.Close())
}

// readCounts reports false if the file is new or damaged.
func readCounts(file vfs.File) (c counts, whole bool, err error) {
	var b [usageBytes]byte
	if err := file.Read(0, b[:]); errors.Is(err, io.ErrUnexpectedEOF) {
		return c, false, nil
	} else if err != nil {
		return c, false, err
	}
	if binary.LittleEndian.Uint64(b[countsBytes:]) != xxh3.Hash(b[:countsBytes]) {
		return c, false, nil
	}
	for shard := range c {
		c[shard] = int64(binary.LittleEndian.Uint64(b[8*shard:]))
	}
	return c, true, nil
}

func writeCounts(file vfs.File, c *counts) error {
	b := make([]byte, 0, usageBytes)
	for _, bytes := range c {
		b = binary.LittleEndian.AppendUint64(b, uint64(bytes))
	}
	return file.Write(0, binary.LittleEndian.AppendUint64(b, xxh3.Hash(b)))
}
