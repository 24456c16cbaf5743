package disk

import (
	"errors"
	"io/fs"

	"github.com/kvhost/kvhost/sdk"
)

// look returns a chunk's file, or nil if it has none to serve, and tells the host which.
// It does both under one lock, so that the last notice is never the staler one.
func (t *Tier) look(key sdk.Key) (fs.FileInfo, error) {
	if t.notify != nil {
		t.reporting[shardOf(key)].Lock()
		defer t.reporting[shardOf(key)].Unlock()
	}
	info, err := afresh(t, t.path(key), t.fs.Lstat)
	if err == nil && t.serves(info) {
		t.notify.Held(Source, key)
		return info, nil
	}
	t.notify.Dropped(Source, key)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return nil, err
}

// report follows every change of ours. Only lookups show what other hosts and earlier
// processes did.
func (t *Tier) report(key sdk.Key) {
	if t.notify != nil {
		_, _ = t.look(key) // A file that cannot be seen is of no use to a router either.
	}
}

// reportReset follows the end of the namespace's directory.
func (t *Tier) reportReset() {
	for shard := range t.reporting {
		t.reporting[shard].Lock()
		defer t.reporting[shard].Unlock()
	}
	t.notify.Cleared(Source)
}
