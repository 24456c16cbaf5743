package conformance

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/internal/pb"
)

// holdings is what a process's notices have said so far: the keys of each source.
type holdings map[string]map[sdk.Key]bool

func (t *trial) acceptNotice(notice *pb.Notice) {
	held := t.current.holdings
	if held == nil {
		t.breach("C32", "an Open without want_notices", "no notice", fmt.Sprintf("{%.200v}", notice))
	}
	if notice.Kind == pb.NoticeKind_NOTICE_KIND_CLEARED {
		maps.DeleteFunc(held, func(source string, _ map[sdk.Key]bool) bool {
			return sdk.Notice{Source: notice.Source}.Covers(source)
		})
	}
	for _, key := range notice.Keys {
		if len(key) != len(sdk.Key{}) {
			t.breach("C32", "keys of 32 bytes", "notices of those keys", fmt.Sprintf("a key of %d bytes", len(key)))
		}
		if held[notice.Source] == nil {
			held[notice.Source] = map[sdk.Key]bool{}
		}
		if notice.Kind == pb.NoticeKind_NOTICE_KIND_HELD {
			held[notice.Source][sdk.Key(key)] = true
		} else {
			delete(held[notice.Source], sdk.Key(key))
		}
	}
}

// of names the sources that are said to hold each key.
func (h holdings) of(keys []*keyState) map[*keyState]string {
	holders := map[*keyState]string{}
	for _, source := range slices.Sorted(maps.Keys(h)) {
		for _, k := range keys {
			if h[source][k.key] {
				holders[k] = strings.TrimPrefix(fmt.Sprintf("%s and %q", holders[k], source), " and ")
			}
		}
	}
	return holders
}

// judgeNotices compares a lookup with what the notices had said before it, since a lookup
// may mend them. A process cannot know what another has done to a shared store.
func (p *play) judgeNotices(k *keyState, lookup mention, holders string) {
	if lookup.by.holdings == nil || len(p.seats) > 1 {
		return
	}
	// The lookup's own hint, or the loads of an earlier round, may have made it evict the key since.
	stillHeld := func() bool { return !p.model.mayEvict() || lookup.by.holdings.of([]*keyState{k})[k] != "" }
	if holders != "" && lookup.answered(miss) && stillHeld() {
		p.blame(lookup.record, lookup.at, "C32", fmt.Sprintf("%v, since the last notice from %s said that the key is held", hit, holders), miss)
	}
	store := p.model.promise(k, lookup.record)
	storedEarlier := slices.ContainsFunc(k.mentions, func(n mention) bool { return n.op == opStore && n.by != lookup.by })
	if holders == "" && store != nil && !storedEarlier {
		p.blame(lookup.record, lookup.at, "C32", fmt.Sprintf("the last notice to say that the key is held, since %s stored it", p.name(store)), "no such notice")
	}
}
