package disk

import (
	"context"
	"slices"
	"time"
)

// expired reports whether a file of this modification time has gone unused for the TTL.
func (t *Tier) expired(used time.Time) bool { return t.ttl > 0 && time.Since(used) > t.ttl }

// Expire removes the files that nobody has used for the TTL, whichever host wrote them.
// It surveys only the shards that may have some.
func (t *Tier) Expire(ctx context.Context) {
	due := slices.DeleteFunc(slices.Clone(allShards), func(shard int) bool {
		return !t.expired(time.Unix(0, t.oldestUse[shard].Load()))
	})
	t.failed(writing, survey{
		Tier:    t,
		doomed:  func(file found) bool { return t.expired(time.Unix(0, file.stamp)) },
		removed: func() { t.expirations.Add(1) },
	}.run(ctx, due))
}
