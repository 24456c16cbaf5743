package faulty_test

import (
	"bytes"
	"context"
	"errors"
	"math/bits"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/plugins/faulty"
	"github.com/kvhost/kvhost/plugins/offloading"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
	"github.com/kvhost/kvhost/sdk/supervise"
)

type options = map[string]any

var plugins = []sdk.Plugin{
	faulty.Plugin(),
	offloading.Plugin(),
	sdk.NewPlugin("probe", "", struct{}{}, func(_ context.Context, env sdk.Env, _ struct{}) (sdk.Connector, error) {
		return &probe{env: env}, nil
	}),
}

// probe tells what reached it, and dies of a delete.
type probe struct {
	sdk.Connector
	env    sdk.Env
	hinted int
}

func (p *probe) Hint(chain sdk.Chain)                    { p.hinted += len(chain.Chunks) }
func (p *probe) Delete(context.Context, []sdk.Key) error { return sdk.ErrFatal }
func (p *probe) Stats(context.Context) ([]sdk.Stat, error) {
	return []sdk.Stat{{Name: "hinted", Value: int64(p.hinted)}, {Name: "role", Value: int64(p.env.Role)}}, nil
}

func TestMain(m *testing.M) {
	for _, plugin := range plugins {
		if slices.Equal(os.Args[1:], []string{"plugin", plugin.Name()}) {
			sdk.Serve(plugin)
			return
		}
	}
	// A data race in a plugin's process must end it, or no test would notice.
	_ = os.Setenv("GORACE", "halt_on_error=1 atexit_sleep_ms=0")
	os.Exit(m.Run())
}

func discovery() sdk.Discovery {
	found := sdk.Discovery{Builtin: map[string][]string{}}
	for _, plugin := range plugins {
		found.Builtin[plugin.Name()] = []string{os.Args[0], "plugin", plugin.Name()}
	}
	return found
}

// newEnv returns a window that is the slot of one sealed chunk.
func newEnv(t *testing.T) (sdk.Env, []sdk.Chunk) {
	t.Helper()
	payload := bytes.Repeat([]byte("kv"), 500)
	length, _ := client.SlotFor(len(payload))
	window, err := client.NewWindow(length)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = window.Close() })
	chunk := sdk.Chunk{Key: sdk.Key{1}, Value: window.Bytes()}
	client.Gather(chunk.Key, chunk.Value, payload)
	return sdk.Env{Window: window.Bytes(), WindowPath: window.Path(), MaxValueBytes: length, Discovery: discovery()}, []sdk.Chunk{chunk}
}

func start(t *testing.T, spec sdk.Spec) (*client.Process, []sdk.Chunk) {
	t.Helper()
	env, chunks := newEnv(t)
	spec.Name = "faulty"
	p, err := client.Start(t.Context(), spec, env)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = p.Stop() })
	return p, chunks
}

func startFilled(t *testing.T, o options) (*client.Process, []sdk.Chunk) {
	t.Helper()
	p, chunks := start(t, sdk.Spec{Options: o})
	if _, err := p.Store(t.Context(), chunks); err != nil {
		t.Fatal(err)
	}
	return p, chunks
}

func TestFailedLoadLeavesTheHit(t *testing.T) {
	p, chunks := startFilled(t, options{"fail_load": 1})
	if _, err := p.Load(t.Context(), chunks); !errors.Is(err, sdk.ErrUnavailable) {
		t.Errorf("load: %v, want unavailable", err)
	}
	if got, err := p.Lookup(t.Context(), chunks); err != nil || got[0] != sdk.Hit {
		t.Errorf("lookup: %v, %v; want a hit", got, err)
	}
}

func TestFailedStoreKeepsNothing(t *testing.T) {
	p, chunks := start(t, sdk.Spec{Options: options{"fail_store": 1}})
	if _, err := p.Store(t.Context(), chunks); !errors.Is(err, sdk.ErrUnavailable) {
		t.Errorf("store: %v, want unavailable", err)
	}
	if got, err := p.Load(t.Context(), chunks); err != nil || got[0].Outcome != sdk.Missing {
		t.Errorf("load: %v, %v; want missing", got, err)
	}
}

