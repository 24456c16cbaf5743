package disk

import (
	"os"

	"github.com/kvhost/kvhost/sdk"
)

// report tells the host whether a chunk is there. It follows every change of ours, and
// every lookup, since nothing else shows what other hosts and earlier processes did.
// It looks for itself, under a lock, so that the last notice is never the staler one.
func (t *Tier) report(key sdk.Key) {
	if t.notify == nil {
		return
	}
	t.reporting.Lock()
	defer t.reporting.Unlock()
	if info, err := os.Lstat(t.path(key)); err == nil && info.Mode().IsRegular() && !t.expired(info.ModTime()) {
		t.notify.Held(Source, key)
	} else {
		t.notify.Dropped(Source, key)
	}
}

// reportReset follows the end of the namespace's directory.
func (t *Tier) reportReset() {
	t.reporting.Lock()
	defer t.reporting.Unlock()
	t.notify.Cleared(Source)
}
