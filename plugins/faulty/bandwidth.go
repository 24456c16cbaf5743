package faulty

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/kvhost/kvhost/sdk"
)

// link stands for a network link of limited bandwidth. Jobs cross it one at a
// time, first come first served. A token bucket would not do: it saves up while
// idle, and does not move the queue forward when a job is cancelled.
type link struct {
	bytesPerSecond sdk.Size // 0 for no limit
	turn           *semaphore.Weighted
	// freeAt is when the last job was due to end; the turn guards it. The next job
	// starts from there, so that timers that fire late cost no bandwidth.
	freeAt time.Time
}

func newLink(bytesPerSecond sdk.Size) *link {
	return &link{bytesPerSecond: bytesPerSecond, turn: semaphore.NewWeighted(1)}
}

// carry waits until the values have crossed the link. If ctx ends first, the rest
// of their time goes to the jobs behind.
func (l *link) carry(ctx context.Context, values [][]byte) error {
	if l.bytesPerSecond == 0 || len(values) == 0 {
		return nil
	}
	bytes := 0
	for _, value := range values {
		bytes += len(value)
	}
	start := time.Now()
	if err := l.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer l.turn.Release(1)
	if l.freeAt.After(start) {
		start = l.freeAt
	}
	seconds := float64(bytes) / float64(l.bytesPerSecond)
	l.freeAt = start.Add(time.Duration(seconds * float64(time.Second)))
	err := sleep(ctx, time.Until(l.freeAt))
	if err != nil {
		l.freeAt = time.Now()
	}
	return err
}
