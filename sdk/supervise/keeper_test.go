package supervise_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/sdk/supervise"
)

type fake struct {
	context.Context
	end    context.CancelFunc
	worked bool
}

func (f fake) Worked() bool { return f.worked }

func (f fake) Stop() error {
	f.end()
	return nil
}

func live(life time.Duration, worked bool) fake {
	ctx, cancel := context.WithTimeout(context.Background(), life)
	return fake{ctx, cancel, worked}
}

func TestBackOff(t *testing.T) {
	const ms = time.Millisecond
	growing := []time.Duration{0, 10 * ms, 20 * ms, 40 * ms, 80 * ms, 160 * ms, 320 * ms, 640 * ms, 1280 * ms, 2560 * ms, 5000 * ms, 5000 * ms}
	for name, c := range map[string]struct {
		life   time.Duration
		worked bool
		err    error
		want   []time.Duration
	}{
		"grows while starts fail":          {err: errors.New("no"), want: growing},
		"grows while processes die young":  {life: ms, want: growing},
		"is skipped after a steady life":   {life: time.Minute, want: make([]time.Duration, 5)},
		"is skipped after any useful work": {life: ms, worked: true, want: make([]time.Duration, 5)},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var delays []time.Duration
				died := time.Now()
				keeper := supervise.Keep(live(0, false), func(context.Context) (fake, error) {
					delays, died = append(delays, time.Since(died)), time.Now().Add(c.life)
					if len(delays) == len(c.want) {
						return live(24*time.Hour, false), nil
					}
					return live(c.life, c.worked), c.err
				}, hclog.NewNullLogger())
				time.Sleep(time.Hour)
				last, running := keeper.Current()
				if err := keeper.Stop(); err != nil || !running || last.Err() == nil {
					t.Errorf("Stop gave %v, and left the last process with %v", err, last.Err())
				}
				if !slices.Equal(delays, c.want) {
					t.Errorf("got %v, want %v", delays, c.want)
				}
			})
		})
	}
}

func TestStopEndsAProcessThatWasJustStarting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		late := live(time.Hour, false)
		keeper := supervise.Keep(live(0, false), func(ctx context.Context) (fake, error) {
			<-ctx.Done()
			return late, nil
		}, hclog.NewNullLogger())
		if _, err := keeper.Await(live(time.Second, false)); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Await during a start gave %v", err)
		}
		if err := keeper.Stop(); err != nil || late.Err() == nil {
			t.Errorf("Stop gave %v and left the new process running", err)
		}
		if _, err := keeper.Await(t.Context()); !errors.Is(err, context.Canceled) {
			t.Errorf("Await after Stop gave %v", err)
		}
	})
}
