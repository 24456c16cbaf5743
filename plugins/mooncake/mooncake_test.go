package mooncake

import (
	"context"
	"errors"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/internal/testkit"
	"github.com/kvhost/kvhost/sdk"
)

// listenAsMaster returns a listener for the connector's check that the master is up.
func listenAsMaster(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	return listener
}

func openScripted(t *testing.T, python string, master net.Listener) (*connector, error) {
	o := defaults
	o.Python, o.Master = python, master.Addr().String()
	opened, err := open(t.Context(), sdk.Env{Window: make([]byte, 64), WindowPath: os.DevNull, JobTimeout: time.Minute, CancelGrace: 2 * time.Second, Logger: hclog.NewNullLogger()}, o)
	if err != nil {
		return nil, err
	}
	c := opened.(*connector)
	t.Cleanup(func() { c.Close() })
	awaitHit(t, c)
	return c, nil
}

func scripted(t *testing.T) *connector {
	t.Parallel()
	c, err := openScripted(t, os.Args[0], listenAsMaster(t))
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func (c *connector) cued(cues ...byte) (chunks []sdk.Chunk) {
	for i, cue := range cues {
		chunks = append(chunks, sdk.Chunk{Key: sdk.Key{cue, byte(i)}, Value: c.window[8*i:][:8]})
	}
	return chunks
}

func awaitHit(t *testing.T, c *connector) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
		outcomes, err := c.Lookup(t.Context(), c.cued(cueSucceed))
		if slices.Equal(outcomes, []sdk.Outcome{sdk.Hit}) {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("no hit: %v, %v", outcomes, err)
		}
	}
}

func TestOpenSaysWhatToInstall(t *testing.T) {
	for _, c := range []struct{ python, importError, want string }{
		{os.Args[0], "No module named 'mooncake'", os.Args[0] + " -m pip install " + wheel},
		{os.Args[0], "libibverbs.so.1: cannot open shared object file", "apt-get install libibverbs1"},
		{"/no/such/python", "", "pip install " + wheel},
	} {
		t.Setenv(importErrorVariable, c.importError)
		_, err := openScripted(t, c.python, listenAsMaster(t))
		if err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), c.importError) {
			t.Errorf("got %v, want %q and its cause", err, c.want)
		}
	}
}

func TestStatusesBecomeOutcomes(t *testing.T) {
	c := scripted(t)
	results, err := c.Load(t.Context(), c.cued(cueSucceed, cueAbsent, cueShort))
	if want := []sdk.Result{{Outcome: sdk.Loaded}, {Outcome: sdk.Missing}, {Outcome: sdk.Failed}}; err != nil || !slices.Equal(results, want) {
		t.Errorf("load gave %v, %v", results, err)
	}
	outcomes, err := c.Store(t.Context(), c.cued(cueFull, cueSucceed))
	if err != nil || !slices.Equal(outcomes, []sdk.Outcome{sdk.Declined, sdk.Stored}) {
		t.Errorf("a store with some room gave %v, %v", outcomes, err)
	}
	if _, err := c.Store(t.Context(), c.cued(cueFull, cueFull)); !errors.Is(err, sdk.ErrFull) {
		t.Errorf("a store without room gave %v", err)
	}
	if err := c.Delete(t.Context(), []sdk.Key{{cueAbsent}}); err != nil {
		t.Errorf("deleting an absent key gave %v", err)
	}
}

func TestAValueThatIsRemovedAsItIsReadIsMissing(t *testing.T) {
	c := scripted(t)
	results, err := c.Load(t.Context(), c.cued(cueAbsent, cueRemoved, cueSucceed))
	if want := []sdk.Result{{Outcome: sdk.Missing}, {Outcome: sdk.Missing}, {Outcome: sdk.Loaded}}; err != nil || !slices.Equal(results, want) {
		t.Errorf("load gave %v, %v", results, err)
	}
}

