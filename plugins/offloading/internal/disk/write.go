package disk

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/kvhost/kvhost/sdk"
)

// maxVictims bounds the time that one store keeps the lock, as it might after
// the size was lowered.
const maxVictims = 16 << 10

var errNoRoom = errors.New("all that is held is worth more")

// Store writes the value of chunk, which is parts joined, unless it is there
// already. It answers Stored, Declined or Failed.
func (t *Tier) Store(ctx context.Context, v Visit, chunk sdk.Chunk, parts ...[]byte) sdk.Outcome {
	defer t.report(chunk.Key)
	var valueBytes int64
	for _, part := range parts {
		valueBytes += int64(len(part))
	}
	fileBytes := valueBytes + t.trailerBytes()
	if size, ok := t.touch(v, chunk); ok && size == fileBytes && t.label(chunk) == nil {
		return sdk.Stored
	}
	d := &draft{Tier: t, visit: v, chunk: chunk, bytes: fileBytes}
	err := d.write(ctx, parts)
	if isFull(err) {
		d = &draft{Tier: t, visit: v, chunk: chunk, bytes: fileBytes, squeezed: true}
		err = d.write(ctx, parts)
	}
	if err == nil {
		t.monitor.Record("write", nil)
		return sdk.Stored
	}
	t.index.forget(chunk.Key)
	switch {
	case errors.Is(err, errNoRoom):
		return sdk.Declined
	case d.file != nil && errors.Is(err, fs.ErrNotExist):
		return sdk.Stored // A reset took the draft, as it would have taken the file.
	}
	t.failed(&t.writeErrors, err)
	return sdk.FailChunk(ctx, chunk.Key, err)
}

// A draft is a chunk's file before it has its name. It is locked for as long as
// its writer lives, and counts in full from the start.
type draft struct {
	*Tier
	visit Visit
	chunk sdk.Chunk
	bytes int64
	file  *os.File
	// squeezed is set once a write has found no room although there seemed to be some,
	// as under a quota, or when the inodes have run out.
	squeezed bool
}

func (d *draft) write(ctx context.Context, parts [][]byte) error {
	err := d.locked(ctx, d.reserve)
	if d.file == nil {
		return err
	}
	if err == nil {
		err = d.fill(parts, d.bytes-d.trailerBytes())
	}
	d.unwritten.Add(-footprint(d.bytes))
	return d.finish(ctx, err)
}

func (d *draft) enter() {
	d.index.use(d.visit.rank, d.chunk, footprint(d.bytes), d.visit.stamp(d.chunk).UnixNano())
}

func (d *draft) reserve(u *usage) (err error) {
	if err := d.makeRoom(u); err != nil {
		return err
	}
	u.add(shardOf(d.chunk.Key), footprint(d.bytes))
	if err = u.save(); err == nil {
		d.file, err = create(d.path(d.chunk.Key)+"."+rand.Text()+draftSuffix, os.O_EXCL)
	}
	if err != nil {
		u.add(shardOf(d.chunk.Key), -footprint(d.bytes))
		return err
	}
	d.unwritten.Add(footprint(d.bytes))
	if _, err := tryLock(d.file); err != nil {
		return err
	}
	return d.file.Truncate(d.bytes)
}

// makeRoom lets the new chunk compete with those that are held.
func (d *draft) makeRoom(u *usage) error {
	limit, err := d.limit(u)
	if err != nil {
		return err
	}
	fits := func() bool { return u.total()+footprint(d.bytes) <= limit }
	if !fits() {
		d.catchUp(u, limit)
	}
	d.enter()
	for victims := 0; !fits(); victims++ {
		if victims == maxVictims {
			return errNoRoom
		}
		key, known, ok := d.index.evict()
		if !ok || key == d.chunk.Key {
			return errNoRoom
		}
		info, err := os.Lstat(d.path(key))
		switch {
		case err != nil: // Gone already, or still a draft.
			d.report(key)
		case info.ModTime().UnixNano() > known.stamp:
			d.index.adopt(foundAs(key, known.tenant, info))
		default:
			if err := d.remove(u, key); err != nil {
				return err
			}
			d.evictions.Add(1)
		}
	}
	return nil
}

func (d *draft) fill(parts [][]byte, valueBytes int64) (err error) {
	trailer := d.trailer(d.chunk.Key, valueBytes)
	if d.writeDirect(d.file, parts, valueBytes) {
		_, err = d.file.WriteAt(trailer, valueBytes)
	} else {
		err = writeAll(d.file, append(slices.Clone(parts), trailer))
	}
	if err != nil {
		return err
	}
	return os.Chtimes(d.file.Name(), time.Time{}, d.visit.stamp(d.chunk))
}

// finish gives the draft its name, or if err is set removes it.
func (d *draft) finish(ctx context.Context, err error) error {
	defer d.file.Close()
	// Even a cancelled store tidies up; the wait for the lock is bounded anyway.
	lockErr := d.locked(context.WithoutCancel(ctx), func(u *usage) error {
		if err == nil {
			err = d.commit(u)
		}
		if err != nil && os.Remove(d.file.Name()) == nil {
			u.add(shardOf(d.chunk.Key), -footprint(d.bytes))
		}
		return nil
	})
	if lockErr != nil {
		_ = os.Remove(d.file.Name()) // Failing that, a survey will.
	}
	return errors.Join(err, lockErr)
}

func (d *draft) commit(u *usage) error {
	path := d.path(d.chunk.Key)
	replaced, _ := os.Lstat(path) // Another writer may have been quicker.
	if err := d.label(d.chunk); err != nil {
		return err
	}
	if err := os.Rename(d.file.Name(), path); err != nil {
		return err
	}
	if replaced != nil && replaced.Mode().IsRegular() {
		u.add(shardOf(d.chunk.Key), -footprint(replaced.Size()))
	}
	d.enter() // Again, since it may have been chosen as a victim meanwhile.
	return nil
}

// remove unlinks a chunk's file and its label, if it has them.
func (t *Tier) remove(u *usage, key sdk.Key) error {
	defer t.report(key)
	path := t.path(key)
	info, err := os.Lstat(path)
	if err == nil {
		err = os.Remove(path)
	}
	if err == nil && info.Mode().IsRegular() {
		u.add(shardOf(key), -footprint(info.Size()))
	}
	err = unlessAbsent(err)
	// Without the lock, the label may be that of a file that is about to appear.
	if err == nil && u.file != nil {
		err = unlessAbsent(os.Remove(t.labelPath(key)))
	}
	return err
}
