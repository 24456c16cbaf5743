package sdk

import (
	"slices"
	"strings"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/kvhost/kvhost/sdk/internal/pb"
)

// Notice tells the host that a source has gained or lost chunks, so that the host can
// tell routers. It changes nothing in how the host calls the connector.
type Notice struct {
	Kind NoticeKind
	// Source is as in a [Result]. One whose last part is "memory" is announced as the
	// medium CPU, and any other as STORAGE.
	Source string
	Keys   []Key
}

// Covers reports whether a source is the notice's own, or lies under it.
func (n Notice) Covers(source string) bool {
	return n.Source == "" || strings.HasPrefix(source+"/", n.Source+"/")
}

// NoticeKind is what a [Notice] says.
type NoticeKind uint8

// The kinds of notice. Each may be repeated.
const (
	// Held says that the source has the keys.
	Held = NoticeKind(pb.NoticeKind_NOTICE_KIND_HELD)
	// Dropped says that it no longer has them, for whatever reason.
	Dropped = NoticeKind(pb.NoticeKind_NOTICE_KIND_DROPPED)
	// Cleared has no keys. It takes back all that was said of the source and of those
	// under it: "local" covers "local/disk", and "" covers every source.
	Cleared = NoticeKind(pb.NoticeKind_NOTICE_KIND_CLEARED)
)

// Notifier takes notices from any goroutine, and does not block. The last notice about
// a key counts, so call it under the lock that guards the change. The methods of a nil
// Notifier do nothing.
type Notifier func(Notice)

// Held reports keys that a source has.
func (n Notifier) Held(source string, keys ...Key) { n.notify(Held, source, keys) }

// Dropped reports keys that a source no longer has.
func (n Notifier) Dropped(source string, keys ...Key) { n.notify(Dropped, source, keys) }

// Cleared reports that a source is empty.
func (n Notifier) Cleared(source string) { n.notify(Cleared, source, nil) }

func (n Notifier) notify(kind NoticeKind, source string, keys []Key) {
	if n != nil {
		n(Notice{Kind: kind, Source: source, Keys: slices.Clone(keys)})
	}
}

// noticeKeys bounds one notice on the wire, so that messages can be split between notices.
const noticeKeys = 4096

// noticeQueue holds the notices that go out ahead of the next replies.
type noticeQueue struct {
	// wake has them sent although no call may end.
	wake func()

	mu      sync.Mutex
	waiting []*pb.Notice
	closed  bool
}

func (q *noticeQueue) put(notice Notice) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return
	}
	if len(q.waiting) == 0 {
		q.wake()
	}
	if notice.Kind == Cleared {
		q.last(notice)
	}
	for _, key := range notice.Keys {
		last := q.last(notice)
		last.Keys = append(last.Keys, key[:])
	}
}

// last returns the last notice in the queue, after adding one unless it is alike and has room.
func (q *noticeQueue) last(like Notice) *pb.Notice {
	kind := pb.NoticeKind(like.Kind)
	if n := len(q.waiting); n > 0 {
		if last := q.waiting[n-1]; last.Kind == kind && last.Source == like.Source && len(last.Keys) < noticeKeys {
			return last
		}
	}
	added := &pb.Notice{Kind: kind, Source: like.Source}
	q.waiting = append(q.waiting, added)
	return added
}

func (q *noticeQueue) take() []*pb.Notice {
	q.mu.Lock()
	defer q.mu.Unlock()
	taken := q.waiting
	q.waiting = nil
	return taken
}

// close drops all notices, past and future.
func (q *noticeQueue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	q.waiting = nil
}

// fill splits items after those that fit in a message's room, and takes their size off it.
func fill[T proto.Message](items []T, room *int) (taken, rest []T) {
	n := 0
	for ; n < len(items) && *room > 0; n++ {
		*room -= proto.Size(items[n])
	}
	return items[:n], items[n:]
}
