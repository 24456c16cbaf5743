package plan

import (
	"math/bits"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/trace"
)

// The tests that hold a plan against full replays need the real connector, and are in e2e.

// searchHits tries every way of keeping at most capacity of the blocks seen so far.
func searchHits(blocks []uint64, capacity int) int64 {
	hitsByHeld := map[uint64]int64{0: 0}
	for _, block := range blocks {
		next := map[uint64]int64{}
		for held, hits := range hitsByHeld {
			hits += int64(held >> block & 1)
			available := held | 1<<block
			for kept := range available + 1 {
				if kept&^available == 0 && bits.OnesCount64(kept) <= capacity {
					next[kept] = max(next[kept], hits)
				}
			}
		}
		hitsByHeld = next
	}
	return hitsByHeld[0]
}

func TestTheBoundIsTheBestOfAllPolicies(t *testing.T) {
	layout := kv.NewLayout(config.Default())
	rapid.Check(t, func(t *rapid.T) {
		blocks, capacity := rapid.SliceOfN(rapid.Uint64Range(0, 4), 1, 30).Draw(t, "blocks"), rapid.IntRange(0, 5).Draw(t, "capacity")
		w := workload{tokensPerID: 16}
		for _, block := range blocks {
			w.records = append(w.records, trace.Record{InputLength: 17, HashIDs: []uint64{block, 9}, TokensPerID: 16})
		}
		if err := w.shrink(layout); err != nil {
			t.Fatal(err)
		}
		if got, want := w.bestHits(capacity), 16*searchHits(blocks, capacity); got != want {
			t.Errorf("got %d tokens, want %d", got, want)
		}
	})
}

func TestBlocksAreEqualExactlyIfTheirPrefixesAre(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		perID, grain := rapid.IntRange(2, 20).Draw(t, "tokens per id"), rapid.IntRange(1, 20).Draw(t, "grain")
		prompt := func() trace.Record {
			ids := rapid.SliceOfN(rapid.Uint64Range(0, 1), 1, 8).Draw(t, "ids")
			return trace.Record{InputLength: len(ids)*perID - rapid.IntRange(0, perID-1).Draw(t, "short by"), HashIDs: ids, TokensPerID: perID}
		}
		a, b := prompt(), prompt()
		for block := range min(a.InputLength, b.InputLength) / grain {
			end := (block + 1) * grain
			if (blockNames(a, grain)[block] == blockNames(b, grain)[block]) != slices.Equal(a.Tokens(0)[:end], b.Tokens(0)[:end]) {
				t.Fatalf("block %d", block)
			}
		}
	})
}

func TestParseSize(t *testing.T) {
	for text, want := range map[string]Size{
		"64GiB": {bytes: 64 << 30}, " 1.5 tb": {bytes: 1.5e12}, "4096": {tokens: 4096}, "500K": {tokens: 500_000}, "4Mi": {tokens: 4 << 20},
		"": {}, "0": {}, "-1M": {}, "64G": {}, "4km": {}, "NaN": {}, "1e30": {}, "1e9TiB": {},
	} {
		got, err := ParseSize(text)
		if got.text = ""; got != want || (err != nil) != (want == Size{}) {
			t.Errorf("%q: got %+v, %v", text, got, err)
		}
	}
}

func TestParseBandwidth(t *testing.T) {
	for text, want := range map[string]float64{
		"10Gbit/s": 1.25e9, "10 Gbps": 1.25e9, "10Gb": 1.25e9, "10GB/s": 1e10, "1MiB": 1 << 20, "800mbit": 1e8, "10": 0, "fast": 0, "1.2.3Gbit": 0,
	} {
		if got, err := ParseBandwidth(text); got != want || (err != nil) != (want == 0) {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
}

func FuzzParseSize(f *testing.F) {
	f.Add("1.5 TiB")
	f.Add("4Mi")
	f.Fuzz(func(t *testing.T, text string) {
		if size, err := ParseSize(text); err == nil && (size.bytes < 0 || size.tokens < 0 || size.bytes > 0 && size.tokens > 0) {
			t.Errorf("accepted %+v", size)
		}
	})
}

func sampleReport(noCache, unlimited float64, ratios ...float64) *Report {
	r := &Report{Policies: []string{"lru", "arc"}, NoCache: Hits{Ratio: noCache}, Unlimited: Hits{Ratio: unlimited}}
	for i, ratio := range ratios {
		r.Sizes = append(r.Sizes, Row{Capacity{Bytes: 1 << (30 + i)}, map[string]Hits{"lru": {Ratio: ratio / 2}, "arc": {Ratio: ratio}}, unlimited})
	}
	r.conclude()
	return r
}

func TestVerdicts(t *testing.T) {
	for want, r := range map[string]*Report{
		"More than 4 GiB buys little: there, arc hits 49.50%.": sampleReport(0.1, 0.5, 0.1, 0.1, 0.495, 0.5),
		"More would still help":                                sampleReport(0.1, 1, 0.2),
		"A cache buys little for this trace":                   sampleReport(0, 0, 0, 0),
	} {
		var text, page strings.Builder
		if r.WriteText(&text) != nil || r.WriteHTML(&page) != nil || !strings.Contains(text.String(), want) || !strings.Contains(page.String(), want) {
			t.Errorf("want %q in\n%s\n%s", want, &text, &page)
		}
		if strings.Contains(page.String(), "NaN") {
			t.Errorf("a plot is broken:\n%s", &page)
		}
	}
}

func TestNamesStayText(t *testing.T) {
	const name = "</title><script>\x1b[2J"
	r := sampleReport(0, 0.5, 0.5)
	r.Trace, r.Model = name, &Model{Name: name}
	var text, page strings.Builder
	if err := r.WriteText(&text); err != nil || strings.Contains(text.String(), "\x1b") {
		t.Errorf("got %v, %q", err, &text)
	}
	if err := r.WriteHTML(&page); err != nil || strings.Contains(page.String(), "<script") || strings.Count(page.String(), "&lt;script&gt;") != 3 {
		t.Errorf("got %v, %s", err, &page)
	}
}
