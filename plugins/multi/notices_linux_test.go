package multi

import (
	"context"
	"fmt"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/kvhost/kvhost/internal/testkit"
	"github.com/kvhost/kvhost/sdk"
)

func TestNoticesNameTheChildAndEndWithIt(t *testing.T) {
	h := newHost(t, 1)
	notices := make(chan string, 16)
	h.env.Notify = func(n sdk.Notice) { notices <- fmt.Sprint(n.Kind, n.Source, n.Keys) }
	expectNext := func(kind sdk.NoticeKind, source string, keys ...sdk.Key) {
		t.Helper()
		select {
		case got := <-notices:
			expect(t, "the next notice", got, fmt.Sprint(kind, source, keys))
		case <-time.After(longTimeout):
			t.Fatalf("no notice from %q", source)
		}
	}
	pidFile := t.TempDir() + "/pid"
	h.start(
		object{"name": "offloading", "id": "archive", "role": "producer"},
		nest(object{"path": "/bin/sh", "id": "local", "args": []string{"-c", `echo $$ >"$0"; exec "$1" plugin offloading`, pidFile, os.Args[0]}}),
	)

	h.store()
	expectNext(sdk.Held, "inner/local/memory", h.chunks[0].Key)

	text, err := os.ReadFile(pidFile)
	h.must(err)
	var pid int
	_, err = fmt.Sscan(string(text), &pid)
	h.must(err)
	testkit.Signal(t, pid, syscall.SIGKILL)
	expectNext(sdk.Cleared, "inner/local")

	h.Kill(context.Canceled)
	expectNext(sdk.Cleared, "")
}
