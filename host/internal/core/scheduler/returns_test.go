package scheduler_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/scheduler"
	"github.com/kvhost/kvhost/sdk"
)

// These tests hold what a prompt hits when it comes back, whatever the model.

// Whatever the model and retention, a host with empty pools gets the whole prompt
// from what another stored: every chunk that a cold lookup needs is there.
func TestColdHostHitsThePromptEnd(t *testing.T) {
	for seed := range uint64(1000) {
		random := rand.New(rand.NewPCG(seed, 1))
		c, store := randomConfig(random), map[sdk.Key][]byte{}
		c.Cache.Blocks, c.Replay = 200, config.Replay{}
		var prompt []kv.Token
		for range 1 + random.IntN(150) {
			prompt = append(prompt, random.Uint32())
		}
		var again *scheduler.Request
		var w *world
		for range 2 {
			w = newWorld(c, false, store)
			again = w.add(prompt, 2, kv.Scope{})
			if err := errors.Join(w.run(), w.auditEnd()); err != nil {
				t.Fatalf("seed %d: %v", seed, err)
			}
		}
		least := kv.RoundDown(again.PromptTokens-1, c.Cache.ChunkTokens)
		if w.layout.KeepsTails {
			least = kv.RoundDown(again.PromptTokens-1, w.layout.HitAlignment)
		}
		if again.ExternalHit < least {
			t.Fatalf("seed %d: hit %d of %d tokens, want %d or more; %+v %+v", seed, again.ExternalHit, len(prompt), least, c.Model, c.Cache)
		}
	}
}

// Each turn of a chat extends the last prompt inside a chunk. Served by a cold host
// every time, it must hit exactly the last prompt's tail.
func TestEachTurnHitsTheLastTail(t *testing.T) {
	for seed := range uint64(150) {
		random := rand.New(rand.NewPCG(seed, 2))
		c, store := smallConfig(), map[sdk.Key][]byte{}
		c.Cache.Blocks, c.Cache.ChunkTokens, c.Scheduler.MaxNumBatchedTokens = 400, 32, pick[sdk.Tokens](random, 5, 64)
		c.Model.Groups = append(c.Model.Groups, config.Group{Kind: sdk.Recurrent, BlockTokens: 32, StateBytes: 64})
		if seed%2 == 1 {
			c.Model.Groups = append(c.Model.Groups, config.Group{Kind: sdk.SlidingWindow, BlockTokens: 2, BytesPerToken: 8, Window: pick[sdk.Tokens](random, 6, 50)})
		}
		var history []kv.Token
		var want sdk.Tokens
		for turn := range 6 {
			for range 1 + random.IntN(60) {
				history = append(history, random.Uint32())
			}
			w := newWorld(c, false, store)
			r := w.add(history, sdk.Tokens(1+random.IntN(9)), kv.Scope{})
			if err := errors.Join(w.run(), w.auditEnd()); err != nil || r.ExternalHit != want {
				t.Fatalf("seed %d, turn %d: hit %d of %d tokens, want %d; error: %v", seed, turn, r.ExternalHit, r.PromptTokens, want, err)
			}
			history, want = r.Sequence.Tokens, kv.RoundDown(r.PromptTokens-1, 4)
		}
	}
}

// eachRealModel runs a test for many seeds, on the kinds of model that llama.cpp has and with their defaults.
func eachRealModel(t *testing.T, test func(t *testing.T, c config.Config, random *rand.Rand)) {
	full := smallConfig().Model.Groups[0]
	window := func(tokens sdk.Tokens) config.Group {
		return config.Group{Kind: sdk.SlidingWindow, BlockTokens: 4, BytesPerToken: 8, Window: tokens}
	}
	recurrent := config.Group{Kind: sdk.Recurrent, BlockTokens: 32, StateBytes: 64}
	for name, groups := range map[string][]config.Group{
		"dense": {full}, "short window": {full, window(8)}, "long window": {full, window(64)}, "recurrent": {recurrent}, "hybrid": {full, recurrent},
	} {
		t.Run(name, func(t *testing.T) {
			c := smallConfig()
			c.Model.Path, c.Model.Groups = "model.gguf", groups
			c.Cache.Blocks, c.Cache.ChunkTokens, c.Cache.OffloadPromptOnly = 400, 32, false
			for seed := range uint64(60) {
				random := rand.New(rand.NewPCG(seed, 4))
				c.Scheduler.MaxNumBatchedTokens = pick[sdk.Tokens](random, 32, 50)
				if test(t, c, random); t.Failed() {
					t.Fatalf("with seed %d", seed)
				}
			}
		})
	}
}

