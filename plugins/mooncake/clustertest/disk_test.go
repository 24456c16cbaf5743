//go:build mooncake

package clustertest

import (
	"crypto/sha256"
	"io/fs"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/kvhost/kvhost/sdk"
)

// filesOfSize counts the files under dir that have at least so many bytes.
func filesOfSize(dir string, size int) (n int) {
	_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() && info.Size() >= int64(size) {
			n++
		}
		return nil
	})
	return n
}

func TestChunksLoadFromTheMastersDisk(t *testing.T) {
	for name, size := range map[string]int{"longer than 16 MiB": 20 << 20, "in batches that are": 4 << 20} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			cluster := plannedCluster(t)
			cluster.startMaster("--root_fs_dir="+dir, "--client_ttl=5")
			cluster.startHolder()
			cluster.awaitSegments(1)
			c := openForValues(t, "", cluster.options(), size)
			chunks := c.fresh((80<<20)/size, size)
			want := sha256.Sum256(c.window)
			_, err := c.Store(t.Context(), chunks)
			must(t, err)
			eventually(t, "the copies on disk, and the test value's", func() bool { return filesOfSize(dir, size) == len(chunks)+1 })

			// Unlike pressure, the end of the only holder is sure to leave none in memory.
			kill(cluster.holders[0])
			cluster.awaitSegments(0)
			eventually(t, "the master to turn to its disk", func() bool {
				results, _ := c.Load(t.Context(), chunks[:1])
				return len(results) == 1 && results[0].Outcome == sdk.Loaded
			})

			clear(c.window)
			var loads sync.WaitGroup
			for half := range slices.Chunk(chunks, len(chunks)/2) {
				loads.Go(func() {
					if results, err := c.Load(t.Context(), half); err != nil || slices.ContainsFunc(results, func(r sdk.Result) bool { return r.Outcome != sdk.Loaded }) {
						t.Errorf("a load gave %v, %v", results, err)
					}
				})
			}
			loads.Wait()
			if sha256.Sum256(c.window) != want {
				t.Error("other bytes came back")
			}

			must(t, c.Reset(t.Context()))
			c.expect(sdk.Miss, chunks)
		})
	}
}
