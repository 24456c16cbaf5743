package memory

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"os"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/kvhost/kvhost/sdk"
)

func newTier(t *testing.T, config Config) *Tier {
	config.Eviction = "lru"
	tier, err := New(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = tier.Close() })
	return tier
}

func nth(i, length int) sdk.Chunk {
	chunk := sdk.Chunk{Value: make([]byte, length)}
	binary.LittleEndian.PutUint64(chunk.Key[:], uint64(i))
	_, _ = rand.NewChaCha8(chunk.Key).Read(chunk.Value)
	return chunk
}

func TestFreedSpaceServesAnyLength(t *testing.T) {
	const size, largest = 1 << 20, 128 << 10
	tier := newTier(t, Config{Bytes: size, MaxValueBytes: largest, SpareBytes: size})
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 2000 {
		// Phases of small values, then of large ones.
		chunk := nth(i, 1+random.IntN([]int{5000, largest}[i/500%2]))
		v := tier.Begin(nil)
		value := tier.Store(v, chunk)
		loaded := sdk.Chunk{Key: chunk.Key, Value: make([]byte, len(chunk.Value))}
		if tier.Load(v, loaded) != sdk.Loaded || !bytes.Equal(loaded.Value, chunk.Value) || !bytes.Equal(bytes.Join(value.Parts(), nil), chunk.Value) {
			t.Fatalf("value %d did not come back", i)
		}
		value.Release()
	}
	if int(tier.usage.Total()) < size-largest || int(tier.usage.Total()) > size || tier.arena.touched > size+largest {
		t.Errorf("a tier of %d bytes holds %d and has touched %d", size, int(tier.usage.Total()), tier.arena.touched)
	}
	if tier.Reset(); tier.arena.inUse != 0 {
		t.Errorf("%d bytes leaked", tier.arena.inUse)
	}
}

func TestPinnedValueOutlivesItsEviction(t *testing.T) {
	tier := newTier(t, Config{Chunks: 1, MaxValueBytes: 64, SpareBytes: 128})
	pinned := tier.Store(tier.Begin(nil), nth(0, 64))
	for i := 1; i < 10; i++ {
		tier.Store(tier.Begin(nil), nth(i, 64)).Release()
	}
	if tier.evictions != 9 || !bytes.Equal(bytes.Join(pinned.Parts(), nil), nth(0, 64).Value) {
		t.Errorf("after %d evictions the pinned value is %x", tier.evictions, pinned.Parts())
	}
}

func TestMemoryIsNotTouchedBeforeItIsNeeded(t *testing.T) {
	tier := newTier(t, Config{Bytes: 1 << 30, MaxValueBytes: 4096})
	tier.Store(tier.Begin(nil), nth(0, 4096)).Release()
	mapping := tier.arena.mapping
	pages := make([]byte, len(mapping)/os.Getpagesize())
	_, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&mapping[0])), uintptr(len(mapping)), uintptr(unsafe.Pointer(&pages[0])))
	if errno != 0 {
		t.Fatal(errno)
	}
	if resident := bytes.Count(pages, []byte{1}); resident == 0 || resident > len(pages)/2 {
		t.Errorf("%d of %d pages are resident", resident, len(pages))
	}
}
