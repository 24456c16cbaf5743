package disk

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/sdk"
)

func openAt(path string) *Tier {
	return mustOpen(Config{Path: path, Namespace: "default", Bytes: 1 << 40, Eviction: "lru", Logger: hclog.NewNullLogger()})
}

func mustOpen(config Config) *Tier {
	tier, err := Open(config)
	if err != nil {
		panic(err)
	}
	return tier
}

// Released versions read and write these very files: a change needs a new formatDir.
func TestGoldenFormat(t *testing.T) {
	const (
		dir = "kvhost-v1/37a8eec1ce19687d132fe29051dca629/"
		key = "02030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f2021"
	)
	golden := map[string]string{
		dir + "02/" + key: "76616c7565" + "64656661756c74" + key + "0500000000000000" + "07000000" + "6b76686f73743031",
		dir + "usage":     strings.Repeat("00", 2*8) + "0010000000000000" + strings.Repeat("00", 253*8) + "45a5843eab73283e",
	}
	path := t.TempDir()
	tier := openAt(path)
	defer tier.Close()
	chunk := sdk.Chunk{}
	chunk.Key, _, _ = parseName(key)
	if outcome := tier.Store(t.Context(), tier.Begin(nil), chunk, []byte("val"), []byte("ue")); outcome != sdk.Stored {
		t.Fatal(outcome)
	}
	for name, want := range golden {
		content, err := os.ReadFile(filepath.Join(path, name))
		if got := hex.EncodeToString(content); got != want {
			t.Errorf("%s (%v):\n got %s\nwant %s", name, err, got, want)
		}
	}
}

func FuzzParseName(f *testing.F) {
	key := strings.Repeat("ab", 32)
	for _, name := range []string{key, key + ".X.tmp", key + ".bak", key + "ab", strings.ToUpper(key), "usage", ".tmp"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		key, draft, ours := parseName(name)
		isChunk := name == key.String()
		isDraft := strings.HasPrefix(name, key.String()+".") && strings.HasSuffix(name, ".tmp")
		if ours != (isChunk || isDraft) || ours && draft != isDraft {
			t.Errorf("%q: draft %v, ours %v", name, draft, ours)
		}
	})
}

func FuzzAFileLoadsOnlyIfItIsWhole(f *testing.F) {
	tier := openAt(f.TempDir())
	defer tier.Close()
	chunk := sdk.Chunk{Value: make([]byte, 5)}
	trailer := string(tier.trailer(chunk.Key, 5))
	for _, content := range []string{"value" + trailer, "value" + trailer[1:], "val" + trailer, trailer, ""} {
		f.Add(content)
	}
	f.Fuzz(func(t *testing.T, content string) {
		if err := errors.Join(os.MkdirAll(tier.shardDir(0), 0o700), os.WriteFile(tier.path(chunk.Key), []byte(content), 0o600)); err != nil {
			t.Fatal(err)
		}
		whole := len(content) >= 5 && content[5:] == trailer
		if outcome := tier.Load(t.Context(), chunk); whole != (outcome == sdk.Loaded) || whole && string(chunk.Value) != content[:5] {
			t.Errorf("%v, with the value %q", outcome, chunk.Value)
		}
	})
}

func FuzzADamagedUsageFileIsCountedAgain(f *testing.F) {
	tier := openAt(f.TempDir())
	defer tier.Close()
	tier.Store(f.Context(), tier.Begin(nil), sdk.Chunk{}, []byte("value"))
	path := filepath.Join(tier.dir, usageFile)
	whole, err := os.ReadFile(path)
	if err != nil {
		f.Fatal(err)
	}
	f.Add(whole)
	f.Add(whole[:countsBytes])
	f.Add(append([]byte{1}, whole[1:]...))
	f.Fuzz(func(t *testing.T, content []byte) {
		err := errors.Join(os.WriteFile(path, content, 0o600), tier.ledger.settleNow(t.Context()))
		if used := tier.ledger.total(); err != nil || used != blockBytes {
			t.Errorf("one small file counts as %d bytes: %v", used, err)
		}
	})
}

// BenchmarkOpenMillion times the first hit, the first store and the end of the
// survey, each from the start of opening a directory with a million chunks.
func BenchmarkOpenMillion(b *testing.B) {
	const chunks, linksPerFile = 1_000_000, 50_000
	path := b.TempDir()
	nth := func(i int) (chunk sdk.Chunk) {
		binary.LittleEndian.PutUint64(chunk.Key[:], uint64(i))
		return chunk
	}
	tier := openAt(path)
	for i := range chunks {
		if i < shards {
			tier.Store(b.Context(), tier.Begin(nil), nth(i))
		} else if err := os.Link(tier.path(nth(i/linksPerFile).Key), tier.path(nth(i).Key)); err != nil {
			b.Fatal(err)
		}
	}
	tier.Close()
	next := chunks
	for b.Loop() {
		began := time.Now()
		tier := openAt(path)
		done := func(what string, got, want any) {
			if got != want {
				b.Fatalf("%s: got %v, want %v", what, got, want)
			}
			b.ReportMetric(time.Since(began).Seconds(), "s-to-"+what)
		}
		v := tier.Begin(nil)
		done("hit", tier.Lookup(b.Context(), v, []sdk.Chunk{nth(chunks - 1)})[0], sdk.Hit)
		done("store", tier.Store(b.Context(), v, nth(next)), sdk.Stored)
		next++
		tier.background.Wait()
		known, _ := tier.index.size()
		done("survey", known, next)
		tier.Close()
	}
}
