package disk

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/kvhost/kvhost/sdk"
)

// A survey lists shards. It corrects their counts, tells the index what is there, and
// removes what dead writers left. Files with names that are not ours are left alone.
// It takes no lock, so stores go on meanwhile.
type survey struct {
	*Tier
	// doomed, if set, picks the chunks to remove, and removed hears of each.
	doomed  func(found) bool
	removed func()
	// quick takes the index's word for the size and the time of the files that it knows.
	quick bool
	// enough, if set, is asked between steps whether to end early.
	enough func(surveyed int) bool
}

var allShards = func() (all []int) {
	for shard := range shards {
		all = append(all, shard)
	}
	return all
}()

// run surveys shards in steps of about a thousand files. A shard that fails does not
// stop the others.
func (s survey) run(ctx context.Context, which []int) (failure error) {
	const stepFiles, stepShards = 1024, 32
	stepFor := func(files, inShards int) int { return min(max(stepFiles*inShards/max(files, 1), 1), stepShards) }
	step := 1
	if known, _ := s.index.size(); s.quick && known > 0 {
		step = stepFor(known, shards)
	}
	for done := 0; done < len(which) && ctx.Err() == nil; {
		_ = s.ledger.refresh(ctx) // Without it, only corrections are lost.
		listings := s.list(ctx, which[done:min(done+step, len(which))])
		files := 0
		for _, l := range listings {
			files += len(l.files)
			failure = cmp.Or(failure, s.conclude(ctx, l))
		}
		done += len(listings)
		step = stepFor(files, len(listings))
		if s.enough != nil && s.enough(done) {
			break
		}
	}
	return cmp.Or(ctx.Err(), failure)
}

// listing is what a survey has found in one shard.
type listing struct {
	shard int
	began time.Time
	// version is the index's at that time.
	version uint64
	files   []*listed
	// err is set if files may be incomplete.
	err error
}

// listed is a chunk, a draft, or a label that has neither.
type listed struct {
	found
	path                       string
	isChunk, isDraft, hasLabel bool
	gone                       bool
	err                        error
}

// list corrects the counts of the shards that could be listed in full.
func (s survey) list(ctx context.Context, which []int) []*listing {
	listings := make([]*listing, len(which))
	corrections := make([]func(int64), len(which))
	var counted, seen int64
	for i, shard := range which {
		var bytes int64
		bytes, corrections[i] = s.ledger.recount(shard)
		listings[i] = &listing{shard: shard, began: time.Now(), version: s.index.currentVersion()}
		counted += bytes
	}
	Spread(ctx, len(which), 1, mostMetadataCalls, func(i int) { s.readNames(listings[i]) })
	var all []*listed
	for _, l := range listings {
		all = append(all, l.files...)
	}
	Spread(ctx, len(all), 1, mostMetadataCalls, func(i int) {
		all[i].err = s.inspect(all[i])
		all[i].gone = all[i].gone || isAbsent(all[i].err)
	})
	for _, l := range listings {
		l.files = slices.DeleteFunc(l.files, func(file *listed) bool { return file.gone })
		for _, file := range l.files {
			l.err = cmp.Or(l.err, file.err)
		}
		l.err = cmp.Or(ctx.Err(), l.err)
		seen += l.bytes()
	}
	// Quick surveys run while other hosts write, so a small difference is most likely
	// what those have yet to settle.
	if off := seen - counted; s.quick && max(off, -off) <= counted/4 {
		return listings
	}
	for i, l := range listings {
		if l.err == nil {
			corrections[i](l.bytes())
		}
	}
	return listings
}

func (l *listing) bytes() (bytes int64) {
	for _, file := range l.files {
		bytes += file.bytes
	}
	return bytes
}

func (s survey) readNames(l *listing) {
	dir := s.shardDir(l.shard)
	if s.doomed != nil && s.cachesAbsence {
		// Otherwise a name that we once missed would hide what another host has put there.
		l.err = unlessAbsent(s.refresh(dir))
	}
	entries, err := s.fs.List(dir)
	if !errors.Is(err, fs.ErrNotExist) {
		l.err = cmp.Or(l.err, err)
	}
	// Names are sorted, so a chunk's drafts follow it, and its label follows those.
	var chunk, last *listed
	for _, item := range entries {
		if key, ok := parseLabelName(item.Name()); ok && item.Type() == fs.ModeSymlink {
			if chunk != nil && chunk.key == key {
				chunk.hasLabel = true
			} else if last == nil || last.key != key {
				l.files = append(l.files, &listed{found: found{key: key}, path: s.path(key), hasLabel: true})
			}
		} else if key, draft, ours := parseName(item.Name()); ours && shardOf(key) == l.shard && item.Type().IsRegular() {
			last = &listed{found: found{key: key}, path: filepath.Join(dir, item.Name()), isChunk: !draft, isDraft: draft}
			if l.files = append(l.files, last); !draft {
				chunk = last
			}
		}
	}
}

