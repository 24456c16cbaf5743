package e2e

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/kvhost/kvhost/internal/testkit"
)

func TestAReplayStoresWhileItWaitsForItsNextLine(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	r := startReplay(t, "--set=connector.options.disk.path="+dir)
	fmt.Fprintln(r.trace, `{"timestamp": 0, "input_length": 513, "output_length": 4, "hash_ids": [1, 2]}`)
	testkit.Eventually(t, "both chunks to be stored", func() bool {
		files, _ := filepath.Glob(dir + "/kvhost-v1/*/??/*")
		return len(files) == 2
	})
	r.finish()
}