func randomTokens(random *rand.Rand, n int) []kv.Token {
	tokens := make([]kv.Token, n)
	for i := range tokens {
		tokens[i] = random.Uint32()
	}
	return tokens
}

// expectHit sends a prompt to a host with empty pools on the store of w, and to w with no store.
func expectHit(t *testing.T, w *world, prompt []kv.Token, least sdk.Tokens) {
	t.Helper()
	must(t, w.run())
	for _, host := range []*world{newWorld(w.config, true, w.store), w} {
		r := host.add(prompt, 2, kv.Scope{})
		must(t, errors.Join(host.run(), host.auditEnd()))
		if hit := r.LocalHit + r.ExternalHit; hit < least {
			t.Errorf("hit %d + %d of %d tokens, want %d or more", r.LocalHit, r.ExternalHit, len(prompt), least)
		}
		clear(w.store)
	}
}

func TestTheNextTurnHitsTheReply(t *testing.T) {
	eachRealModel(t, func(t *testing.T, c config.Config, random *rand.Rand) {
		w := newWorld(c, true, map[sdk.Key][]byte{})
		r := w.add(randomTokens(random, 1+random.IntN(100)), sdk.Tokens(1+random.IntN(100)), kv.Scope{})
		must(t, w.run())
		expectHit(t, w, slices.Concat(r.Sequence.Tokens, randomTokens(random, 1+random.IntN(60))), kv.RoundDown(r.Sequence.Len()-1, 4))
	})
}

func TestATurnThatDropsTheLastTokensHitsTheRest(t *testing.T) {
	eachRealModel(t, func(t *testing.T, c config.Config, random *rand.Rand) {
		w := newWorld(c, true, map[sdk.Key][]byte{})
		const dropped = 2 // half a block
		prompt := randomTokens(random, 3+random.IntN(100))
		w.add(prompt, 5, kv.Scope{})
		shared := prompt[:len(prompt)-1-random.IntN(dropped)]
		expectHit(t, w, slices.Concat(shared, randomTokens(random, 40)), kv.RoundDown(sdk.Tokens(len(prompt)-dropped), 4))
	})
}

func TestTheRetryOfACancelledPrefillResumesWhereThatStopped(t *testing.T) {
	eachRealModel(t, func(t *testing.T, c config.Config, random *rand.Rand) {
		w := newWorld(c, random.IntN(2) == 0, map[sdk.Key][]byte{})
		prompt := randomTokens(random, 300)
		r := w.add(prompt, 1, kv.Scope{})
		for goal := sdk.Tokens(1 + random.IntN(200)); r.Computed() < goal; w.settle() {
			w.complete(w.schedule())
		}
		computed := r.Computed()
		w.scheduler.Abort(r)
		expectHit(t, w, prompt, kv.RoundDown(computed, 4))
	})
}

func TestCheckpointsDoNotPushOtherStatesOut(t *testing.T) {
	c := withoutConnector(smallConfig())
	c.Model.Groups = []config.Group{{Kind: sdk.Recurrent, BlockTokens: 32, StateBytes: 64}}
	c.Cache.ChunkTokens, c.Cache.OffloadPromptOnly = 32, false
	w := newWorld(c, false, nil)
	var again *scheduler.Request
	for _, name := range []int{0, 1, 0} {
		again = w.add(distinctPrompt(name, 21), 200, kv.Scope{})
		must(t, w.run())
	}
	if again.LocalHit != 20 {
		t.Errorf("after two long replies, the first prompt hits %d tokens", again.LocalHit)
	}
}
