package disk

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/kvhost/kvhost/plugins/offloading/internal/vfs"
	"github.com/kvhost/kvhost/sdk"
)

const (
	// maxVictims bounds the time that one store takes, as it might after the size was lowered.
	maxVictims = 16 << 10
	// writeAttempts allows for a volume that fills, and for a survey or a reset that takes a draft.
	writeAttempts = 3
	// A file system whose quickest rename takes this long is across a network.
	remoteRename = 500 * time.Microsecond
)

var errNoRoom = errors.New("all that is held is worth more")

// Writers returns how many chunks of one call are worth storing at once. On a local disk
// that is one, so that the same calls always evict the same chunks.
func (t *Tier) Writers() int {
	if t.isRemote() {
		return MostTransfers
	}
	return 1
}

func (t *Tier) isRemote() bool { return time.Duration(t.quickestRename.Load()) >= remoteRename }

// Store writes the value of chunk, which is parts joined, unless it is there
// already. It answers Stored, Declined or Failed.
func (t *Tier) Store(ctx context.Context, v Visit, chunk sdk.Chunk, parts ...[]byte) sdk.Outcome {
	defer t.report(chunk.Key)
	d := &draft{Tier: t, visit: v, chunk: chunk, parts: parts}
	for _, part := range parts {
		d.valueBytes += int64(len(part))
	}
	if d.isThere() {
		return sdk.Stored
	}
	err := d.write(ctx)
	for attempt := 1; attempt < writeAttempts && (isFull(err) && !d.squeezed || errors.Is(err, fs.ErrNotExist)); attempt++ {
		d.squeezed = isFull(err)
		err = d.write(ctx)
	}
	if err == nil {
		t.index.setUnreadable(chunk.Key, false)
		t.monitor.Record(writing, nil)
		return sdk.Stored
	}
	t.index.forget(chunk.Key)
	if errors.Is(err, errNoRoom) {
		return sdk.Declined
	}
	t.failed(writing, err)
	return sdk.FailChunk(ctx, chunk.Key, err)
}

// A draft is a chunk's file before it has its name. It is locked while it is written,
// and counts in full from the start.
type draft struct {
	*Tier
	visit      Visit
	chunk      sdk.Chunk
	parts      [][]byte
	valueBytes int64
	// squeezed is set once a write has found no room although there seemed to be some,
	// as under a quota, or when the inodes have run out.
	squeezed bool
}

func (d *draft) fileBytes() int64 { return d.valueBytes + d.trailerBytes() }
func (d *draft) footprint() int64 { return footprint(d.fileBytes()) }

// isThere reports whether the chunk has a file that will do, and if so uses it.
func (d *draft) isThere() bool {
	info, err := d.fs.Lstat(d.path(d.chunk.Key))
	if err != nil || !d.serves(info) || info.Size() != d.fileBytes() || d.index.isUnreadable(d.chunk.Key) {
		return false
	}
	d.use(d.visit, d.chunk, info)
	d.touch(d.visit, d.chunk, info)
	return d.label(d.chunk) == nil
}

func (d *draft) write(ctx context.Context) error {
	c := d.ledger.begin()
	defer c.end()
	if err := d.makeRoom(ctx, c); err != nil {
		return err
	}
	path := d.path(d.chunk.Key) + "." + rand.Text() + draftSuffix
	d.ownDrafts.Store(path, true)
	defer d.ownDrafts.Delete(path)
	d.unwritten.Add(d.footprint())
	file, err := create(d.fs, path)
	created := err == nil
	if created {
		err = errors.Join(d.fill(file), file.Close())
	}
	d.unwritten.Add(-d.footprint())
	if err == nil {
		err = d.commit(path, c)
	}
	// Whoever else took the draft away has also set the count right.
	if err != nil && (!created || d.fs.Remove(path) == nil) {
		c.bytes[shardOf(d.chunk.Key)] -= d.footprint()
	}
	return err
}

func (d *draft) enter() {
	d.index.use(d.visit.rank, d.chunk, d.footprint(), d.visit.stamp(d.chunk).UnixNano())
}

// makeRoom lets the new chunk compete with those that are held, and reserves its bytes.
func (d *draft) makeRoom(ctx context.Context, c *change) error {
	if err := d.ledger.refresh(ctx); err != nil {
		return err
	}
	used := d.ledger.total()
	limit, err := d.limit(used)
	if err != nil {
		return err
	}
	if used+d.footprint() > limit-lastRoomSlacks*d.ledger.slack {
		d.catchUp(ctx, limit)
	}
	d.enter()
	c.hold(shardOf(d.chunk.Key))
	for range maxVictims {
		if reserved, err := c.reserve(ctx, shardOf(d.chunk.Key), d.footprint(), limit, d.isRemote()); reserved || err != nil {
			return err
		}
		if c.growth()+d.footprint() <= 0 {
			c.flush() // The tier is over its size, and each store need not bring it down alone.
		}
		v, ok := d.nextVictim()
		if !ok || v.key == d.chunk.Key {
			break
		}
		if err := d.evict(ctx, c, v); err != nil {
			return err
		}
	}
	return errNoRoom
}

func (d *draft) fill(file vfs.File) error {
	if _, err := file.TryLock(); err != nil {
		return err
	}
	if err := file.Truncate(d.fileBytes()); err != nil {
		return err
	}
	trailer := d.trailer(d.chunk.Key, d.valueBytes)
	if d.writeDirect(file, d.parts, d.valueBytes) {
		return file.Write(d.valueBytes, trailer)
	}
	return file.Write(0, append(slices.Clone(d.parts), trailer)...)
}

// commit gives a closed draft its name.
func (d *draft) commit(draft string, c *change) error {
	if err := errors.Join(d.fs.Touch(draft, d.visit.stamp(d.chunk)), d.label(d.chunk)); err != nil {
		return err
	}
	path := d.path(d.chunk.Key)
	err := d.timedRename(draft, path)
	if errors.Is(err, fs.ErrExist) { // The file is bad, or another writer was quicker.
		replaced, absent := d.fs.Lstat(path)
		if err = d.fs.Rename(draft, path, true); err == nil && absent == nil {
			c.bytes[shardOf(d.chunk.Key)] -= bytesOf(replaced)
		}
	}
	if err != nil {
		return err
	}
	d.enter() // Again, since it may have been chosen as a victim meanwhile.
	if err := d.label(d.chunk); err != nil {
		return errors.Join(err, d.remove(c, d.chunk.Key, d.footprint()))
	}
	return nil
}

func (t *Tier) timedRename(from, to string) error {
	began := time.Now()
	err := t.fs.Rename(from, to, false)
	if took, quickest := int64(time.Since(began)), t.quickestRename.Load(); err == nil && (quickest == 0 || took < quickest) {
		t.quickestRename.Store(max(took, 1))
	}
	return err
}

// remove unlinks a chunk's file, which counts as so many bytes, and its label.
func (t *Tier) remove(c *change, key sdk.Key, bytes int64) error {
	defer t.report(key)
	c.hold(shardOf(key))
	if err := t.fs.Remove(t.path(key)); err == nil {
		c.bytes[shardOf(key)] -= bytes
	} else if !isAbsent(err) {
		return err
	}
	return t.removeLabel(key)
}