func TestCorruptLoadFlipsOneBit(t *testing.T) {
	p, chunks := startFilled(t, options{"corrupt_load": 1})
	stored := bytes.Clone(chunks[0].Value)
	for range 20 {
		if got, err := p.Load(t.Context(), chunks); err != nil || got[0].Outcome != sdk.Loaded {
			t.Fatalf("load: %v, %v; want loaded", got, err)
		}
		flipped := 0
		for i, b := range chunks[0].Value {
			flipped += bits.OnesCount8(b ^ stored[i])
		}
		if flipped != 1 {
			t.Fatalf("%d bits differ, want 1", flipped)
		}
	}
}

func TestHangIgnoresCancellation(t *testing.T) {
	p, chunks := start(t, sdk.Spec{JobTimeout: 50 * time.Millisecond, Options: options{"hang": 1}})
	// A job that is cancelled before it starts ends in the SDK, so try until one has begun.
	for try := 0; p.Err() == nil && try < 100; try++ {
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		_, _ = p.Store(ctx, chunks)
		cancel()
	}
	if err := p.Err(); err == nil || !strings.Contains(err.Error(), "still open") {
		t.Errorf("the process ended with %v, want it killed for an open job", err)
	}
}

func TestCrashEndsTheProcess(t *testing.T) {
	p, chunks := start(t, sdk.Spec{Options: options{"crash": 1}})
	if _, err := p.Store(t.Context(), chunks); err == nil || p.Err() == nil {
		t.Errorf("store: %v; process: %v; want both ended", err, p.Err())
	}
}

func TestDelaysEndWhenCancelled(t *testing.T) {
	p, chunks := start(t, sdk.Spec{Options: options{"delay": "1h", "lookup_delay": "1h"}})
	for name, call := range map[string]func(context.Context, []sdk.Chunk) ([]sdk.Outcome, error){"lookup": p.Lookup, "store": p.Store} {
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		if _, err := call(ctx, chunks); err == nil || p.Err() != nil {
			t.Errorf("%s: %v; process: %v; want a cancelled call of a live process", name, err, p.Err())
		}
		cancel()
	}
}

func TestBandwidthHoldsUpOnlyTheBytesThatMove(t *testing.T) {
	disk := options{"options": options{"disk": options{"path": t.TempDir()}}}
	writer, _ := startFilled(t, options{"connector": disk})
	if err := writer.Stop(); err != nil {
		t.Fatal(err)
	}
	p, chunks := start(t, sdk.Spec{LookupTimeout: time.Minute, Options: options{"bandwidth": "1B", "connector": disk}})
	if got, err := p.LookupWithSources(t.Context(), chunks); err != nil || got[0] != (sdk.Result{Outcome: sdk.Hit, Source: "disk"}) {
		t.Errorf("lookup: %v, %v; want a hit on disk", got, err)
	}
	if got, err := p.Load(t.Context(), []sdk.Chunk{{Value: chunks[0].Value}}); err != nil || got[0].Outcome != sdk.Missing {
		t.Errorf("load of an absent key: %v, %v; want missing", got, err)
	}
	// Either would take a quarter of an hour.
	for _, op := range []client.Op{client.OpLoad, client.OpStore} {
		ended := make(chan error, 1)
		call := &client.Call{Op: op, Chunks: chunks, Done: func(reply client.Reply) { ended <- reply.Err }}
		p.Send(nil, call)
		time.AfterFunc(200*time.Millisecond, func() { p.Cancel(call) })
		if err := <-ended; err == nil || p.Err() != nil {
			t.Errorf("%v: %v; process: %v; want a cancelled call of a live process", op, err, p.Err())
		}
	}
}

