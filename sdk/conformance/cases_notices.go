package conformance

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/internal/pb"
	"github.com/kvhost/kvhost/sdk/internal/seal"
)

// holdings is what a connector's notices have said so far: the keys of each source.
type holdings map[string]map[sdk.Key]bool

// askForNotices replaces the current process with one that sends notices.
func (t *trial) askForNotices() {
	t.skipUnless(t.traits().Notices, "it did not declare notices")
	t.holdings = holdings{}
	t.reopen(t.Spec.Role, t.report.Namespace)
}

func (t *trial) acceptNotice(notice *pb.Notice) {
	if t.holdings == nil {
		t.breach("C32", "an Open without want_notices", "no notice", fmt.Sprintf("{%.200v}", notice))
	}
	if notice.Kind == pb.NoticeKind_NOTICE_KIND_CLEARED {
		maps.DeleteFunc(t.holdings, func(source string, _ map[sdk.Key]bool) bool {
			return sdk.Notice{Source: notice.Source}.Covers(source)
		})
	}
	for _, key := range notice.Keys {
		if len(key) != len(sdk.Key{}) {
			t.breach("C32", "keys of 32 bytes", "notices of those keys", fmt.Sprintf("a key of %d bytes", len(key)))
		}
		if t.holdings[notice.Source] == nil {
			t.holdings[notice.Source] = map[sdk.Key]bool{}
		}
		t.holdings[notice.Source][sdk.Key(key)] = notice.Kind == pb.NoticeKind_NOTICE_KIND_HELD
	}
}

// holders names the sources that are said to hold a chunk; "" if there is none.
func (h holdings) holders(c *chunk) string {
	var sources []string
	for source, keys := range h {
		if keys[c.key] {
			sources = append(sources, fmt.Sprintf("%q", source))
		}
	}
	slices.Sort(sources)
	return strings.Join(sources, ", ")
}

// expectNoticedHit checks that the chunks that are said to be held are hits, and returns
// how many are not said to be. It reads the notices first, since a lookup may mend them.
func (t *trial) expectNoticedHit(chunks ...*chunk) (unnoticed int) {
	t.flush()
	holders := make([]string, len(chunks))
	for i, c := range chunks {
		holders[i] = t.holdings.holders(c)
	}
	lookup := t.lookup(chunks...)
	for i, outcome := range lookup.reply.Outcomes {
		if holders[i] == "" {
			unnoticed++
		} else if outcome != hit {
			t.fail(lookup.about(i), fmt.Sprintf("%v, since the last notice from %s said that it is held", hit, holders[i]), outcome)
		}
	}
	return unnoticed
}

func (t *trial) keepNoticed() []*chunk {
	chunks := t.smallChunks(8)
	t.keep(chunks...)
	for _, c := range chunks {
		if !c.declined && t.holdings.holders(c) == "" {
			t.fail(fmt.Sprintf("a store of %v, and any flush", c), "a notice that it is held, before the reply", "none")
		}
	}
	return chunks
}

func noticesOfChanges(t *trial) {
	t.askForNotices()
	chunks := t.keepNoticed()
	t.succeed(newCall(opDelete, chunks[4:]...))
	t.step = "after a delete"
	t.expectNoticedHit(chunks...)
}

func noticesOfReset(t *trial) {
	t.needReset()
	t.askForNotices()
	chunks := t.keepNoticed()
	t.succeed(newCall(opReset))
	t.step = "after a reset"
	t.expectNoticedHit(chunks...)
}

func noticesOfEvictions(t *trial) {
	const valueBytes, perRound = 256 << 10, 8
	t.askForNotices()
	t.needOwnStore()
	var all []*chunk
	for len(all)*valueBytes < int(t.Pressure) {
		fresh := t.equalChunks(perRound, valueBytes-seal.Bytes)
		t.offer(split(opStore, fresh, perRound/2)...)
		for _, c := range fresh {
			c.value = nil
		}
		all = append(all, fresh...)
	}
	t.step = fmt.Sprintf("after stores of %v", t.Pressure)
	evicted := 0
	for round := range slices.Chunk(all, keysPerCall) {
		evicted += t.expectNoticedHit(round...)
	}
	if evicted == 0 {
		t.noteAllFitted()
	}
}
