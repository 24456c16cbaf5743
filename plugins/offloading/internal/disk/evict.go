package disk

import (
	"context"
	"sync"

	"github.com/kvhost/kvhost/sdk"
)

// victim is a file that the index has given up, and what it knew of it.
type victim struct {
	key sdk.Key
	entry
}

// shortlist holds victims that were taken from the index ahead of need, and found to exist.
type shortlist struct {
	mu      sync.Mutex
	victims []victim
	filling bool
}

// nextVictim returns the file that is worth least.
func (t *Tier) nextVictim() (v victim, ok bool) {
	t.shortlist.mu.Lock()
	defer t.shortlist.mu.Unlock()
	for len(t.shortlist.victims) > 0 {
		v, t.shortlist.victims = t.shortlist.victims[0], t.shortlist.victims[1:]
		if _, usedSince := t.index.get(v.key); !usedSince {
			return v, true
		}
	}
	v.key, v.entry, ok = t.index.evict()
	return v, ok
}

// evict removes a victim's file, unless another host has used it since this one did.
func (t *Tier) evict(ctx context.Context, c *change, v victim) error {
	info, err := t.fs.Lstat(t.path(v.key))
	switch {
	case isAbsent(err): // Gone already, or still a draft.
		t.report(v.key)
		t.skipGone(ctx)
		return nil
	case err != nil:
		t.index.adopt(found{key: v.key, tenant: v.tenant, bytes: v.bytes, stamp: v.stamp})
		return err
	case info.ModTime().UnixNano() > v.stamp:
		t.index.adopt(foundAs(v.key, v.tenant, info))
		return nil
	}
	if err = t.remove(c, v.key, bytesOf(info)); err == nil {
		t.evictions.Add(1)
	}
	return err
}

// skipGone looks at the next victims side by side. The files that other hosts have
// evicted come in long runs, and across a network each look is a round trip.
func (t *Tier) skipGone(ctx context.Context) {
	list := &t.shortlist
	list.mu.Lock()
	wanted := t.isRemote() && !list.filling && len(list.victims) == 0
	list.filling = list.filling || wanted
	list.mu.Unlock()
	if !wanted {
		return
	}
	var next []victim
	for range mostMetadataCalls {
		if key, known, ok := t.index.evict(); ok {
			next = append(next, victim{key, known})
		}
	}
	gone := make([]bool, len(next))
	Spread(ctx, len(next), len(next), len(next), func(i int) {
		if _, err := t.fs.Lstat(t.path(next[i].key)); isAbsent(err) {
			gone[i] = true
			t.report(next[i].key)
		}
	})
	list.mu.Lock()
	defer list.mu.Unlock()
	list.filling = false
	for i, v := range next {
		if !gone[i] {
			list.victims = append(list.victims, v)
		}
	}
}
