package tier

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestSpansNameTheEnginesOwnMemory(t *testing.T) {
	file := poolFile{Path: filepath.Join(t.TempDir(), "pool"), Offset: int64(os.Getpagesize()), Bytes: 10}
	if err := os.WriteFile(file.Path, append(make([]byte, file.Offset), "0123456789"...), 0o600); err != nil {
		t.Fatal(err)
	}
	p := pools{mapped: [][]byte{[]byte("rows")}}
	if err := p.add(file); err != nil {
		t.Fatal(err)
	}
	chunks, err := p.resolve(request{Lengths: []int{6}, Spans: [][]span{{{1, 7, 3}, {0, 0, 1}, {1, 0, 2}}}})
	if err != nil {
		t.Fatal(err)
	}
	block := p.lend(chunks[0])
	if parts, _ := p.Parts(block); string(slices.Concat(parts...)) != "789r01" {
		t.Errorf("the parts are %q", parts)
	}
	p.forget(block)
	if _, kept := p.Parts(block); kept {
		t.Error("a chunk outlives its job")
	}
	for _, bad := range []span{{2, 0, 6}, {-1, 0, 6}, {1, 5, 6}, {1, -1, 6}, {1, 0, 5}, {1, 11, -1}} {
		if _, err := p.resolve(request{Lengths: []int{6}, Spans: [][]span{{bad}}}); err == nil {
			t.Errorf("%v was taken for 6 bytes", bad)
		}
	}
}
