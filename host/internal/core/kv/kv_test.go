package kv_test

import (
	"testing"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/sdk"
)

func pinnedConfig() config.Config {
	return config.Config{
		Model: config.Model{Name: "model", Revision: "r1", Groups: []config.Group{
			{Kind: sdk.Full, BlockTokens: 4, BytesPerToken: 8},
			{Kind: sdk.SlidingWindow, BlockTokens: 2, BytesPerToken: 8, Window: 5},
			{Kind: sdk.Recurrent, BlockTokens: 8, StateBytes: 64},
		}},
		Cache:     config.Cache{Namespace: "ns", BlockTokens: 4, Blocks: 64, ChunkTokens: 8},
		Scheduler: config.Scheduler{MaxNumSeqs: 4, MaxNumBatchedTokens: 64},
	}
}

func tokens(n int) (all []kv.Token) {
	for i := range n {
		all = append(all, kv.Token(1000*i))
	}
	return all
}

// Stored chunks outlive releases. If this fails, every one of them is orphaned.
func TestKeysArePinned(t *testing.T) {
	s := kv.NewLayout(pinnedConfig()).NewSequence(tokens(21), kv.Scope{Adapter: "lora", Salt: "tenant"})
	for _, pinned := range []struct {
		group int
		end   sdk.Tokens
		key   string
	}{
		{0, 8, "31a90026a6319fa33c4bd4610cb15f6734ffc060ccd336d48d44aff2a703554b"},
		{1, 16, "e767dedf96f5608ec61ddaf86d5a16c5dd9fab2331980f258cee745bb985c768"},
		{2, 20, "f417b4b278d2c019e65f984ffb47ce78c6bd47a20302c88f54ac526a31a9e224"},
	} {
		if got := s.Key(pinned.group, pinned.end).String(); got != pinned.key {
			t.Errorf("group %d up to token %d has the key %s, want %s", pinned.group, pinned.end, got, pinned.key)
		}
	}
}

func TestNamesCoverAllThatChangesTheBytes(t *testing.T) {
	type input struct {
		config.Config
		scope  kv.Scope
		tokens []kv.Token
	}
	keys, blockHashes := map[sdk.Key]string{}, map[kv.BlockHash]string{}
	for name, change := range map[string]func(*input){
		"nothing":                func(*input) {},
		"namespace":              func(in *input) { in.Cache.Namespace = "other" },
		"name":                   func(in *input) { in.Model.Name = "other" },
		"revision":               func(in *input) { in.Model.Revision = "r2" },
		"a letter moving fields": func(in *input) { in.Model.Name, in.Model.Revision = "modelr", "1" },
		"bytes per token":        func(in *input) { in.Model.Groups[0].BytesPerToken = 4 },
		"another group's window": func(in *input) { in.Model.Groups[1].Window = 6 },
		"another group's state":  func(in *input) { in.Model.Groups[2].StateBytes = 32 },
		"chunk size":             func(in *input) { in.Cache.ChunkTokens = 16 },
		"adapter":                func(in *input) { in.scope.Adapter = "x" },
		"salt":                   func(in *input) { in.scope.Salt = "x" },
		"first token":            func(in *input) { in.tokens[0] = 1 << 31 },
		"last token":             func(in *input) { in.tokens[15]++ },
	} {
		in := input{Config: pinnedConfig(), tokens: tokens(16)}
		change(&in)
		s := kv.NewLayout(in.Config).NewSequence(in.tokens, in.scope)
		key, blockHash := s.Key(0, 16), s.BlockHash(0, 3)
		if keys[key] != "" || blockHashes[blockHash] != "" {
			t.Errorf("changing %s gives the key of %q or the block hash of %q", name, keys[key], blockHashes[blockHash])
		}
		keys[key], blockHashes[blockHash] = name, name
	}
}

func TestNamesIgnoreSizesAndHowTokensArrived(t *testing.T) {
	whole := kv.NewLayout(pinnedConfig()).NewSequence(tokens(21), kv.Scope{})
	c := pinnedConfig()
	c.Cache.Blocks, c.Cache.Retention, c.Scheduler.MaxNumSeqs = 1000, sdk.RetainDense, 1
	grown := kv.NewLayout(c).NewSequence(tokens(3), kv.Scope{})
	for _, token := range tokens(21)[3:] {
		grown.Append(token)
	}
	if whole.Key(1, 16) != grown.Key(1, 16) || whole.Key(2, 20) != grown.Key(2, 20) || whole.BlockHash(0, 4) != grown.BlockHash(0, 4) {
		t.Error("the same prefix has two names")
	}
}
