package connector

import (
	"sync"

	"github.com/kvhost/kvhost/sdk"
)

// mostWaitingKeys bounds the memory that a connector's notices can take between two Pumps.
const mostWaitingKeys = 1 << 20

// notices queues a connector's notices for the session's own goroutine.
type notices struct {
	mu      sync.Mutex
	waiting []sdk.Notice
	// size counts each key, and each notice by the room that it takes in keys.
	size int
}

// queueNotice is the connector's [sdk.Notifier].
func (s *Session) queueNotice(notice sdk.Notice) {
	q := &s.notices
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting) == 0 {
		s.Do(s.deliverNotices)
	}
	q.size += len(notice.Keys) + 2 + len(notice.Source)/len(sdk.Key{})
	if q.size > mostWaitingKeys {
		// With some of them lost, nothing that was said before can be trusted.
		q.waiting = []sdk.Notice{{Kind: sdk.Cleared}}
		q.size = 0
		return
	}
	q.waiting = append(q.waiting, notice)
}

func (s *Session) deliverNotices() {
	q := &s.notices
	q.mu.Lock()
	waiting := q.waiting
	q.waiting = nil
	q.size = 0
	q.mu.Unlock()
	for _, notice := range waiting {
		s.options.Notice(notice)
	}
}
