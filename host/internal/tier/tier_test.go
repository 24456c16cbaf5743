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
	asked := weak.Make(tier.lookups[twoRows.ID].call)
	tier.tracker.Replied(tier.tracker.Flush().Calls[0].ID, []sdk.Result{{Outcome: sdk.Miss}, {Outcome: sdk.Miss}}, nil)
	tier.answerLookups()
	if runtime.GC(); asked.Value() != nil {
		t.Error("a lookup whose keys are never stored is kept for ever")
	}
	runtime.KeepAlive(tier)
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
