package enginecore

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kvhost/kvhost/sdk"
)

func TestAPrefillerWaitsOnlyOnceForAStoreThatStaysSlow(t *testing.T) {
	const second, lookup = time.Second, 250 * time.Millisecond
	spec := sdk.Spec{LookupTimeout: lookup, JobTimeout: 10 * second}
	synctest.Test(t, func(t *testing.T) {
		var delay handOffDelay
		for _, c := range []struct {
			name                          string
			pause, takes, timeout, waited time.Duration
		}{
			{"a quick store", 0, second, 2 * second, second},
			{"it begins to hang", 0, time.Hour, 2 * second, 2 * second},
			{"straight afterwards", second, time.Hour, 5 * second, lookup},
			{"much later, it is slow", time.Minute, 3 * second, 2 * second, lookup},
			{"still slow", time.Minute, 3 * second, 2 * second, lookup},
			{"a prompt that is worth the wait", time.Minute, 3 * second, 5 * second, 3 * second},
			{"it hangs again", 0, time.Hour, 2 * second, 2 * second},
			{"it has recovered, unknown to the host", time.Minute, second, 2 * second, lookup},
			{"the recovery is known", time.Minute, second, 2 * second, second},
		} {
			time.Sleep(c.pause)
			started := time.Now()
			worked := delay.await(t.Context(), c.timeout, spec, func(ctx context.Context) bool {
				select {
				case <-time.After(c.takes):
					return true
				case <-ctx.Done():
					return false
				}
			})
			if waited := time.Since(started); waited != c.waited || worked != (waited == c.takes) {
				t.Errorf("%s: waited %v, want %v; worked: %v", c.name, waited, c.waited, worked)
			}
		}
	})
}
