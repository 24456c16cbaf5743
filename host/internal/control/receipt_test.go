package control

import (
	"encoding/binary"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

const chunkTokens = 10

func keyOf(n int) (key sdk.Key) {
	binary.LittleEndian.PutUint64(key[:], uint64(n))
	return key
}

// play runs events on a history, with a second between them, and returns when "arrive" came.
// "stored:ab" is the outcome of a call for the chunks a and b.
func play(h *history, events string) (arrived moment) {
	outcomes := map[string]sdk.Outcome{}
	for outcome := range sdk.Declined + 1 {
		outcomes[outcome.String()] = outcome
	}
	for event := range strings.FieldsSeq(events) {
		h.origin = h.origin.Add(-time.Second)
		name, chunks, _ := strings.Cut(event, ":")
		for _, letter := range chunks {
			if key := keyOf(int(letter)); name == "damaged" {
				h.damaged(key)
			} else {
				h.replied(&client.Call{Chunks: []sdk.Chunk{{Key: key}}}, []sdk.Result{{Outcome: outcomes[name]}})
			}
		}
		switch name {
		case "arrive":
			arrived = h.at(time.Now())
		case "purge":
			h.purge(sdk.Tenant{})
		case "ttl":
			h.setTTL(time.Hour)
		case "day":
			h.origin = h.origin.Add(-24 * time.Hour)
		}
	}
	return arrived
}

func TestWhyAPromptOfThreeChunksMissed(t *testing.T) {
	type missed = map[Reason]int64
	for name, c := range map[string]struct {
		events string
		audit  audit
		want   missed
	}{
		"its own stores are no history":    {"arrive miss:abc miss:abc stored:abc", audit{}, missed{NewPrefix: 30}},
		"nor are later hits of others":     {"arrive miss:abc stored:abc hit:abc", audit{}, missed{NewPrefix: 30}},
		"what follows a loss may be new":   {"stored:ab arrive miss:abc stored:abc hit:abc", audit{}, missed{Evicted: 20, NewPrefix: 10}},
		"a hole costs what lies past it":   {"stored:abc arrive miss:a hit:bc", audit{}, missed{Evicted: 30}},
		"stored by another host":           {"hit:abc arrive miss:abc", audit{}, missed{Evicted: 30}},
		"within the ttl":                   {"ttl stored:abc arrive miss:abc", audit{}, missed{Evicted: 30}},
		"past the ttl":                     {"ttl stored:abc day arrive miss:abc", audit{}, missed{Expired: 30}},
		"used since":                       {"ttl stored:abc day hit:abc arrive miss:abc", audit{}, missed{Evicted: 30}},
		"purged, and not yet expired":      {"ttl stored:abc purge day arrive miss:abc", audit{}, missed{Purged: 30}},
		"stored again after a purge":       {"stored:abc purge stored:abc arrive miss:abc", audit{}, missed{Evicted: 30}},
		"never reached the store":          {"miss:abc failed:abc arrive miss:abc", audit{}, missed{NotStored: 30}},
		"declined":                         {"miss:abc declined:abc arrive miss:abc", audit{}, missed{Declined: 30}},
		"declined for this request":        {"arrive miss:abc declined:abc miss:abc", audit{}, missed{NewPrefix: 30}},
		"no answer in time":                {"stored:ab arrive", audit{}, missed{TooSlow: 20, NewPrefix: 10}},
		"a late answer":                    {"arrive hit:ab miss:c", audit{}, missed{TooSlow: 20, NewPrefix: 10}},
		"no answer from a store that died": {"arrive", audit{down: true}, missed{StoreDown: 30}},
		"one child is down":                {"stored:ab arrive miss:abc", audit{down: true}, missed{StoreDown: 20, NewPrefix: 10}},
		"no state to resume from":          {"arrive hit:ab miss:c", audit{hybrid: true}, missed{NotRetained: 20, NewPrefix: 10}},
		"a race":                           {"arrive hit:abc loaded:c", audit{Request: Request{ExternalHit: 10, Offered: 30}}, missed{TooSlow: 20}},
		"gone before its load":             {"arrive hit:abc loaded:a missing:b", audit{Request: Request{ExternalHit: 10, Offered: 30}}, missed{Evicted: 20}},
		"damaged, and stored again": {
			"arrive hit:abc loaded:abc damaged:b miss:b stored:b", audit{Request: Request{ExternalHit: 10, Offered: 30}}, missed{Damaged: 20},
		},
		"damaged, with no word of an offer": {"arrive hit:abc loaded:abc damaged:a", audit{}, missed{Damaged: 30}},
		"a local hit inside a chunk":        {"stored:abc arrive miss:bc", audit{Request: Request{LocalHit: 14}}, missed{Evicted: 16}},
	} {
		h, a := newHistory(), c.audit
		a.arrived = play(h, c.events)
		a.PromptTokens, a.ChunkTokens = 35, chunkTokens
		a.chunks, _ = h.recall([]sdk.Key{keyOf('a'), keyOf('b'), keyOf('c')})
		c.want[TooShort] = 5
		if got := a.receipt().Missed; !maps.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestAReceiptAddsUpWhateverTheEngineSays(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	tokens := func() sdk.Tokens { return sdk.Tokens(random.IntN(80) - 10) }
	for range 20_000 {
		request := Request{PromptTokens: max(tokens(), 1), LocalHit: tokens(), ExternalHit: tokens(), Offered: tokens(), ChunkTokens: chunkTokens}
		a := audit{Request: request, arrived: 2, off: random.IntN(8) == 0, down: random.IntN(4) == 0}
		for range random.IntN(9) {
			when := func() moment { return moment(random.IntN(4)) }
			a.chunks = append(a.chunks, chunk{firstSeen: when(), lastHit: when(), lastMissed: when(), missedFor: Reason(random.IntN(len(reasons)))})
		}
		r := a.receipt()
		total := r.Local + sum(r.Missed)
		for _, loaded := range a.loadedBySource() {
			total += int64(loaded)
		}
		if total != r.Prompt || slices.ContainsFunc(slices.Collect(maps.Values(r.Missed)), func(n int64) bool { return n <= 0 }) {
			t.Fatalf("%+v gave %+v", request, r)
		}
	}
}

func TestAHistoryIsBoundedAndKeepsWhatIsUsed(t *testing.T) {
	h := newHistory()
	store := func(n int) {
		h.replied(&client.Call{Chunks: []sdk.Chunk{{Key: keyOf(n)}}}, []sdk.Result{{Outcome: sdk.Stored}})
	}
	const last = 3 * generationChunks
	for n := range last + 1 {
		if store(n); n%(generationChunks/2) == 0 {
			store(0)
		}
	}
	chunks, _ := h.recall([]sdk.Key{keyOf(0), keyOf(1), keyOf(last - generationChunks + 10)})
	if size := len(h.recent) + len(h.older); size > 2*generationChunks || chunks[0].firstSeen == 0 || chunks[1].firstSeen != 0 || chunks[2].firstSeen == 0 {
		t.Errorf("it has %d chunks, and recalls %+v", size, chunks)
	}
}

func TestOnlyTheLatestReceiptsAreKeptAndAllAreCounted(t *testing.T) {
	var r receipts
	for n := range MostReceipts + 3 {
		r.add(Receipt{Usage: Usage{Requests: 1, Prompt: int64(n)}})
	}
	if latest := r.latest(); len(latest) != MostReceipts || latest[0].Prompt != 3 || r.sinceStart().Requests != MostReceipts+3 {
		t.Errorf("it keeps %d from number %d on", len(latest), latest[0].Prompt)
	}
}

func TestAReplysIDFindsWhatVLLMMadeOfIt(t *testing.T) {
	for id, want := range map[string]bool{
		"cmpl-ab": true, "cmpl-ab-0-1f2e3d4c": true, "cmpl-ab-1f2e3d4c": true, "2_cmpl-ab_1-1f2e3d4c": true,
		"cmpl-abc-0-1f2e3d4c": false, "chatcmpl-ab-1f2e3d4c": false, "cmpl-ab-x": false, "": false,
	} {
		if got := (Receipt{ID: id}).answers("cmpl-ab"); got != want {
			t.Errorf("%s: got %v", id, got)
		}
	}
}

func TestDifferencesAreFoundInsideAnEnginesIdentityAndHideCredentials(t *testing.T) {
	here, stored := settings{}, settings{}
	here.flatten("", `{"": "{\"models\": [{\"dtype\": \"float16\", \"layers\": 30}], \"variables\": {\"VLLM_API_KEY\": \"sesame\"}}"}`)
	stored.flatten("", `{"": "{\"models\": [{\"dtype\": \"bfloat16\", \"layers\": 30}]}"}`)
	want := []Difference{{"models.0.dtype", "float16", "bfloat16"}, {"variables.VLLM_API_KEY", "(hidden)", ""}}
	if got := here.compare(stored); !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

// BenchmarkReceipt is all that a host does for a missed prompt of 8,192 tokens.
func BenchmarkReceipt(b *testing.B) {
	h, kept := newHistory(), receipts{}
	call, keys := &client.Call{Chunks: make([]sdk.Chunk, 32)}, make([]sdk.Key, 32)
	missed, stored := slices.Repeat([]sdk.Result{{Outcome: sdk.Miss}}, 32), slices.Repeat([]sdk.Result{{Outcome: sdk.Stored}}, 32)
	for n := 0; b.Loop(); n++ {
		for i := range keys {
			keys[i] = keyOf(32*n + i)
			call.Chunks[i].Key = keys[i]
		}
		a := audit{Request: Request{PromptTokens: 8193, ChunkTokens: 256}, arrived: h.at(time.Now())}
		h.replied(call, missed)
		h.replied(call, stored)
		a.chunks, _ = h.recall(keys)
		kept.add(a.receipt())
	}
}
