package trace

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// endless repeats a text, and counts the bytes that were read.
type endless struct {
	text string
	read int
}

func (e *endless) Read(buffer []byte) (int, error) {
	for i := range buffer {
		buffer[i] = e.text[(e.read+i)%len(e.text)]
	}
	e.read += len(buffer)
	return len(buffer), nil
}

func TestAFileThatSaysNothingIsRefusedEarly(t *testing.T) {
	for _, c := range []struct {
		head, repeated, want string
		most                 int
	}{
		{"", " ", "blank space", maxBlankBytes},
		{sample, "\r\n", "blank space", maxBlankBytes},
		{"[", " ", "blank space", maxBlankBytes},
		{`[{"prompt": "`, "x", "longer than the limit", maxLineBytes},
	} {
		rest := &endless{text: c.repeated}
		_, err := drain(readerOf(io.MultiReader(strings.NewReader(c.head), rest), Options{}))
		if err == nil || !strings.Contains(err.Error(), c.want) || rest.read > 2*c.most {
			t.Errorf("%q, then %q: got %v after %d bytes", c.head, c.repeated, err, rest.read)
		}
	}
}

func TestASmallFileCannotAskForHugePrompts(t *testing.T) {
	const request = `{"t": 0, "in": 16000000, "hash_ids": [1]}`
	agent := `{"block_size": 64, "requests": [` + strings.Repeat(request+",", 99) + request + "]}"
	session := `{"session_id": 1, "timestamp": 0, "block_size": 2, "input_length": 4, "hash_ids": [1, 2]}` + "\n" +
		strings.Repeat(`{"session_id": 1, "input_length": 1000000}`+"\n", 100)
	for _, text := range []string{agent, session} {
		if _, err := read(text); err == nil || !strings.Contains(err.Error(), "more blocks than the limit") {
			t.Errorf("%.50s: got %v", text, err)
		}
	}
}

func linesAt(minutes ...int) (text string) {
	for _, minute := range minutes {
		text += fmt.Sprintf(`{"timestamp": %d, "input_length": 9, "output_length": 1, "hash_ids": [%d]}`+"\n", minute*60_000, minute)
	}
	return text
}

func TestTimesThatStartAgainAreRefusedByName(t *testing.T) {
	text := linesAt(0, 30, 60, 0)
	if _, err := read(text); err == nil || !strings.Contains(err.Error(), "line 4: arrives 30m0s before line 2; sort the file") {
		t.Errorf("got %v", err)
	}
	if records, err := drain(readerOf(strings.NewReader(text), Options{IgnoresTimes: true})); err != nil || len(records) != 4 || records[3].Line != 4 {
		t.Errorf("where times do not matter: got %v, %v", records, err)
	}
}

func TestADirectoryOfRotatedLogs(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"requests.jsonl": linesAt(90), "requests.jsonl.1": linesAt(30, 60, 0), "requests.jsonl.2.gz": gzipped(linesAt(1)), "more.NDJSON": linesAt(2),
		"README.md": "hello", ".hidden.json": "hello",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	var assumed string
	files, err := InDirectory(dir, func(text string) { assumed += text })
	if err != nil {
		t.Fatal(err)
	}
	records, err := drain(NewReader(files, Options{}))
	const want = "0s: 9+1, 0; 1m0s: 9+1, 0; 2m0s: 9+1, 0; 30m0s: 9+1, 0; 1h0m0s: 9+1, 0; 1h30m0s: 9+1, 0"
	if err != nil || summary(records) != want || !strings.HasSuffix(assumed, `["README.md"]`) {
		t.Errorf("got %s, %v, assuming %q", summary(records), err, assumed)
	}
}

// The time for each token of the prompts should not grow with the turns.
func BenchmarkShareGPT(b *testing.B) {
	for _, turns := range []int{10, 100} {
		b.Run(fmt.Sprint(turns, " turns"), func(b *testing.B) {
			turn := `{"from": "human", "value": "` + long + `"}, {"from": "gpt", "value": "` + long + `"}`
			text := strings.Repeat(`{"conversations": [`+strings.Repeat(turn+",", turns-1)+turn+"]}\n", 200)
			var tokens int
			for b.Loop() {
				records, _ := read(text)
				for _, record := range records {
					tokens += record.InputLength
				}
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(tokens), "ns/token")
		})
	}
}
