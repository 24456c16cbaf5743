package client_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
	"github.com/kvhost/kvhost/sdk/internal/proctest"
	"github.com/kvhost/kvhost/sdk/supervise"
)

func checkReaped(t *testing.T, pid int) {
	t.Helper()
	if !proctest.Reaped(pid) {
		t.Errorf("process %d was not reaped", pid)
	}
}

// children lists this process's children, zombies included.
func children() (pids []string) {
	stats, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range stats {
		stat, _ := os.ReadFile(path)
		_, rest, _ := strings.Cut(string(stat), ") ")
		if fields := strings.Fields(rest); len(fields) > 1 && fields[1] == strconv.Itoa(os.Getpid()) {
			pids = append(pids, path)
		}
	}
	return pids
}

// socketDir is short enough for a socket's address, which t.TempDir may not be.
func socketDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "kv")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func shell(script string) sdk.Spec {
	return sdk.Spec{Path: "/bin/sh", Args: []string{"-c", script, self}}
}

func TestAFailedStartIsExplainedAndReaped(t *testing.T) {
	opens := func(how string) sdk.Spec { return sdk.Spec{Name: "scripted", Options: map[string]any{"open": how}} }
	hurried := shell("sleep 600")
	hurried.StartTimeout = 100 * time.Millisecond
	b := newBench(t)
	for _, c := range []struct {
		spec sdk.Spec
		want string
	}{
		{hurried, "raise start_timeout"},
		{shell("echo no libfoo >&2; exit 3"), `(exit status 3); check that it is a kvhost connector; its last output was "no libfoo"`},
		{shell(`echo Welcome; exec "$0" scripted`), `printed "Welcome" to standard output before the handshake`},
		{shell(`printf Welcome; exec "$0" scripted`), `printed "Welcome1|1|unix|`},
		{shell(`echo "1|1|unix|$PLUGIN_UNIX_SOCKET_DIR/none|grpc"; sleep 600`), "failed after the handshake"},
		{opens("exit"), "failed while opening"},
		{opens("panic"), "panic: cannot open"},
	} {
		_ = b.refuses(c.spec, c.want)
		if left := children(); len(left) > 0 {
			t.Fatalf("%+v left %v behind", c.spec, left)
		}
	}
	hung := opens("hang")
	hung.StartTimeout = time.Second
	if err := b.refuses(hung); len(children()) > 0 {
		t.Errorf("after %q, %v is left", err, children())
	}
	if err := b.startScripted().Stop(); err != nil {
		t.Errorf("the next attempt: %v", err)
	}
}

func TestBadOptionsAreARefusal(t *testing.T) {
	spec := sdk.Spec{Name: "scripted", ID: "near", Options: map[string]any{"memroy": 1, "flush_time": 5}}
	if err := newBench(t).refuses(spec, `connector "near"`, `did you mean "memory"?`, "flush_time"); !errors.Is(err, client.ErrRefused) {
		t.Errorf("%v is not ErrRefused", err)
	}
}

func TestNoPluginOutlivesAKilledHost(t *testing.T) {
	for name, argv := range map[string][]string{
		"direct":           {self, "scripted"},
		"behind a wrapper": {"/bin/sh", "-c", `"$0" scripted; exit`, self},
	} {
		t.Run(name, func(t *testing.T) {
			temporary := socketDir(t)
			host := exec.Command(self, append([]string{"host"}, argv...)...)
			host.Env, host.Stderr = append(os.Environ(), "TMPDIR="+temporary), os.Stderr
			stdin, _ := host.StdinPipe()
			defer stdin.Close()
			stdout, _ := host.StdoutPipe()
			if err := host.Start(); err != nil {
				t.Fatal(err)
			}
			var plugin, child int
			if _, err := fmt.Fscan(stdout, &plugin, &child); err != nil || !proctest.Running(child) {
				t.Fatalf("the host did not start its plugins: %v", err)
			}
			_ = host.Process.Kill()
			_ = host.Wait()
			proctest.Eventually(t, "the plugin and its child are gone", func() bool { return !proctest.Running(plugin) && !proctest.Running(child) })
			if left, _ := os.ReadDir(temporary); len(left) > 0 {
				t.Errorf("%v is left behind", left)
			}
		})
	}
}

func TestTheNextStartClearsUpAfterAHostKilledInTheHandshake(t *testing.T) {
	temporary, started := socketDir(t), filepath.Join(t.TempDir(), "started")
	t.Setenv("TMPDIR", temporary)
	left := func() int {
		entries, _ := os.ReadDir(temporary)
		return len(entries)
	}
	if err := os.Mkdir(temporary+"/not-ours", 0o700); err != nil {
		t.Fatal(err)
	}
	host := exec.Command(self, "host", "/bin/sh", "-c", `: >"$0"; exec sleep 600`, started)
	if err := host.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = host.Process.Kill() }()
	proctest.Eventually(t, "the host waits for the handshake", func() bool {
		_, err := os.Stat(started)
		return err == nil
	})
	b := newBench(t)
	if b.startScripted(); left() != 2 {
		t.Errorf("%d directories are left while the host lives, want its own and the stranger's", left())
	}
	_ = host.Process.Kill()
	_ = host.Wait()
	if b.startScripted(); left() != 1 {
		t.Errorf("%d directories are left, want only the stranger's", left())
	}
}

