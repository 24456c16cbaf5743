package multi

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/kvhost/kvhost/sdk"
)

// Children are tried in the order listed, except that one which has been measured
// as much slower than another goes behind it.
//
// The measure is a child's lag: how much longer its loads and stores take than
// their bytes would at freeBytesPerSecond. So a large copy from memory does not look
// slower than a small one from a remote store.
const (
	freeBytesPerSecond = 1e9
	// slowerFactor is how many times another child's lag makes a child slower than it.
	slowerFactor = 4
	// lagHalfLife lets a child that gets no calls back to its place in the list.
	lagHalfLife = time.Minute
)

// ranked returns the children in the order in which to try them.
func (m *multi) ranked(ctx context.Context) []*child {
	if sdk.InOrder(ctx) {
		return m.children
	}
	order := make([]*child, 0, len(m.children))
	for _, c := range m.children {
		place := slices.IndexFunc(order, func(earlier *child) bool { return m.slower(earlier, c) })
		if place < 0 {
			place = len(order)
		}
		order = slices.Insert(order, place, c)
	}
	return order
}

func (m *multi) slower(c, other *child) bool {
	now := time.Now()
	return c.speed.lag(now) > slowerFactor*other.speed.lag(now)+m.tolerance
}

// speed measures one child's lag.
type speed struct {
	mu         sync.Mutex
	average    time.Duration
	measuredAt time.Time
	// due holds, for each open call, when it would have ended without lag.
	due []time.Time
}

// begin starts to time a call. Its result goes to end.
func (s *speed) begin(now time.Time, bytes int) (due time.Time) {
	due = now.Add(time.Duration(float64(bytes) / freeBytesPerSecond * float64(time.Second)))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.due = append(s.due, due)
	return due
}

// end records a call's lag. One that was cut short can only raise the estimate.
func (s *speed) end(now, due time.Time, finished bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.due, due.Equal)
	s.due = slices.Delete(s.due, i, i+1)
	lag := max(now.Sub(due), 0)
	average := s.faded(now)
	switch {
	case s.measuredAt.IsZero():
		s.average = lag
	case finished || lag > average:
		s.average = (average + lag) / 2
	default:
		return
	}
	s.measuredAt = now
}

// lag counts open calls too, so that a slow child is found out before its first
// call has ended.
func (s *speed) lag(now time.Time) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	lag := s.faded(now)
	for _, due := range s.due {
		lag = max(lag, now.Sub(due))
	}
	return lag
}

func (s *speed) faded(now time.Time) time.Duration {
	halvings := float64(now.Sub(s.measuredAt)) / float64(lagHalfLife)
	return time.Duration(float64(s.average) * math.Exp2(-halvings))
}
