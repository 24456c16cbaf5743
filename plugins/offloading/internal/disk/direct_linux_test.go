package disk

import (
	"bytes"
	"crypto/rand"
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"github.com/kvhost/kvhost/sdk"
)

// cached reports whether the page cache has the start of a file.
func cached(t *testing.T, path string) bool {
	t.Helper()
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	var stat unix.Cachestat_t
	if err := unix.Cachestat(uint(file.Fd()), &unix.CachestatRange{Len: blockBytes}, &stat, 0); err != nil {
		t.Skip("the page cache cannot be seen before Linux 6.5:", err)
	}
	return stat.Cache > 0
}

func TestDirect(t *testing.T) {
	dir := t.TempDir()
	tier := mustOpen(Config{Path: dir, Namespace: "default", Bytes: 1 << 40, Direct: true, Eviction: "lru", Logger: hclog.NewNullLogger()})
	defer tier.Close()
	const size = 8 << 20
	source, slot := make([]byte, size+1), make([]byte, size+1)
	roundTrip := func(key byte, from, to int) (path string) {
		_, _ = rand.Read(source)
		value, chunk := source[from:to], sdk.Chunk{Key: sdk.Key{key}, Value: slot[from:to]}
		stored := tier.Store(t.Context(), tier.Begin(nil), chunk, value[:blockBytes], value[blockBytes:])
		if loaded := tier.Load(t.Context(), chunk); stored != sdk.Stored || loaded != sdk.Loaded || !bytes.Equal(chunk.Value, value) {
			t.Errorf("bytes %d to %d were %v and then %v, or came back changed", from, to, stored, loaded)
		}
		return tier.path(chunk.Key)
	}
	roundTrip(1, 1, size+1)
	roundTrip(2, 0, size+1)
	aligned := roundTrip(3, 0, size)

	probe, err := os.OpenFile(filepath.Join(dir, "probe"), os.O_CREATE|os.O_WRONLY|unix.O_DIRECT, 0o600)
	if err == nil {
		defer probe.Close()
		_, err = probe.Write(source[:size])
	}
	if err != nil || cached(t, probe.Name()) {
		t.Skip("this file system has no direct I/O")
	}
	if cached(t, aligned) {
		t.Error("an aligned value went through the page cache")
	}
}
