package multi

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/kvhost/kvhost/sdk"
)

type echoOptions struct {
	Address string `json:"address"`
}

// echo has every chunk, and gives the peer that was named as its source. It reads
// peers if it has an address.
type echo struct {
	sdk.Connector
	address string
}

var echoPlugin = sdk.NewPlugin("echo", "", echoOptions{}, func(_ context.Context, _ sdk.Env, o echoOptions) (sdk.Connector, error) {
	return echo{address: o.Address}, nil
})

func (e echo) Traits() sdk.Traits {
	return sdk.Traits{ReadsPeers: e.address != "", PeerAddress: e.address}
}

func (echo) Locate(_ context.Context, chunks []sdk.Chunk) ([]sdk.Result, error) {
	return slices.Repeat([]sdk.Result{{Outcome: sdk.Hit, Source: chunks[0].Peer}}, len(chunks)), nil
}

func (echo) Load(_ context.Context, chunks []sdk.Chunk) ([]sdk.Result, error) {
	return slices.Repeat([]sdk.Result{{Outcome: sdk.Loaded, Source: chunks[0].Peer}}, len(chunks)), nil
}

func echoSpec(id, address string) object {
	return object{"name": "echo", "id": id, "options": object{"address": address}}
}

func TestPeerReachesOnlyChildrenThatReadPeers(t *testing.T) {
	for _, test := range []struct {
		name, peer, source string
		children           []object
	}{
		{"declared", "far:1", "inner/b/far:1", []object{newShelf(t).spec("a"), nest(echoSpec("b", "here:2"))}},
		{"not declared", "far:1", "a", []object{echoSpec("a", ""), echoSpec("b", "here:2")}},
		{"not UTF-8", "far\xff:1", "b", []object{echoSpec("b", "here:2")}},
		{"too long", strings.Repeat("far", 200), "b", []object{echoSpec("b", "here:2")}},
	} {
		t.Run(test.name, func(t *testing.T) {
			h := newHost(t, 1)
			h.start(test.children...)
			expect(t, "address", h.Traits().PeerAddress, "here:2")
			h.chunks[0].Peer = test.peer
			hits, err := h.LookupWithSources(t.Context(), h.chunks)
			h.must(err)
			expect(t, "source of the hit", hits[0].Source, test.source)
			loaded, err := h.Load(t.Context(), h.chunks)
			h.must(err)
			expect(t, "source of the load", loaded[0].Source, test.source)
		})
	}
}

func TestUnfinishedLookupDoesNotAnswerForAnotherPeer(t *testing.T) {
	unfinished := unfinishedLookups{lifetime: longTimeout}
	unfinished.remember([]sdk.Chunk{{Peer: "far:1"}}, []*keyLookup{{peer: "far:1"}})
	for peer, found := range map[string]bool{"far:1": true, "far:2": false, "": false} {
		expect(t, fmt.Sprintf("found with %q", peer), unfinished.find([]sdk.Chunk{{Peer: peer}})[0] != nil, found)
	}
}
