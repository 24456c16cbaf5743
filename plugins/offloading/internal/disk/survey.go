package disk

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// surveyAll learns what earlier processes left. It takes the lock in short turns,
// so that stores go on meanwhile.
func (t *Tier) surveyAll(ctx context.Context) error {
	const turn = 5 * time.Millisecond
	for shard := 0; ; time.Sleep(4 * lockPoll) { // The pause is for other hosts, which poll.
		err := t.locked(ctx, func(u *usage) error {
			for began := time.Now(); shard < shards && time.Since(began) < turn; shard++ {
				t.survey(u, shard)
			}
			return nil
		})
		if err != nil || shard == shards {
			return err
		}
	}
}

// survey recounts a shard, adopts its chunks and removes the drafts of dead
// writers. Files with names that are not ours are left alone.
func (t *Tier) survey(u *usage, shard int) {
	dir := t.shardDir(shard)
	listed, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		// The other shards are still of use; this one keeps its count.
		t.failed(&t.readErrors, err)
		return
	}
	var chunks []found
	u.bytes[shard] = 0
	for _, item := range listed {
		key, draft, ours := parseName(item.Name())
		if !ours || shardOf(key) != shard || !item.Type().IsRegular() {
			continue
		}
		info, err := item.Info()
		if err != nil || draft && removeAbandoned(filepath.Join(dir, item.Name())) {
			continue
		}
		u.add(shard, footprint(info.Size()))
		if !draft {
			chunks = append(chunks, foundAs(key, info))
		}
	}
	t.index.adopt(chunks...)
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
func (t *Tier) catchUp(u *usage) {
	const enough = 256
	before, knownBytes := t.index.size()
	if u.total()-knownBytes <= t.capacity/8 {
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
