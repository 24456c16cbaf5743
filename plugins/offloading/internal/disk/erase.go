package disk

import (
	"cmp"
	"context"
	"crypto/rand"
	"path/filepath"
	"strings"

	"github.com/kvhost/kvhost/sdk"
)

// Delete drops keys.
func (t *Tier) Delete(ctx context.Context, keys []sdk.Key) error {
	errs := make([]error, len(keys))
	Spread(ctx, len(keys), 1, mostMetadataCalls, func(i int) {
		c := t.ledger.begin()
		defer c.end()
		t.index.forget(keys[i])
		info, err := afresh(t, t.path(keys[i]), t.fs.Lstat)
		if err == nil {
			err = t.remove(c, keys[i], bytesOf(info))
		} else {
			t.report(keys[i]) // Another host may have removed it.
		}
		errs[i] = unlessAbsent(err)
	})
	return cmp.Or(cmp.Or(errs...), ctx.Err())
}

// DropTenant removes a tenant's files, whichever host wrote them.
func (t *Tier) DropTenant(ctx context.Context, tenant sdk.Tenant) error {
	return t.erase(ctx, func(file found) bool { return file.tenant == tenant })
}

func (t *Tier) erase(ctx context.Context, doomed func(found) bool) error {
	err := survey{Tier: t, doomed: doomed, removed: func() { t.erasures.Add(1) }}.run(ctx, allShards)
	_ = t.ledger.settleNow(ctx) // That only shows the room at once.
	return err
}

// Reset drops the namespace at once, by renaming its directory, and then removes the
// files. If ctx ends first, that goes on in the background.
func (t *Tier) Reset(ctx context.Context) error {
	_, err := afresh(t, t.dir, t.fs.Lstat)
	if err == nil {
		err = t.fs.Rename(t.dir, t.dir+"."+rand.Text()+trashSuffix, true)
	}
	if isImmovable(err) {
		return t.erase(ctx, func(found) bool { return true })
	} else if unlessAbsent(err) != nil {
		return err
	}
	t.ledger.forget()
	t.index.reset()
	t.reportReset()
	trash, err := t.findTrash()
	if err != nil {
		return cannot("find the files to remove", err)
	}
	select {
	case err := <-t.emptyTrash(trash):
		return err
	case <-ctx.Done():
		return nil
	}
}

// findTrash returns the directories that resets have set aside.
func (t *Tier) findTrash() (trash []string, _ error) {
	parent, name := filepath.Split(t.dir)
	listed, err := t.fs.List(parent)
	for _, item := range listed {
		if strings.HasPrefix(item.Name(), name+".") && strings.HasSuffix(item.Name(), trashSuffix) && item.IsDir() {
			trash = append(trash, filepath.Join(parent, item.Name()))
		}
	}
	return trash, unlessAbsent(err)
}

// emptyTrash works in the background, and returns a channel for its result.
func (t *Tier) emptyTrash(trash []string) <-chan error {
	return t.start(func(ctx context.Context) (err error) {
		for _, dir := range trash {
			err = cmp.Or(err, t.removeTree(ctx, dir))
		}
		return err
	})
}

// removeTree tries twice, since a store that was under way may have put a file there.
func (t *Tier) removeTree(ctx context.Context, dir string) (err error) {
	for range 2 {
		if err = cmp.Or(t.removeEntries(ctx, dir), unlessAbsent(t.fs.Remove(dir))); err == nil {
			break
		}
	}
	return cmp.Or(ctx.Err(), err)
}

func (t *Tier) removeEntries(ctx context.Context, dir string) error {
	entries, err := t.fs.List(dir)
	most := mostMetadataCalls
	if len(entries) > 0 && entries[0].IsDir() {
		most = 4 // Each of these spreads its own.
	}
	errs := make([]error, len(entries))
	Spread(ctx, len(entries), 1, most, func(i int) {
		path := filepath.Join(dir, entries[i].Name())
		if entries[i].IsDir() {
			errs[i] = t.removeTree(ctx, path)
			return
		}
		err := t.fs.Remove(path)
		if _, draft, ours := parseName(entries[i].Name()); err == nil && ours && !draft {
			t.erasures.Add(1)
		}
		errs[i] = unlessAbsent(err)
	})
	return cmp.Or(unlessAbsent(err), cmp.Or(errs...))
}
