package disk

import (
	"context"
	"os"
	"time"
)

// expired reports whether a file of this modification time has gone unused for the TTL.
func (t *Tier) expired(used time.Time) bool { return t.ttl > 0 && time.Since(used) > t.ttl }

// Expire removes the files that nobody has used for the TTL, whichever host wrote them.
// It surveys only the shards that may have some.
func (t *Tier) Expire(ctx context.Context) {
	// A host that knows of no file has no reason to make the directory.
	known, _ := t.index.size()
	if _, err := os.Stat(t.dir); err != nil && known == 0 {
		return
	}
	err := t.eachShard(ctx, func(u *usage, shard int) {
		if t.expired(t.oldestUse[shard]) {
			t.survey(u, shard)
		}
	})
	if err != nil {
		t.failed(&t.writeErrors, err)
	}
}
