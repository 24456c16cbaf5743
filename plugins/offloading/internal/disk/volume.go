package disk

import (
	"errors"

	"github.com/kvhost/kvhost/sdk"
)

// The tier leaves a twentieth of its volume free, or a GiB if that is less, for the
// other programs that write there.
const (
	spareShare    = 20
	maxSpareBytes = 1 << 30
)

var errVolumeFull = errors.New("the volume has no room for a chunk; free some, or move disk.path")

// room returns how many bytes the tier can have, given that it has so many now: its
// size, or less if the volume would fill first.
func (t *Tier) room(used int64) int64 {
	room := t.capacity
	// Some file systems do not say. There the first write that fails makes room.
	volume, err := t.fs.Volume(t.root)
	if isAbsent(err) {
		dir, _ := t.nearest()
		volume, err = t.fs.Volume(dir)
	}
	if err == nil && volume.Size > 0 {
		spare := min(volume.Size/spareShare, maxSpareBytes)
		room = min(room, max(used+volume.Free-t.unwritten.Load()-spare, 0))
	}
	t.lastRoom.Store(room)
	return room
}

// warnOfSmallVolume tells an operator that the tier will not reach its size.
func (t *Tier) warnOfSmallVolume(room int64) {
	const mebibyte = 1 << 20
	t.logger.Warn("the volume has less room than disk.size, so chunks will be evicted sooner; lower disk.size, or free some",
		"path", t.root, "size", sdk.Size(t.capacity).String(), "room", sdk.Size(room/mebibyte*mebibyte).String())
}

// limit returns what may be counted once the draft is. For the volume's sake a store
// evicts at most twice its own size. The tier then shrinks step by step, and a file
// system that is slow to show freed space does not cost all that is held.
func (d *draft) limit(used int64) (int64, error) {
	own := d.footprint()
	limit := d.room(used)
	if limit < own {
		return 0, errVolumeFull
	}
	shrunk := max(used-own, own)
	if d.squeezed {
		return min(shrunk, d.capacity), nil
	}
	return min(max(limit, shrunk), d.capacity), nil
}
