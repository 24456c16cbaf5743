package client_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
	"github.com/kvhost/kvhost/sdk/internal/proctest"
)

var self, _ = os.Executable()

// TestMain lets the test binary play the other processes, chosen by its first argument.
func TestMain(m *testing.M) {
	switch append(os.Args, "")[1] {
	case "scripted":
		sdk.Serve(scriptedPlugin)
	case "unruly":
		serveUnruly()
	case "host":
		hostUntilKilled(os.Args[2], os.Args[3:])
	default:
		// Under the race detector a process would otherwise take a second to exit.
		os.Setenv("GORACE", "atexit_sleep_ms=0")
		m.Run()
	}
}

// hostUntilKilled starts a plugin that has a child, and prints both their ids.
func hostUntilKilled(path string, args []string) {
	env, _ := newEnv()
	spec := sdk.Spec{Path: sdk.Path(path), Args: args, Options: map[string]any{"children": []any{map[string]any{"name": "scripted"}}}}
	p, err := client.Start(context.Background(), spec, env)
	if err != nil {
		panic(err)
	}
	stats, _ := p.Stats(context.Background())
	fmt.Println(p.PID(), stats[0].Value)
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func newEnv() (sdk.Env, *client.Window) {
	window, err := client.NewWindow(16 << 20)
	if err != nil {
		panic(err)
	}
	return sdk.Env{
		Window: window.Bytes(), WindowPath: window.Path(),
		Discovery: sdk.Discovery{Builtin: map[string][]string{"scripted": {self, "scripted"}, "unruly": {self, "unruly"}}},
	}, window
}

// bench is a host's side of one window.
type bench struct {
	*testing.T
	env  sdk.Env
	used int

	mu  sync.Mutex
	log strings.Builder
}

func newBench(t *testing.T) *bench {
	env, window := newEnv()
	t.Cleanup(func() { _ = window.Close() })
	b := &bench{T: t, env: env}
	b.env.Logger = hclog.New(&hclog.LoggerOptions{Output: &b.log, Mutex: &b.mu})
	return b
}

func (b *bench) logged(text string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return strings.Contains(b.log.String(), text)
}

func (b *bench) start(spec sdk.Spec) *client.Process {
	b.Helper()
	p, err := client.Start(b.Context(), spec, b.env)
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() {
		p.Kill(context.Canceled)
		<-p.Done()
	})
	return p
}

func (b *bench) startScripted() *client.Process { return b.start(sdk.Spec{Name: "scripted"}) }

// refuses checks that a start fails with all the given words, and returns its error.
func (b *bench) refuses(spec sdk.Spec, words ...string) error {
	b.Helper()
	p, err := client.Start(b.Context(), spec, b.env)
	if err == nil {
		b.Fatalf("%+v started (and stopped with %v)", spec, p.Stop())
	}
	mentions(b.T, err, words...)
	return err
}

// chunks returns chunks with fresh keys and slots, whose keys start with script.
func (b *bench) chunks(count int, script ...byte) []sdk.Chunk {
	const slotBytes = 64
	chunks := make([]sdk.Chunk, count)
	for i := range chunks {
		chunks[i] = sdk.Chunk{Position: sdk.Chunks(i), Value: b.env.Window[b.used : b.used+slotBytes]}
		copy(chunks[i].Key[:], script)
		binary.BigEndian.PutUint64(chunks[i].Key[24:], uint64(b.used))
		b.used += slotBytes
	}
	return chunks
}

func (b *bench) awaitEntry() {
	b.Helper()
	proctest.Eventually(b, "the connector is inside the call", func() bool { return *flag(b.env.Window, flagEntered) == 1 })
}

// journal returns what the scripted connector has seen, in order.
func (b *bench) journal(p *client.Process) []sdk.Stat {
	b.Helper()
	stats, err := p.Stats(b.Context())
	if err != nil {
		b.Fatal(err)
	}
	return stats
}

// pending is a call in flight. A second ending panics.
type pending struct {
	*client.Call
	ended chan client.Reply
}

func newPending(op client.Op, chunks []sdk.Chunk) pending {
	ended := make(chan client.Reply, 1)
	call := &client.Call{Op: op, Chunks: chunks, Done: func(reply client.Reply) {
		ended <- reply
		close(ended)
	}}
	return pending{call, ended}
}

func send(p *client.Process, op client.Op, chunks []sdk.Chunk) pending {
	call := newPending(op, chunks)
	p.Send(nil, call.Call)
	return call
}

func (c pending) wait(t *testing.T) client.Reply {
	t.Helper()
	return proctest.Receive(t, c.ended)
}

func mentions(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("got the error %v, want one with %q", err, word)
		}
	}
}
