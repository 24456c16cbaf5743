package plan

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

// PowerShell writes what it redirects as UTF-16.
func TestABenchFileMayHaveAByteOrderMark(t *testing.T) {
	const report = `{"sizes": [{"chunk_bytes": 4096, "load_bytes_per_second": 2e9}]}` + "\r\n"
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(report)
	for _, text := range []string{report, "\ufeff" + report, wide} {
		path := filepath.Join(t.TempDir(), "bench.json")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if rows, err := ReadBench(path); err != nil || rows[0].LoadRate != 2e9 {
			t.Errorf("%.8q: got %v and %v", text, rows, err)
		}
	}
}
