package faulty

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestJobsShareTheLinkFirstComeFirstServed(t *testing.T) {
	const never = time.Hour
	type job struct {
		bytes       int
		cancelAfter time.Duration
	}
	for name, test := range map[string]struct {
		jobs      []job
		endSecond []float64
	}{
		"in order of arrival":     {[]job{{400, never}, {50, never}, {100, never}}, []float64{4, 4.5, 5.5}},
		"cancelled in the queue":  {[]job{{400, never}, {900, time.Second}, {100, never}}, []float64{4, 1, 5}},
		"cancelled on the link":   {[]job{{400, time.Second}, {50, never}, {100, never}}, []float64{1, 1.5, 2.5}},
		"nothing to send is free": {[]job{{400, never}, {0, never}}, []float64{4, 0}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := newLink(100)
				time.Sleep(time.Minute) // An idle link saves nothing up.
				start := time.Now()
				got := make([]float64, len(test.jobs))
				var jobs sync.WaitGroup
				for i, j := range test.jobs {
					jobs.Go(func() {
						ctx, cancel := context.WithTimeout(t.Context(), j.cancelAfter)
						defer cancel()
						err := l.carry(ctx, slices.Collect(slices.Chunk(make([]byte, j.bytes), 50)))
						if (err == nil) != (j.cancelAfter == never) {
							t.Errorf("job %d ended with %v", i, err)
						}
						got[i] = time.Since(start).Seconds()
					})
					synctest.Wait()
				}
				jobs.Wait()
				if !slices.Equal(got, test.endSecond) {
					t.Errorf("the jobs ended at %v, want %v", got, test.endSecond)
				}
			})
		})
	}
}
