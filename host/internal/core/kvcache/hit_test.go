package kvcache_test

import (
	"math/rand/v2"
	"testing"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/kvcache"
	"github.com/kvhost/kvhost/sdk"
)

func randomLayout(random *rand.Rand) *kv.Layout {
	c := config.Default()
	c.Cache.BlockTokens, c.Cache.ChunkTokens, c.Cache.Blocks = 2, 24, 4096
	c.Model.Groups = nil
	for range 1 + random.IntN(4) {
		c.Model.Groups = append(c.Model.Groups, config.Group{
			Kind:        []sdk.GroupKind{sdk.Full, sdk.SlidingWindow, sdk.Recurrent}[random.IntN(3)],
			BlockTokens: sdk.Tokens(1 + random.IntN(4)),
			Window:      sdk.Tokens(2 + random.IntN(20)),
		})
	}
	return kv.NewLayout(c)
}

// The scheduler's simulation shows that a hit is right. This shows that none is longer, by trying every position.
func TestLongestHitIsTheLastPositionAtWhichEveryGroupCanResume(t *testing.T) {
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		layout := randomLayout(random)
		cache := kvcache.New(layout)
		sequence := layout.NewSequence(make([]kv.Token, 1+random.IntN(120)), kv.Scope{})

		// Each block is in the prefix cache, in a connector, or nowhere.
		type place struct {
			group int
			block sdk.Blocks
		}
		local, external := map[place]bool{}, map[place]bool{}
		for group, g := range layout.Groups {
			missing := random.Float64() / 2
			if g.Kind == sdk.Full {
				missing /= 10
			}
			for i := sdk.Blocks(0); g.End(i) <= sequence.Len(); i++ {
				switch {
				case random.Float64() < missing:
				case random.IntN(2) == 0:
					external[place{group, i}] = true
				default:
					local[place{group, i}] = true
					cache.CacheBlock(sequence, group, i, cache.Allocate(group, nil, 1)[0])
				}
			}
		}

		computed := sdk.Tokens(random.IntN(2) * random.IntN(int(sequence.Len())))
		canResume := func(position sdk.Tokens) bool {
			for group, g := range layout.Groups {
				for i, end := g.Resume(position); i < end; i++ {
					own := g.Kind == sdk.Full && g.End(i) <= computed
					if !own && !local[place{group, i}] && !external[place{group, i}] {
						return false
					}
				}
			}
			return true
		}
		want := computed
		for position := computed; position < sequence.Len(); position++ {
			if position%layout.HitAlignment == 0 && canResume(position) {
				want = position
			}
		}

		got := cache.LongestHit(sequence, computed, func(group int, i sdk.Blocks) bool { return external[place{group, i}] })
		if got.Position != want {
			t.Fatalf("seed %d: from %d of %d tokens the hit is %d, want %d", seed, computed, sequence.Len(), got.Position, want)
		}
	}
}
