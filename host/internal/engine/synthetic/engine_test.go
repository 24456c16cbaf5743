package synthetic_test

import (
	"testing"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/engine/synthetic"
	"github.com/kvhost/kvhost/sdk"
)

const (
	full = iota
	window
	recurrent
)

type rig struct {
	*synthetic.Engine
	memory *kv.Memory
	work   kv.Work
}

// newRig computes the first 16 of 17 tokens. Block i+1 holds tokens 4i to 4i+3.
func newRig() *rig {
	c := config.Default()
	c.Cache.BlockTokens, c.Cache.Blocks, c.Cache.ChunkTokens = 4, 16, 8
	c.Model.Groups = []config.Group{
		full:      {Kind: sdk.Full, BlockTokens: 4, BytesPerToken: 8},
		window:    {Kind: sdk.SlidingWindow, BlockTokens: 4, BytesPerToken: 11, Window: 7},
		recurrent: {Kind: sdk.Recurrent, BlockTokens: 8, StateBytes: 29},
	}
	layout := kv.NewLayout(c)
	r := &rig{memory: layout.NewMemory()}
	r.Engine = synthetic.New(c.Model, layout, r.memory)
	blocks := []kv.Block{1, 2, 3, 4, 5}
	r.work = kv.Work{
		Sequence: layout.NewSequence(make([]kv.Token, 17), kv.Scope{}),
		Tables:   []kv.Table{{Blocks: blocks}, {Blocks: blocks}, {Blocks: blocks[:1]}}, To: 16,
	}
	r.Run(&kv.Step{Work: []kv.Work{r.work}})
	return r
}

func (r *rig) retire() { r.Release(&kv.Step{Retired: []kv.Work{r.work}}) }

func (r *rig) next() kv.Token {
	r.work.From, r.work.To = 16, 17
	return r.Run(&kv.Step{Work: []kv.Work{r.work}})[0]
}

func TestOutputDependsOnExactlyTheAttendedBytes(t *testing.T) {
	want := newRig().next()
	for group, blocks := range []kv.Block{full: 4, window: 4, recurrent: 1} {
		for block := kv.Block(1); block <= blocks; block++ {
			for i := range newRig().memory.Block(group, block) {
				r := newRig()
				r.retire()
				r.memory.Block(group, block)[i] ^= 0x80
				token := int(block-1)*4 + i/11
				attended := group != window || token >= 10
				if changed := r.next() != want; changed != attended || (r.WrongBlocks == 1) != attended {
					t.Errorf("group %d, block %d, byte %d: output changed %v, %d wrong blocks; attended %v", group, block, i, changed, r.WrongBlocks, attended)
				}
			}
		}
	}
}

func TestBlocksAreCheckedOnRelease(t *testing.T) {
	r := newRig()
	r.memory.Block(full, 2)[0]++
	if r.retire(); r.WrongBlocks != 1 {
		t.Errorf("%d wrong blocks, want 1", r.WrongBlocks)
	}
}

func TestDiscardedBlocksArePoisoned(t *testing.T) {
	r := newRig()
	r.retire()
	r.Release(&kv.Step{Discarded: [][]kv.Block{window: {4}}})
	if r.next() == newRig().next() || r.WrongBlocks != 1 {
		t.Errorf("a discarded block could still be used; %d wrong blocks", r.WrongBlocks)
	}
}
