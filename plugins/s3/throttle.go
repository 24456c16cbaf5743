package s3

import (
	"context"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
)

const (
	firstPause   = 25 * time.Millisecond
	longestPause = time.Second
	// One more for each success would double the requests in each round trip, and overshoot at once.
	successesPerRaise = 8
)

// throttle is an HTTP client that backs off when the server answers SlowDown, as TCP
// does on a loss: it pauses, and halves the requests that may be in flight. The pause
// doubles for as long as nothing succeeds, and every few successes allow one request more.
//
// AWS's own adaptive mode falls to a request every two seconds and takes minutes to
// recover, which would turn a busy moment into a cold cache.
type throttle struct {
	next      aws.HTTPClient
	ceiling   int
	slowDowns atomic.Int64

	mu        sync.Mutex
	limit     int
	inFlight  int
	successes int
	pause     time.Duration
	slowedAt  time.Time
	resumeAt  time.Time
	// ended is closed, and replaced, whenever a request ends.
	ended chan struct{}
}

func newThrottle(next aws.HTTPClient, ceiling int) *throttle {
	return &throttle{next: next, ceiling: ceiling, limit: ceiling, pause: firstPause, ended: make(chan struct{})}
}

func asksToSlowDown(status int) bool {
	return status == http.StatusServiceUnavailable || status == http.StatusTooManyRequests
}

func (t *throttle) Do(request *http.Request) (*http.Response, error) {
	if err := t.awaitTurn(request.Context()); err != nil {
		return nil, err
	}
	began := time.Now()
	response, err := t.next.Do(request)

	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case err != nil:
	case asksToSlowDown(response.StatusCode):
		t.slowDown(began)
	case began.After(t.slowedAt):
		if t.successes++; t.successes%successesPerRaise == 0 {
			t.limit = min(t.limit+1, t.ceiling)
		}
		t.pause = firstPause
	}
	t.inFlight--
	close(t.ended)
	t.ended = make(chan struct{})
	return response, err
}

func (t *throttle) slowDown(began time.Time) {
	t.slowDowns.Add(1)
	// Requests that were in flight together report one event.
	if began.Before(t.slowedAt) {
		return
	}
	t.limit = max(t.inFlight/2, 1)
	t.slowedAt = time.Now()
	// The jitter keeps a fleet from coming back at the same moment.
	t.resumeAt = t.slowedAt.Add(t.pause/2 + rand.N(t.pause/2))
	t.pause = min(2*t.pause, longestPause)
}

func (t *throttle) awaitTurn(ctx context.Context) error {
	for {
		t.mu.Lock()
		pause := time.Until(t.resumeAt)
		if pause <= 0 && t.inFlight < t.limit {
			t.inFlight++
			t.mu.Unlock()
			return nil
		}
		ended := t.ended
		t.mu.Unlock()

		var resumed <-chan time.Time
		if pause > 0 {
			resumed = time.After(pause)
		}
		select {
		case <-ended:
		case <-resumed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
