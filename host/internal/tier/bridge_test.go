package tier

import (
	"encoding/json"
	"io"
	"runtime"
	"slices"
	"testing"
	"time"
	"weak"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/core/blockpool"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk"
)

var twoRows = request{wrapped: []sdk.Key{{1}, {2}}, Positions: []sdk.Chunks{0, 1}, Rows: []int{0, 1}}

// unlinked returns a bridge whose window takes two rows each way, one to a call.
func unlinked(t *testing.T) *Bridge {
	t.Helper()
	const row = 4096
	c, err := Hello{Revision: "1", RowBytes: row, Segments: []Segment{{Bytes: 8 * row}}}.Configure(config.Config{})
	if err != nil {
		t.Fatal(err)
	}
	layout := kv.NewLayout(c)
	pools := blockpool.NewSet(layout)
	books := transfer.New(transfer.Config{Role: sdk.Both, WindowBytes: 6 * row, JobTimeout: time.Second, StoreShare: storeShare}, layout, pools)
	books.Up()
	return &Bridge{layout: layout, spec: sdk.Spec{Role: sdk.Both}, rows: pools[0], ledger: books, queries: map[int64]query{}, reports: json.NewEncoder(io.Discard)}
}

func TestFailedLoadEndsOnlyAfterItsCopies(t *testing.T) {
	b := unlinked(t)
	j := b.load(twoRows)
	calls := b.ledger.Flush().Calls
	b.ledger.Replied(calls[0].ID, []sdk.Result{{Outcome: sdk.Loaded}}, nil)
	b.ledger.Replied(calls[1].ID, nil, sdk.ErrFull)
	if !j.load.Done || b.ended(j) {
		t.Fatalf("with a copy under way: done %v, ended %v; want true, false", j.load.Done, b.ended(j))
	}
	b.ledger.Copied(calls[0].ID, []bool{true})
	if !b.ended(j) {
		t.Error("the load did not end with its last copy")
	}
}

func TestStoreEndsWithTheConnectorsAnswers(t *testing.T) {
	b := unlinked(t)
	j := b.store(twoRows)
	for _, order := range b.ledger.Flush().Copies {
		b.ledger.Copied(order.ID, nil)
	}
	calls := b.ledger.Flush().Calls
	b.ledger.Replied(calls[0].ID, []sdk.Result{{Outcome: sdk.Stored}}, nil)
	if b.ended(j) {
		t.Fatal("the store ended with a call unanswered")
	}
	b.ledger.Replied(calls[1].ID, nil, sdk.ErrFull)
	if want := []bool{true, false}; !b.ended(j) || !slices.Equal(j.ok, want) {
		t.Errorf("ended %v with %v; want true with %v", b.ended(j), j.ok, want)
	}
}

func TestAnsweredLookupIsForgotten(t *testing.T) {
	b, lookup := unlinked(t), twoRows
	lookup.Op = "lookup"
	b.handle(t.Context(), lookup)
	asked := weak.Make(b.queries[lookup.ID].Query)
	b.ledger.Replied(b.ledger.Flush().Calls[0].ID, []sdk.Result{{Outcome: sdk.Miss}, {Outcome: sdk.Miss}}, nil)
	if err := b.report(); err != nil {
		t.Fatal(err)
	}
	if runtime.GC(); asked.Value() != nil {
		t.Error("a lookup whose keys are never stored is kept for ever")
	}
	runtime.KeepAlive(b)
}
