package tier

import (
	"bytes"
	"testing"

	"github.com/kvhost/kvhost/sdk"
)

func TestAKeyIsGoneOnceNoSourceHasIt(t *testing.T) {
	var e evictions
	a, b := sdk.Key{1}, sdk.Key{2}
	after := func(kind sdk.NoticeKind, source string, want string, keys ...sdk.Key) {
		t.Helper()
		e.notice(sdk.Notice{Kind: kind, Source: source, Keys: keys})
		if got := string(bytes.Join(e.take(), nil)); got != want {
			t.Errorf("after %v from %q, %q are gone; want %q", kind, source, got, want)
		}
	}
	e.follow(a, []byte("a"))
	e.follow(b, []byte("b"))
	after(sdk.Held, "local/memory", "", a, b)
	after(sdk.Held, "local/disk", "", a, b)
	after(sdk.Held, "far", "", b)
	after(sdk.Dropped, "local/memory", "", a, sdk.Key{3})
	after(sdk.Dropped, "local/disk", "a", a)
	after(sdk.Cleared, "local", "")
	after(sdk.Cleared, "", "b")
	if e.settle(a, true) {
		t.Error("a key that was evicted before its store ended would be announced")
	}
	e.follow(a, []byte("a"))
	if e.settle(a, false) || len(e.followed) > 0 {
		t.Error("a key whose store failed is still followed")
	}
}
