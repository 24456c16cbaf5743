package blockpool_test

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/kvhost/kvhost/host/internal/core/blockpool"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/sdk"
)

func TestBlocksAreReusedBlankFirstThenOldestFirst(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.IntRange(1, 6).Draw(t, "size")
		p := blockpool.New(sdk.Blocks(size))
		free := []kv.Block{1, 2, 3, 4, 5, 6}[:size]
		var held []kv.Block
		cached := map[kv.Block]bool{}
		name := func(b kv.Block) kv.BlockHash { return kv.BlockHash{High: uint64(b)} } // all in one bucket
		take := func(t *rapid.T, from *[]kv.Block) kv.Block {
			if len(*from) == 0 {
				t.Skip()
			}
			i := rapid.IntRange(0, len(*from)-1).Draw(t, "index")
			b := (*from)[i]
			*from = slices.Delete(*from, i, i+1)
			return b
		}
		t.Repeat(map[string]func(*rapid.T){
			"allocate": func(t *rapid.T) {
				n := rapid.IntRange(0, len(free)).Draw(t, "n")
				if got := p.Allocate(nil, sdk.Blocks(n)); !slices.Equal(got, free[:n]) {
					t.Fatalf("allocated %v from %v", got, free)
				}
				for _, b := range free[:n] {
					delete(cached, b)
				}
				held, free = append(held, free[:n]...), free[n:]
			},
			"release": func(t *rapid.T) {
				b := take(t, &held)
				if p.Release(b); cached[b] {
					free = append(free, b)
				} else {
					free = slices.Insert(free, 0, b)
				}
			},
			"hit": func(t *rapid.T) {
				b := take(t, &free)
				for range rapid.IntRange(1, 20).Draw(t, "times") {
					p.Hold(b)
					p.Cache(b, name(b))
					p.Release(b)
				}
				free, cached[b] = append(free, b), true
			},
			"": func(t *rapid.T) {
				for _, b := range slices.Concat(free, held) {
					if found := p.Find(name(b)) == b; found != cached[b] || int(p.Free()) != len(free) {
						t.Fatalf("block %d is found: %v; %d are free, want %d", b, found, p.Free(), len(free))
					}
				}
			},
		})
	})
}
