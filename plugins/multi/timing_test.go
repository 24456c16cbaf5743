package multi

import (
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

func TestEveryChildCanHangWithinTheJobTimeout(t *testing.T) {
	for timeout := time.Millisecond; timeout < time.Hour; timeout += timeout / 3 {
		for children := 1; children <= 8; children++ {
			env := sdk.Env{LookupTimeout: timeout, JobTimeout: timeout, Logger: hclog.NewNullLogger()}
			env.CancelGrace = client.Grace(timeout, sdk.Env{})
			var worst time.Duration
			for _, spec := range withTimeouts(make([]sdk.Spec, children), env) {
				worst += spec.JobTimeout + client.Grace(spec.JobTimeout, env)
				if spec.LookupTimeout <= 0 || spec.LookupTimeout >= timeout {
					t.Fatalf("a child's lookup takes %v of %v", spec.LookupTimeout, timeout)
				}
			}
			if worst >= timeout || worst < timeout*3/4 {
				t.Fatalf("%d hung children take %v of %v, want most of it", children, worst, timeout)
			}
		}
	}
}

func TestBreaker(t *testing.T) {
	var b breaker
	now := time.Unix(0, 0)
	fail := func() time.Duration {
		began := now
		now = now.Add(time.Second)
		return b.fail(began, now, 1)
	}

	fail()
	fail()
	b.succeed(now)
	expect(t, "rest after failures that were not in a row", fail()+fail(), 0)
	old := now
	expect(t, "first rest", fail(), 4*time.Second)
	expect(t, "rest for a call from before it", b.fail(old, now, maxStrikes), 0)
	expect(t, "recovery by a call from before it", b.succeed(old), false)

	for _, want := range []time.Duration{8 * time.Second, 16 * time.Second, longestRest, longestRest} {
		expect(t, "admitted early", b.admit(b.until.Add(-1)), false)
		now = b.until
		expect(t, "probe admitted", b.admit(now), true)
		expect(t, "second probe admitted", b.admit(now), false)
		expect(t, "rest after a failed probe", fail(), want)
	}
	now = b.until
	expect(t, "recovered", b.admit(now) && b.succeed(now), true)
	for range 2 {
		expect(t, "admitted afterwards", b.admit(now), true)
	}
	expect(t, "rest after one more failure", fail(), 0)
}

func TestPendingWatch(t *testing.T) {
	var w pendingWatch
	for _, step := range []struct {
		second  int64
		key     byte
		outcome sdk.Outcome
		stuck   bool
	}{
		{0, 1, sdk.Pending, false},
		{8, 2, sdk.Pending, false},
		{9, 1, sdk.Hit, false},
		{12, 3, sdk.Pending, false}, // Something is always pending, but nothing for long.
		{21, 3, sdk.Pending, false},
		{22, 3, sdk.Pending, true},
		{30, 4, sdk.Pending, false},
		{60, 4, sdk.Pending, false}, // Another request, long after.
	} {
		got := w.stuck([]sdk.Chunk{{Key: sdk.Key{step.key}}}, []sdk.Result{{Outcome: step.outcome}}, time.Unix(step.second, 0), 10*time.Second)
		if got != step.stuck {
			t.Errorf("at %ds: stuck is %v", step.second, got)
		}
	}
}
