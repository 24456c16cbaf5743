package connector

import (
	"time"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// Watcher hears, from any goroutine, what becomes of a session's chunks. It must not block.
type Watcher interface {
	// Replied comes before the tracker hears of the reply. The call's values must not be read.
	Replied(call *client.Call, took time.Duration, reply client.Reply)
	// Damaged follows the load of a chunk that did not match its seal.
	Damaged(key sdk.Key)
	// Ended follows the end of one of the connector's processes.
	Ended(traits sdk.Traits)
}

// Watch sets the one watcher. From then on, a Snapshot also probes a connector that is
// idle. Any goroutine may call it.
func (s *Session) Watch(w Watcher) {
	s.observer.lastReply.Store(time.Now().UnixNano())
	s.observer.watcher.Store(&w)
}

func (s *Session) tell(event func(Watcher)) {
	if w := s.observer.watcher.Load(); w != nil {
		event(*w)
	}
}

// observe passes on how a call has ended.
func (s *Session) observe(call *client.Call, took time.Duration, reply client.Reply) {
	if s.options.Observe != nil {
		s.options.Observe(call.Op, took, reply)
	}
	s.tell(func(w Watcher) {
		s.observer.lastReply.Store(time.Now().UnixNano())
		w.Replied(call, took, reply)
	})
}
