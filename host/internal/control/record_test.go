package control

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kvhost/kvhost/host/internal/trace"
)

func TestARecordingEndsUpInTheOrderOfArrivalWithoutATornLine(t *testing.T) {
	line := func(timestamp string) string {
		return `{"timestamp":` + timestamp + `,"input_length":1,"output_length":0,"block_size":2,"hash_ids":[9007199254740991]`
	}
	file, err := os.Create(filepath.Join(t.TempDir(), "trace"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	spans, _ := copyLines(file, strings.NewReader(line("30")+"}\n"+line("10")+"}\n"+line("20")+"}\n"+line("5")))
	if err := finish(file, spans, trace.Measured{PrefillTokensPerSecond: 7}); err != nil {
		t.Fatal(err)
	}
	got, _ := os.ReadFile(file.Name())
	if want := line("10") + "}\n" + line("20") + "}\n" + line("30") + `,"measured":{"prefill_tokens_per_second":7}}` + "\n"; string(got) != want {
		t.Errorf("got\n%s", got)
	}
}