func TestDrawsFollowTheSeedAndChangeOnRestart(t *testing.T) {
	env, chunks := newEnv(t)
	launch := func(seed int) func(context.Context) (*client.Process, error) {
		return func(ctx context.Context) (*client.Process, error) {
			return client.Start(ctx, sdk.Spec{Name: "faulty", Options: options{"seed": seed, "fail_store": 0.25}}, env)
		}
	}
	// draws runs jobs until it has seen enough, and then kills the process.
	draws := func(p *client.Process, err error) string {
		if err != nil {
			t.Fatal(err)
		}
		var failed strings.Builder
		for range 200 {
			_, err := p.Store(t.Context(), chunks)
			failed.WriteString(map[bool]string{false: ".", true: "x"}[err != nil])
		}
		p.Kill(errors.New("seen enough"))
		<-p.Done()
		return failed.String()
	}

	p, err := launch(1)(t.Context())
	first := draws(p, err)
	if n := strings.Count(first, "x"); n < 30 || n > 70 {
		t.Errorf("%d of 200 stores failed, want about 50", n)
	}
	if again := draws(launch(1)(t.Context())); again != first {
		t.Errorf("one seed drew\n%s and\n%s", first, again)
	}
	if draws(launch(2)(t.Context())) == first {
		t.Error("two seeds drew alike")
	}
	keeper := supervise.Keep(p, launch(1), hclog.NewNullLogger())
	defer func() { _ = keeper.Stop() }()
	second, third := draws(keeper.Await(t.Context())), draws(keeper.Await(t.Context()))
	if second == first || third == first || third == second {
		t.Errorf("a restart repeated the draws:\n%s\n%s\n%s", first, second, third)
	}
}

func TestStandsInForItsChild(t *testing.T) {
	p, chunks := start(t, sdk.Spec{Role: sdk.Consumer, Options: options{"connector": options{"name": "probe"}}})
	p.Hint(sdk.Chain{ID: 1, Chunks: chunks})
	want := []sdk.Stat{{Name: "hinted", Value: 1}, {Name: "role", Value: int64(sdk.Consumer)}}
	if got, err := p.Stats(t.Context()); err != nil || !slices.Equal(got, want) {
		t.Errorf("stats: %v, %v; want %v", got, err, want)
	}
	if p.Supports(client.OpReset) {
		t.Error("it offers a reset that its child lacks")
	}
	if children := p.Traits().Children; len(children) != 1 || children[0]["name"] != "probe" {
		t.Errorf("children: %v, want the probe", children)
	}
	if err := p.Delete(t.Context(), []sdk.Key{{}}); err == nil {
		t.Error("a delete succeeded although it ends the child")
	}
	// Counts carry over the restart, and the probe reports its role as one.
	want = []sdk.Stat{want[0], {Name: "role", Value: 2 * int64(sdk.Consumer)}, {Name: sdk.StatRestarts, Value: 1}}
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		got, _ := p.Stats(t.Context())
		if slices.Equal(got, want) {
			return
		} else if p.Err() != nil || time.Now().After(deadline) {
			t.Fatalf("stats: %v; process: %v; want it to go on with a new child, and %v", got, p.Err(), want)
		}
	}
}

func TestBadOptionsAreNamed(t *testing.T) {
	for want, o := range map[string]options{
		"crash: 1.5 is not a probability":      {"crash": 1.5},
		"fail_load: -0.1 is not a probability": {"fail_load": -0.1, "hang": 2},
		"connector.attach":                     {"connector": options{"attach": t.TempDir()}},
		"connector.role":                       {"connector": options{"role": "producer"}},
		"memroy: unknown key":                  {"connector": options{"options": options{"memroy": 1}}},
	} {
		env, _ := newEnv(t)
		if _, err := client.Start(t.Context(), sdk.Spec{Name: "faulty", Options: o}, env); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v: got %v, want %q", o, err, want)
		}
	}
}