func TestAPluginOutlivesTheThreadThatStartedIt(t *testing.T) {
	b := newBench(t)
	var p *client.Process
	thread := make(chan int)
	var start func()
	start = func() {
		runtime.LockOSThread() // Never unlocked, so the thread ends with the goroutine.
		if syscall.Gettid() == os.Getpid() {
			// Go keeps the first thread alive, so hold it and take another.
			go start()
			<-t.Context().Done()
			runtime.UnlockOSThread()
			return
		}
		p = b.startScripted()
		thread <- syscall.Gettid()
	}
	go start()
	id := proctest.Receive(t, thread)
	proctest.Eventually(t, "the thread has ended", func() bool { return proctest.Reaped(id) })
	if _, err := p.Lookup(t.Context(), b.chunks(1)); err != nil {
		t.Error(err)
	}
}

func TestCallsEndOnlyWhenAllDescendantsAreGone(t *testing.T) {
	b := newBench(t)
	p := b.start(sdk.Spec{Name: "scripted", Options: map[string]any{"children": []any{map[string]any{"name": "scripted"}}}})
	send(p, client.OpStore, b.chunks(1, spawns)).wait(t)
	journal := b.journal(p)
	child, helper := int(journal[0].Value), int(journal[2].Value)
	if !proctest.Running(child) {
		t.Fatalf("no child runs: %v", journal)
	}
	survivors := make(chan bool, 1)
	p.Send(nil, &client.Call{Op: client.OpLoad, Chunks: b.chunks(1, awaitGate), Done: func(client.Reply) {
		survivors <- proctest.Running(child) || proctest.Running(helper)
	}})
	b.awaitEntry()
	_ = syscall.Kill(p.PID(), syscall.SIGKILL)
	if proctest.Receive(t, survivors) {
		t.Error("a call ended while a descendant could still write to its slot")
	}
}

func TestRestartsLeaveNothingBehind(t *testing.T) {
	temporary := socketDir(t)
	t.Setenv("TMPDIR", temporary)
	b := newBench(t)
	start := func(ctx context.Context) (*client.Process, error) {
		return client.Start(ctx, sdk.Spec{Name: "scripted"}, b.env)
	}
	descriptors := func() int {
		entries, _ := os.ReadDir("/proc/self/fd")
		return len(entries)
	}
	if err := b.startScripted().Stop(); err != nil { // The first start sets up what all share.
		t.Fatal(err)
	}
	before, goroutines := descriptors(), goleak.IgnoreCurrent()

	keeper := supervise.Keep(b.startScripted(), start, b.env.Logger)
	for range 10 {
		p, _ := keeper.Current()
		if _, err := p.Store(t.Context(), b.chunks(1)); err != nil {
			t.Fatal(err)
		}
		_ = syscall.Kill(p.PID(), syscall.SIGKILL)
		proctest.Receive(t, p.Done())
		if _, err := keeper.Await(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
	if err := keeper.Stop(); err != nil || keeper.Restarts() != 10 {
		t.Errorf("Stop gave %v after %d restarts", err, keeper.Restarts())
	}
	if left, _ := os.ReadDir(temporary); len(left) > 0 || len(children()) > 0 {
		t.Errorf("files %v and processes %v are left", left, children())
	}
	proctest.Eventually(t, "all descriptors are closed", func() bool { return descriptors() <= before })
	proctest.Eventually(t, "all goroutines have ended", func() bool { return goleak.Find(goroutines) == nil })
}

func TestAFlushAtShutdownGetsTheConfiguredTime(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	p := b.start(sdk.Spec{Name: "scripted", StopTimeout: proctest.Timeout, Options: map[string]any{"flush_time": "5s"}})
	if err := p.Stop(); err != nil || *flag(b.env.Window, flagFlushed) != 1 {
		t.Errorf("the flush was cut short: %v", err)
	}
}

func TestStoppingHasADeadline(t *testing.T) {
	for _, frozen := range []bool{false, true} {
		p := newBench(t).start(sdk.Spec{Name: "scripted", StopTimeout: 50 * time.Millisecond, Options: map[string]any{"flush_time": "1h"}})
		if frozen {
			freeze(t, p)
		}
		mentions(t, p.Stop(), "stop_timeout of 50ms")
		checkReaped(t, p.PID())
	}
}
