package disk

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/kvhost/kvhost/sdk"
)

// eachShard goes through the whole namespace. It takes the lock in short turns, so
// that stores go on meanwhile.
func (t *Tier) eachShard(ctx context.Context, visit func(u *usage, shard int)) error {
	const turn = 5 * time.Millisecond
	for shard := 0; ; time.Sleep(4 * lockPoll) { // The pause is for other hosts, which poll.
		err := t.locked(ctx, func(u *usage) error {
			for began := time.Now(); shard < shards && time.Since(began) < turn; shard++ {
				visit(u, shard)
			}
			return nil
		})
		if err != nil || shard == shards {
			return err
		}
	}
}

// survey recounts a shard and adopts its chunks. It removes those that have expired,
// and what dead writers left. Files with names that are not ours are left alone.
func (t *Tier) survey(u *usage, shard int) {
	if err := t.surveyDropping(u, shard, sdk.Tenant{}); err != nil {
		t.failed(&t.readErrors, err) // The other shards are still of use.
	}
}

// surveyDropping is a survey that also removes one tenant's chunks, unless that is zero.
func (t *Tier) surveyDropping(u *usage, shard int, dropped sdk.Tenant) error {
	t.oldestUse[shard] = time.Now()
	files, err := t.recount(u, shard)
	if err == nil {
		for _, key := range t.index.keepOnly(shard, files) {
			t.report(key) // Another host has removed it.
		}
	}
	var kept []found
	for _, file := range files {
		used := time.Unix(0, file.stamp)
		expired := t.expired(used)
		if expired || !dropped.IsZero() && file.tenant == dropped {
			failure := t.remove(u, file.key)
			if failure == nil {
				t.index.forget(file.key)
				if expired {
					t.expirations.Add(1)
				}
				continue
			}
			err = cmp.Or(err, failure)
		}
		kept = append(kept, file)
		if used.Before(t.oldestUse[shard]) {
			t.oldestUse[shard] = used
		}
	}
	t.index.adopt(kept...)
	return err
}

// recount lists a shard's chunks, and removes stray drafts and labels. A shard that
// cannot be listed keeps its count.
func (t *Tier) recount(u *usage, shard int) (chunks []found, err error) {
	dir := t.shardDir(shard)
	listed, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var failure error
	var bytes int64
	for _, item := range listed {
		path := filepath.Join(dir, item.Name())
		if key, ok := parseLabelName(item.Name()); ok && item.Type() == fs.ModeSymlink {
			// The list is sorted, so a label follows its chunk.
			if last := len(chunks) - 1; last >= 0 && chunks[last].key == key {
				chunks[last].tenant, err = t.readLabel(key)
			} else {
				err = os.Remove(path)
			}
			failure = cmp.Or(failure, unlessAbsent(err))
			continue
		}
		key, draft, ours := parseName(item.Name())
		if !ours || shardOf(key) != shard || !item.Type().IsRegular() {
			continue
		}
		info, err := item.Info()
		if unlessAbsent(err) != nil {
			return chunks, err // Going on would take its label for a stray one.
		}
		if err != nil || draft && removeAbandoned(path) {
			continue
		}
		bytes += footprint(info.Size())
		if !draft {
			chunks = append(chunks, foundAs(key, sdk.Tenant{}, info))
		}
	}
	u.bytes[shard] = bytes
	return chunks, failure
}

// removeAbandoned removes a draft unless its writer still has it locked.
func removeAbandoned(path string) bool {
	file, err := openPlain(path, os.O_RDWR)
	if err != nil {
		return false
	}
	defer file.Close()
	abandoned, _ := tryLock(file)
	return abandoned && os.Remove(path) == nil
}

// catchUp surveys further shards if much of what is counted is unknown here:
// files that other hosts wrote, or counts of files that somebody removed. It
// stops once it has found enough files to choose victims from.
func (t *Tier) catchUp(u *usage, limit int64) {
	const enough = 256
	before, knownBytes := t.index.size()
	if u.total()-knownBytes <= limit/8 {
		return
	}
	for range shards {
		t.survey(u, t.nextShard)
		t.nextShard = (t.nextShard + 1) % shards
		if known, _ := t.index.size(); known >= before+enough {
			return
		}
	}
}

// emptyTrash removes the directories that resets have set aside.
func (t *Tier) emptyTrash() error {
	parent, name := filepath.Split(t.dir)
	listed, _ := os.ReadDir(parent) // What cannot be listed has no trash that we could remove.
	var err error
	for _, item := range listed {
		if strings.HasPrefix(item.Name(), name+".") && strings.HasSuffix(item.Name(), trashSuffix) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(parent, item.Name())))
		}
	}
	return err
}
