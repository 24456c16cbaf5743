package conformance_test

import (
	"strings"

	"github.com/kvhost/kvhost/sdk/internal/pb"
)

const (
	held    = pb.NoticeKind_NOTICE_KIND_HELD
	dropped = pb.NoticeKind_NOTICE_KIND_DROPPED
	cleared = pb.NoticeKind_NOTICE_KIND_CLEARED
)

func (r *reference) notify(kind pb.NoticeKind, keys ...[]byte) {
	notice := &pb.Notice{Kind: kind, Source: "local/memory", Keys: keys}
	isLabel := len(keys) > 0 && strings.HasPrefix(string(keys[0]), labelKey(""))
	if r.open.WantNotices && !isLabel && r.onNotice(notice) {
		r.notices = append(r.notices, notice)
	}
}

func omitNotices(kind pb.NoticeKind) func(*reference) {
	return func(r *reference) {
		r.onNotice = func(notice *pb.Notice) bool { return notice.Kind != kind }
	}
}

func init() { bugs = append(bugs, bugsInNotices...) }

var bugsInNotices = []bug{
	{"gives no notice of a store", "history/simple", "C32", omitNotices(held)},
	{"gives no notice of a delete", "history/simple", "C32", omitNotices(dropped)},
	{"gives no notice of a reset", "history/erase", "C32", omitNotices(cleared)},
	{"gives no notice of an eviction", "history/pressure", "C32", func(r *reference) {
		r.before(store, func(*job) { omitNotices(dropped)(r) })
	}},
	{"drops from another source than it held in", "history/simple", "C32", func(r *reference) {
		r.onNotice = func(notice *pb.Notice) bool {
			if notice.Kind == dropped {
				notice.Source = "memory"
			}
			return true
		}
	}},
	{"sends notices that nobody asked for", "roundtrip/sizes", "C32", func(r *reference) {
		r.before(store, func(*job) { r.open.WantNotices = true })
	}},
}