// inspect fills in a file, or removes it if it is a leftover.
func (s survey) inspect(file *listed) error {
	if known, ok := s.index.get(file.key); ok && s.quick && file.isChunk {
		file.bytes, file.stamp, file.tenant = known.bytes, known.stamp, known.tenant
		return nil
	}
	info, err := s.fs.Lstat(file.path)
	switch {
	case !file.isChunk && !file.isDraft:
		if file.gone = true; isAbsent(err) {
			_ = s.removeLabel(file.key) // The next survey will try again.
		}
		return nil
	case err != nil:
		return err
	case file.isDraft && !s.quick && s.removeAbandoned(file.path):
		file.gone = true
		_ = s.removeLabel(file.key)
		return nil
	}
	file.found = foundAs(file.key, sdk.Tenant{}, info)
	if file.hasLabel {
		file.tenant, err = s.readLabel(file.key)
	}
	return unlessAbsent(err)
}

// removeAbandoned removes a draft unless its writer has it locked. A writer that loses
// its draft just before or after it has the lock writes another. Our own never does, since
// a survey corrects no count that we are changing, and the lost draft would stay in it.
func (t *Tier) removeAbandoned(path string) bool {
	if _, ours := t.ownDrafts.Load(path); ours {
		return false
	}
	file, err := t.fs.Open(path, os.O_RDWR)
	if err != nil {
		return false
	}
	abandoned, _ := file.TryLock()
	_ = file.Close() // NFS would keep a file that is open under another name.
	return abandoned && t.fs.Remove(path) == nil
}

// conclude removes a shard's doomed chunks, and gives the index the rest.
func (s survey) conclude(ctx context.Context, l *listing) error {
	var kept, doomed []found
	for _, file := range l.files {
		switch {
		case !file.isChunk || file.err != nil || ctx.Err() != nil:
		case s.doomed != nil && s.doomed(file.found):
			doomed = append(doomed, file.found)
		default:
			kept = append(kept, file.found)
		}
	}
	errs := make([]error, len(doomed))
	Spread(ctx, len(doomed), 1, mostMetadataCalls, func(i int) {
		c := s.ledger.begin()
		defer c.end()
		if errs[i] = s.remove(c, doomed[i].key, doomed[i].bytes); errs[i] == nil {
			s.index.forget(doomed[i].key)
			s.removed()
		}
	})
	s.index.adopt(kept...)
	if err := cmp.Or(l.err, cmp.Or(errs...), ctx.Err()); err != nil {
		return err
	}
	for _, key := range s.index.keepOnly(l.shard, kept, l.version) {
		s.report(key) // Another host has removed it.
	}
	if !s.quick {
		oldest := l.began.UnixNano()
		for _, file := range kept {
			oldest = min(oldest, file.stamp)
		}
		s.oldestUse[l.shard].Store(oldest)
	}
	return nil
}

// countFiles counts every shard, for a usage file that has to be made anew.
func (t *Tier) countFiles(ctx context.Context) (all counts, _ error) {
	for step := range slices.Chunk(allShards, mostMetadataCalls) {
		for _, l := range (survey{Tier: t}).list(ctx, step) {
			all[l.shard] = l.bytes()
		}
	}
	t.ledger.forget() // What changed meanwhile is in these counts, more or less.
	return all, ctx.Err()
}

// catchUp surveys further shards if much of what is counted is unknown here:
// files that other hosts wrote, or counts of files that somebody removed. It
// stops once it has found enough files to choose victims from.
func (t *Tier) catchUp(ctx context.Context, limit int64) {
	const enough = 256
	isBehind := func() bool {
		_, knownBytes := t.index.size()
		return t.ledger.total()-knownBytes > limit/8
	}
	resume := func(ctx context.Context, first int) {
		before, _ := t.index.size()
		done := 0
		if isBehind() {
			t.failed(reading, survey{Tier: t, quick: true, enough: func(surveyed int) bool {
				done = surveyed
				known, _ := t.index.size()
				return known >= before+enough
			}}.run(ctx, slices.Concat(allShards[first:], allShards[:first])))
		}
		t.nextShard <- (first + done) % shards
	}
	if !isBehind() {
		return
	}
	// Across a network it takes long, so a store waits for it only if it has few victims.
	if known, _ := t.index.size(); t.isRemote() && known >= enough/4 {
		select {
		case first := <-t.nextShard:
			t.background.Go(func() { resume(t.lifetime, first) })
		default:
		}
		return
	}
	select {
	case first := <-t.nextShard:
		resume(ctx, first)
	case <-ctx.Done():
	}
}
