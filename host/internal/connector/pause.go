package connector

import (
	"context"
	"time"
)

// Loads says what a pause does with the loads that are under way.
type Loads bool

// Either way, no load begins.
const (
	FinishLoads  Loads = false
	AbandonLoads Loads = true
)

// Pause keeps calls from the connector until Resume, and returns once it has no job. Every
// job has a deadline, so that comes. Any one goroutine may call it while another pumps.
func (s *Session) Pause(ctx context.Context, loads Loads) error {
	// Asking again is simpler than a hook in every loop that pumps, and pauses are rare.
	const interval = 2 * time.Millisecond
	s.Do(func() {
		if loads == AbandonLoads {
			s.tracker.AbandonLoads()
		}
		s.tracker.Pause()
	})
	idle := make(chan bool, 1)
	for {
		s.Do(func() { idle <- s.tracker.Idle() })
		select {
		case isIdle := <-idle:
			if isIdle {
				return nil
			}
			time.Sleep(interval)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Resume ends a Pause, even one that has failed.
func (s *Session) Resume() { s.Do(s.tracker.Resume) }
