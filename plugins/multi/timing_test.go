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

func TestLagIsMeasuredAndFades(t *testing.T) {
	var s speed
	now := time.Unix(0, 0)
	call := func(bytes int, takes time.Duration, finished bool) {
		due := s.begin(now, bytes)
		now = now.Add(takes)
		s.end(now, due, finished)
	}
	call(2*freeBytesPerSecond, 2*time.Second, true)
	expect(t, "after a large, quick call", s.lag(now), 0)

	due := s.begin(now, 0)
	now = now.Add(8 * time.Second)
	expect(t, "while a slow call is open", s.lag(now), 8*time.Second)
	s.end(now, due, true)
	expect(t, "after it", s.lag(now), 4*time.Second)
	call(0, 0, false)
	expect(t, "after a call that was cancelled at once", s.lag(now), 4*time.Second)
	call(0, 0, true)
	expect(t, "after a quick call", s.lag(now), 2*time.Second)
	expect(t, "a half-life later", s.lag(now.Add(lagHalfLife)), time.Second)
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
