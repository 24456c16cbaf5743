package e2e

import (
	"strings"
	"testing"
)

func TestASlowPrivateChildCostsNoHandOff(t *testing.T) {
	t.Parallel()
	children := "[{name: faulty, options: {delay: 1h}}, {name: offloading, options: {disk: {path: " + t.TempDir() + ", size: 8MiB}}}]"
	// The slow child is given up after four times the disk's time, and that must come before its own timeout.
	flags := []string{"--connector=multi", "--set=connector.job_timeout=1m", "--set=connector.options.connectors=" + children}
	prefiller, decoder := startServe(t, flags...), startServe(t, flags...)
	for _, letter := range []string{"a", "b"} {
		if handedOff, c := handOff(prefiller, decoder, strings.Repeat(letter, 300), remoteDecode); handedOff != 300 || c.Usage.Details.Cached != 288 {
			t.Errorf("%d tokens were handed off and %d hit", handedOff, c.Usage.Details.Cached)
		}
	}
	if timeouts := prefiller.metric("kvhost_tier_failures_total") + decoder.metric("kvhost_tier_failures_total"); timeouts > 0 {
		t.Errorf("they waited for %v timeouts", timeouts)
	}
}
