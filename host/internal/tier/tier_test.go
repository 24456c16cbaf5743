package tier

import (
	"io"
	"runtime"
	"slices"
	"testing"
	"time"
	"weak"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk"
)

const rowBytes = 4096

var twoRows = request{wrapped: []sdk.Key{{1}, {2}}, Positions: []sdk.Chunks{0, 1}, Rows: []int{0, 1}}

// unconnected returns a tier whose tracker a test drives. Its window takes two rows
// each way, one to a call.
func unconnected(c config.Config) *Tier {
	target := connector.Target{Spec: sdk.Spec{Role: sdk.Both, LookupTimeout: time.Second, JobTimeout: 10 * time.Second}}
	t := newTier(Hello{RowBytes: rowBytes, ChunkTokens: 256}, c, target, make([]byte, 8*rowBytes), io.Discard)
	t.tracker.Up(6*rowBytes, 4)
	return t
}

func (t *Tier) pass(d time.Duration) { t.tracker.Tick(t.tracker.Now().Add(d)) }

func TestALoadThatIsGivenUpEndsOnlyAfterItsCopies(t *testing.T) {
	tier := unconnected(config.Config{})
	j := tier.load(twoRows)
	calls := tier.tracker.Flush().Calls
	tier.tracker.Replied(calls[0].ID, []sdk.Result{{Outcome: sdk.Loaded}}, nil)
	tier.pass(10 * time.Second)
	if !j.load.Done() || tier.ended(j) {
		t.Fatalf("with a copy under way: done %v, ended %v; want true, false", j.load.Done(), tier.ended(j))
	}
	tier.tracker.Copied(calls[0].ID, []bool{true})
	if !tier.ended(j) {
		t.Error("the load did not end with its last copy")
	}
}

func TestAWholeLoadEndsAtTheJobTimeout(t *testing.T) {
	tier := unconnected(config.Config{})
	tier.tracker.Up(4*rowBytes, 1)
	j := tier.load(twoRows)
	first := tier.tracker.Flush().Calls[0]
	tier.pass(9 * time.Second)
	tier.tracker.Replied(first.ID, []sdk.Result{{Outcome: sdk.Loaded}}, nil)
	tier.tracker.Copied(first.ID, []bool{true})
	tier.tracker.Flush()
	tier.pass(time.Second)
	if want := []bool{true, false}; !tier.ended(j) || !slices.Equal(j.outcomes(), want) || len(tier.tracker.Flush().Cancels) != 1 {
		t.Errorf("ended %v with %v; want true with %v, and a cancellation", tier.ended(j), j.outcomes(), want)
	}
}

func TestStoreEndsWithTheConnectorsAnswers(t *testing.T) {
	tier := unconnected(config.Config{})
	j := tier.store(twoRows)
	for _, job := range tier.tracker.Flush().Copies {
		tier.tracker.Copied(job.ID, nil)
	}
	calls := tier.tracker.Flush().Calls
	tier.tracker.Replied(calls[0].ID, []sdk.Result{{Outcome: sdk.Stored}}, nil)
	if tier.ended(j) {
		t.Fatal("the store ended with a call unanswered")
	}
	tier.tracker.Replied(calls[1].ID, nil, sdk.ErrFull)
	if want := []bool{true, false}; !tier.ended(j) || !slices.Equal(j.outcomes(), want) {
		t.Errorf("ended %v with %v; want true with %v", tier.ended(j), j.outcomes(), want)
	}
}

func TestAnsweredLookupIsForgotten(t *testing.T) {
	tier := unconnected(config.Config{})
	tier.startLookup(twoRows)
	asked := weak.Make(tier.lookups[twoRows.ID].Lookup)
	tier.tracker.Replied(tier.tracker.Flush().Calls[0].ID, []sdk.Result{{Outcome: sdk.Miss}, {Outcome: sdk.Miss}}, nil)
	tier.answerLookups()
	if runtime.GC(); asked.Value() != nil {
		t.Error("a lookup whose keys are never stored is kept for ever")
	}
	runtime.KeepAlive(tier)
}

// computes512In tells the tier how quick its engine is.
func (t *Tier) computes512In(d time.Duration) {
	t.observeStep(request{Seconds: 0.001})
	t.observeStep(request{Prefills: [][2]sdk.Tokens{{0, 512}}, Seconds: (d + time.Millisecond).Seconds()})
}

// offers has the connector hit both rows, and reports whether the engine is told so.
func (t *Tier) offers() bool {
	t.startLookup(twoRows)
	t.tracker.Replied(t.tracker.Flush().Calls[0].ID, []sdk.Result{{Outcome: sdk.Hit}, {Outcome: sdk.Hit}}, nil)
	return t.answerLookups()[0].OK[0]
}

// loadsTake ends the loads that are due, after a time.
func (t *Tier) loadsTake(d time.Duration) {
	calls := t.tracker.Flush().Calls
	t.pass(d)
	for _, call := range calls {
		t.tracker.Replied(call.ID, slices.Repeat([]sdk.Result{{Outcome: sdk.Loaded}}, len(call.Chunks)), nil)
		t.tracker.Copied(call.ID, slices.Repeat([]bool{true}, len(call.Chunks)))
	}
}

