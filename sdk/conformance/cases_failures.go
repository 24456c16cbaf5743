package conformance

import "fmt"

// The cases about how a connector explains its failures.

func (t *trial) needExplanations() {
	t.skipUnless(t.traits().ExplainsFailures, "it did not declare explains_failures")
}

// failureReasons loads a value into a slot of another length, which is the one failure
// that the suite can cause.
func failureReasons(t *trial) {
	t.needExplanations()
	chunks := t.equalChunks(3, 8000)
	t.keep(chunks[:2]...)
	load := t.load(chunks[0], t.rivals(chunks[1:2], 3000)[0], chunks[2])
	reasons, outcomes := load.reply.Reasons, load.reply.Outcomes
	if len(reasons) != 0 && len(reasons) != len(outcomes) {
		t.fail(load, fmt.Sprintf("no reasons, or %d", len(outcomes)), len(reasons))
	}
	for i, reason := range reasons {
		if reason != "" && outcomes[i] != failed {
			t.fail(load.about(i), "a reason only for a chunk that failed", fmt.Sprintf("%v because %q", outcomes[i], reason))
		}
	}
}

func healthOfStores(t *trial) {
	t.needExplanations()
	t.skipUnless(t.traits().CanStats, "it did not declare can_stats")
	t.roundTrip(t.smallChunks(2)...)
	c := newCall(opStats)
	t.succeed(c)
	seen := map[string]bool{}
	for _, h := range c.reply.Health {
		switch {
		case seen[h.Source]:
			t.fail(c, "the health of each source once", fmt.Sprintf("%q twice", h.Source))
		case h.Down && h.GetLastError().GetMessage() == "":
			t.fail(c, "a last error for a store that is down", fmt.Sprintf("none for the source %q", h.Source))
		}
		seen[h.Source] = true
	}
}
