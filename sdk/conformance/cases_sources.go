package conformance

import (
	"fmt"
	"strings"
)

// The case about the sources of hits.

func lookupSources(t *trial) {
	t.skipUnless(t.traits().LookupSources, "it did not declare lookup_sources")
	chunks := t.smallChunks(8)
	t.keep(chunks[:6]...)
	lookup := t.lookup(chunks...)
	load := t.load(chunks...)
	t.expectOutcomes(load, chunks[6:]...)
	for i, source := range lookup.reply.Sources {
		served := ""
		if len(load.reply.Sources) > 0 {
			served = load.reply.Sources[i]
		}
		switch {
		case source == "":
		case lookup.reply.Outcomes[i] != hit:
			t.fail(lookup.about(i), "a source only for a hit", fmt.Sprintf("%v from %q", lookup.reply.Outcomes[i], source))
		case !strings.HasPrefix(served+"/", source+"/"):
			t.fail(lookup.about(i), fmt.Sprintf("the source %q, which the load then gave", served), fmt.Sprintf("%q", source))
		}
	}
}