func TestFaultsCostOneCall(t *testing.T) {
	for name, fault := range map[string]struct {
		cue      byte
		want     string
		restarts int
	}{
		"lost master": {cueLostMaster, "master is unreachable", 0},
		"crash":       {cueCrash, "last words", 1},
		"short reply": {cueNoResult, "0 results for 1 keys", 1},
	} {
		t.Run(name, func(t *testing.T) {
			c := scripted(t)
			if _, err := c.Load(t.Context(), c.cued(fault.cue)); !errors.Is(err, sdk.ErrUnavailable) || !strings.Contains(err.Error(), fault.want) {
				t.Errorf("got %v, want %q", err, fault.want)
			}
			awaitHit(t, c)
			if got := c.connection.sidecars.Restarts(); got != fault.restarts {
				t.Errorf("%d restarts, want %d", got, fault.restarts)
			}
		})
	}
}

// cancelOnceSent returns a context that ends when a call has taken one of s's lanes.
func cancelOnceSent(t *testing.T, s *sidecar) context.Context {
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		defer cancel()
		for len(s.idle) == cap(s.idle) && ctx.Err() == nil {
			time.Sleep(time.Millisecond)
		}
	}()
	return ctx
}

func isReaped(s *sidecar) bool {
	select {
	case <-s.Done():
		return true
	default:
		return false
	}
}

func TestCancelledLoadEndsOnlyOnceTheSidecarIsReaped(t *testing.T) {
	c := scripted(t)
	s, _ := c.connection.state()
	if _, err := c.Load(cancelOnceSent(t, s), c.cued(cueHang)); err == nil || !isReaped(s) {
		t.Fatalf("the load gave %v while the sidecar could still write to its slot", err)
	}
	awaitHit(t, c)
}

func TestCancelledLookupSparesTheSidecar(t *testing.T) {
	c := scripted(t)
	s, _ := c.connection.state()
	if _, err := c.Lookup(cancelOnceSent(t, s), c.cued(cueHang)); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	if awaitHit(t, c); isReaped(s) {
		t.Errorf("the sidecar is gone: %v", s.Err())
	}
}

func TestAbandonedLookupStillNoticesALostMaster(t *testing.T) {
	c := scripted(t)
	s, _ := c.connection.state()
	// A connection that nobody maintains stays down once it has noticed.
	l := &connection{up: s, lost: make(chan struct{}, 1)}
	thaw := testkit.Freeze(t, s.PID())
	_, _ = l.call(cancelOnceSent(t, s), request{Op: "exists", Keys: c.names(c.cued(cueLostMaster))})
	thaw()
	select {
	case <-l.lost:
	case <-time.After(30 * time.Second):
		t.Error("the late reply was ignored")
	}
}

func TestFrozenSidecarIsReplaced(t *testing.T) {
	c := scripted(t)
	s, _ := c.connection.state()
	s.callLimit = 10 * time.Millisecond
	if _, err := c.Lookup(t.Context(), c.cued(cueHang)); err == nil || !isReaped(s) {
		t.Fatalf("got %v from a sidecar that still runs", err)
	}
	awaitHit(t, c)
}

func TestAClusterWithAnElectedMasterIsGivenAnAddress(t *testing.T) {
	elected := settings{Master: "etcd://127.0.0.1:2379;127.0.0.1:2380"}
	if local, err := reach(t.Context(), elected); net.ParseIP(local) == nil {
		t.Errorf("got %q, %v", local, err)
	}
	t.Setenv(vllmAddressVariable, "127.0.0.7")
	if local, err := reach(t.Context(), elected); local != "127.0.0.7" {
		t.Errorf("got %q, %v; want vLLM's", local, err)
	}
}

func TestBatches(t *testing.T) {
	distinct := func(n int, value []byte) (chunks []sdk.Chunk) {
		for i := range n {
			chunks = append(chunks, sdk.Chunk{Key: sdk.Key{byte(i), byte(i >> 8)}, Value: value})
		}
		return chunks
	}
	large := make([]byte, batchBytes+1)
	for name, c := range map[string]struct {
		chunks []sdk.Chunk
		want   []int
	}{
		"none":     {nil, nil},
		"many":     {distinct(2*batchChunks+1, nil), []int{batchChunks, batchChunks, 1}},
		"large":    {distinct(3, large[:batchBytes/2]), []int{2, 1}},
		"oversize": {distinct(2, large), []int{1, 1}},
		"repeated": {append(distinct(3, nil), distinct(2, nil)...), []int{3, 2}},
	} {
		var got []int
		for batch := range batches(c.chunks) {
			got = append(got, len(batch))
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: batches of %v, want %v", name, got, c.want)
		}
	}
}