func TestASlowStoreMissesUntilAProbeFindsItQuick(t *testing.T) {
	for _, policy := range []config.LoadPolicy{config.LoadAuto, config.LoadAlways} {
		tier := unconnected(config.Config{Scheduler: config.Scheduler{LoadPolicy: policy}})
		tier.computes512In(100 * time.Millisecond)
		if !tier.offers() {
			t.Fatal("a store that has not been measured is not tried")
		}
		tier.load(twoRows)
		tier.loadsTake(time.Second)
		if got := tier.offers(); got != (policy == config.LoadAlways) {
			t.Fatalf("%s: a store ten times slower than computing hits: %v", policy, got)
		}
		tier.loadsTake(time.Millisecond)
		if want := map[config.LoadPolicy]int64{config.LoadAuto: 512}[policy]; !tier.offers() || tier.overtaken != want {
			t.Errorf("%s: it is not used again, or %d tokens were overtaken", policy, tier.overtaken)
		}
	}
}

// Its first load is too small to show that it can carry any amount in the same time.
func TestProbesFindTheBandwidthOfAFarStore(t *testing.T) {
	const latency = 50 * time.Millisecond
	tier := unconnected(config.Config{})
	tier.tracker.Up(1<<20, 4)
	tier.computes512In(10 * time.Millisecond)
	chunks := make([]transfer.Chunk, 64)
	for i := range chunks {
		chunks[i] = transfer.Chunk{Key: sdk.Key{byte(i)}, Position: sdk.Chunks(i), Bytes: rowBytes}
	}
	finishLoads := func() {
		for !tier.tracker.Idle() {
			tier.loadsTake(latency)
		}
		tier.pass(time.Second)
	}
	tier.tracker.Probe(chunks[:1])
	finishLoads()
	for probes := 0; !tier.worthLoading(chunks); probes++ {
		if finishLoads(); probes == 5 {
			t.Fatalf("what takes %v is still thought to take %v", latency, tier.tracker.LastArrival(chunks))
		}
	}
}

func TestASlowLookupIsWaitedForBrieflyAndThenNotAtAll(t *testing.T) {
	tier := unconnected(config.Config{})
	tier.computes512In(100 * time.Millisecond)
	tier.startLookup(twoRows)
	call := tier.tracker.Flush().Calls[0]
	if tier.pass(10 * time.Millisecond); len(tier.answerLookups()) > 0 {
		t.Fatal("it was not waited for")
	}
	if tier.pass(2 * time.Millisecond); len(tier.answerLookups()) == 0 {
		t.Fatal("it is waited for beyond a tenth of the time to compute, and a step")
	}
	tier.pass(200 * time.Millisecond)
	tier.tracker.Replied(call.ID, []sdk.Result{{Outcome: sdk.Miss}, {Outcome: sdk.Miss}}, nil)
	if again := tier.answerLookups(); len(again) > 0 {
		t.Fatalf("it was answered twice: %v", again)
	}
	if tier.startLookup(twoRows); len(tier.answerLookups()) == 0 {
		t.Error("the next one is waited for too")
	}
}

func TestChunksMayDifferInLength(t *testing.T) {
	tier := unconnected(config.Config{})
	tier.mostChunkBytes = 2 * rowBytes
	store := func(row, length int) request {
		return request{Op: "store", Keys: [][]byte{[]byte("a")}, Positions: []sdk.Chunks{0}, Rows: []int{row}, Lengths: []int{length}}
	}
	if tier.wrap(store(0, 100))[0] == tier.wrap(store(0, 101))[0] {
		t.Error("two lengths share a key")
	}
	if err := tier.check(store(6, 2*rowBytes)); err != nil {
		t.Errorf("a chunk in the last two rows: %v", err)
	}
	noLengths := store(0, 1)
	noLengths.Lengths = nil
	for _, bad := range []request{store(7, rowBytes+1), store(0, 2*rowBytes+1), store(0, 0), store(-1, 1), noLengths} {
		if tier.check(bad) == nil {
			t.Errorf("lengths %v at rows %v were taken", bad.Lengths, bad.Rows)
		}
	}
}

func TestALookupIsAnsweredByItsOwnDeadline(t *testing.T) {
	tier := unconnected(config.Config{})
	limited := twoRows
	limited.Seconds = 0.1
	tier.startLookup(limited)
	tier.tracker.Flush()
	if tier.pass(99 * time.Millisecond); len(tier.answerLookups()) > 0 {
		t.Fatal("it was not waited for")
	}
	if tier.pass(time.Millisecond); len(tier.answerLookups()) == 0 {
		t.Error("it is waited for beyond its deadline")
	}
}

func TestASaltLabelsItsChunk(t *testing.T) {
	salted := twoRows
	salted.Salts = []string{"a", ""}
	j := unconnected(config.Config{Cache: config.Cache{Namespace: "n"}}).store(salted)
	if j.chunks[0].Tenant != kv.TenantOf(config.Cache{Namespace: "n"}, "a") || !j.chunks[1].Tenant.IsZero() {
		t.Errorf("the tenants are %v and %v", j.chunks[0].Tenant, j.chunks[1].Tenant)
	}
}
