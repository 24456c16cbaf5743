package sdk_test

import (
	"cmp"
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/kvhost/kvhost/sdk"
)

type maskVector struct {
	ID              string       `json:"id"`
	Kind            string       `json:"kind"`
	BlockTokens     sdk.Tokens   `json:"block_size"`
	Window          sdk.Tokens   `json:"window"`
	Start           sdk.Blocks   `json:"start_block"`
	End             sdk.Blocks   `json:"end_block"`
	Alignment       sdk.Tokens   `json:"alignment_tokens"`
	Retention       *sdk.Tokens  `json:"retention_interval"`
	Boundaries      []sdk.Tokens `json:"boundaries"`
	Speculative     bool         `json:"use_eagle"`
	ContextParallel int          `json:"dcp_world_size"`
	FinalSegmentEnd sdk.Blocks   `json:"final_segment_end_block"`
	Mask            *string      `json:"mask"`
}

func (v maskVector) reach() sdk.Reach {
	kinds := map[string]sdk.GroupKind{"full": sdk.Full, "sliding_window": sdk.SlidingWindow, "mamba": sdk.Recurrent}
	reach := sdk.Reach{
		Kind: kinds[v.Kind], BlockTokens: v.BlockTokens, Window: v.Window, Alignment: v.Alignment,
		Retention: sdk.RetainDense, Boundaries: v.Boundaries, Speculative: v.Speculative,
		ContextParallel: v.ContextParallel, FinalSegmentEnd: v.FinalSegmentEnd,
	}
	if v.Retention != nil {
		reach.Retention = sdk.Retention(*v.Retention)
	}
	return reach
}

func spellMask(mask []bool) string {
	if mask == nil {
		return "null"
	}
	bits := []byte(strings.Repeat("0", len(mask)))
	for i, reachable := range mask {
		if reachable {
			bits[i] = '1'
		}
	}
	return string(bits)
}

func TestMaskVectors(t *testing.T) {
	path := cmp.Or(os.Getenv("KVHOST_MASK_VECTORS"), "testdata/reachable-masks.jsonl")
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	cases := 0
	for decoder := json.NewDecoder(file); decoder.More(); cases++ {
		var v maskVector
		if err := decoder.Decode(&v); err != nil {
			t.Fatalf("%s: case %d: %v", path, cases+1, err)
		}
		want := "null"
		if v.Mask != nil {
			want = *v.Mask
		}
		if got := spellMask(v.reach().BlockMask(v.Start, v.End)); got != want {
			t.Errorf("%s: %+v\n got %s\nwant %s", v.ID, v.reach(), got, want)
		}
	}
	if cases == 0 {
		t.Fatalf("%s holds no case", path)
	}
	t.Logf("%d cases", cases)
}

func TestChunkMaskKeepsAChunkIfAnyBlockIsReachable(t *testing.T) {
	// The window before token 256 is blocks 11 to 15: one block of chunk 2, and chunk 3.
	reach := sdk.Reach{Kind: sdk.SlidingWindow, BlockTokens: 16, Window: 80, Alignment: 64, Boundaries: []sdk.Tokens{300}}
	mask := reach.ChunkMask(1, 5, 4)
	if want := (sdk.ChunkMask{false, true, true, false}); !slices.Equal(mask, want) || mask.Has(0) || !mask.Has(1) {
		t.Errorf("got %v, want %v", mask, want)
	}
	reach.Kind = sdk.Full
	if mask := reach.ChunkMask(1, 5, 4); mask != nil || !mask.Has(3) {
		t.Errorf("a full group has the mask %v, want nil", mask)
	}
}
