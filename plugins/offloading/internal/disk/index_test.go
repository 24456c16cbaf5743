package disk

import (
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/sdk"
)

func TestAReaderForgetsWhatAnotherHostEvicts(t *testing.T) {
	const files = 8
	config := Config{Path: t.TempDir(), Namespace: "default", Bytes: files * 4096, Eviction: "lru", Logger: hclog.NewNullLogger()}
	writer, reader := mustOpen(config), mustOpen(config)
	defer writer.Close()
	defer reader.Close()
	hits := 0
	for i := range 20 * files {
		chunks := []sdk.Chunk{{Key: sdk.Key{0, byte(i)}}}
		writer.Store(t.Context(), writer.Begin(chunks), chunks[0], []byte("value"))
		if reader.Lookup(t.Context(), reader.Begin(chunks), chunks)[0] == sdk.Hit {
			hits++
		}
	}
	// The reader's opening survey may add what it finds at that moment.
	if known, _ := reader.index.size(); hits < 10*files || known > 4*files {
		t.Errorf("after %d hits the reader lists %d files, of which %d can exist", hits, known, files)
	}
}
