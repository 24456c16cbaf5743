package conformance

import (
	"fmt"
	"regexp"

	"github.com/kvhost/kvhost/sdk/internal/pb"
)

// The cases about delete and the optional calls.

func deletion(t *trial) {
	chunks := t.inGroups(2)
	t.roundTrip(chunks...)
	// A host knows only the key of a chunk that it rejects.
	doomed := []*chunk{chunks[1], chunks[2], chunks[5]}
	for range 2 {
		t.succeed(newCall(opDelete, &chunk{key: doomed[0].key}, &chunk{key: doomed[1].key}, &chunk{key: doomed[2].key}))
		t.expectAbsent(doomed...)
		t.flush()
	}
	t.expectPresent(chunks[0], chunks[3], chunks[4])

	// A delete wins over a store's background work, and the key then heals.
	fresh := t.smallChunks(8)
	t.succeed(newCall(opStore, fresh...))
	t.succeed(newCall(opDelete, fresh...))
	t.flush()
	t.expectAbsent(fresh...)
	t.roundTrip(t.rivals(fresh, smallPayload)...)
}

func flushWaits(t *trial) {
	t.skipUnless(t.traits().CanFlush, "it did not declare can_flush")
	t.succeed(newCall(opFlush), newCall(opFlush))
	chunks := t.equalChunks(32, 100<<10)
	t.keepAll(split(opStore, chunks, 4)...)
	t.expectOutcomes(t.load(chunks...))
}

var snakeCase = regexp.MustCompile(`^[a-z][a-z0-9_]*$`)

func statistics(t *trial) {
	t.skipUnless(t.traits().CanStats, "it did not declare can_stats")
	before := map[string]*pb.Stat{}
	for _, work := range []func(){func() {}, func() { t.roundTrip(t.smallChunks(8)...) }, t.cleanUp} {
		work()
		c := newCall(opStats)
		t.succeed(c)
		now := map[string]*pb.Stat{}
		for _, stat := range c.reply.Stats {
			id := fmt.Sprintf("%q of the source %q", stat.Name, stat.Source)
			if len(stat.Tenant) > 0 {
				id += fmt.Sprintf(" for the tenant %x", stat.Tenant)
			}
			switch {
			case !snakeCase.MatchString(stat.Name):
				t.fail(c, "names in snake_case", id)
			case now[id] != nil:
				t.fail(c, "each figure once", id+" twice")
			case !stat.Gauge && stat.Value < before[id].GetValue():
				t.fail(c, "a count never to fall; a level is a gauge", fmt.Sprintf("%s at %d, after %d", id, stat.Value, before[id].GetValue()))
			}
			now[id] = stat
		}
		before = now
	}
}
