package trace

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"
)

const sample = `{"timestamp": 0, "input_length": 513, "output_length": 7, "hash_ids": [0, 18446744073709551615]}
{"timestamp": 1.5, "input_length": 512, "output_length": 0, "hash_ids": [3]}
`

var sampleRecords = []Record{{1, 0, 513, 7, []uint64{0, math.MaxUint64}, 512}, {2, 1500 * time.Microsecond, 512, 0, []uint64{3}, 512}}

func drain(source Source) (records []Record, err error) {
	for {
		record, err := source.Next()
		if errors.Is(err, io.EOF) {
			return records, nil
		}
		if err != nil {
			return records, err
		}
		records = append(records, record)
	}
}

func readerOf(input io.Reader, o Options) Source {
	return NewReader([]File{{Name: "t.jsonl", Open: func() (io.ReadCloser, error) { return io.NopCloser(input), nil }}}, o)
}

func read(text string) ([]Record, error) {
	return drain(readerOf(strings.NewReader(text), Options{}))
}

func gzipped(text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return packed.String()
}

func TestSpellingsAgree(t *testing.T) {
	utf16, _ := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(sample)
	for name, text := range map[string]string{
		"plain":            sample,
		"no final newline": strings.TrimSpace(sample),
		"blank lines":      sample + "\n \t\n",
		"Windows":          "\uFEFF" + strings.ReplaceAll(sample, "\n", "\r\n"),
		"joined files":     strings.Replace(sample, "\n", "\n\uFEFF", 1),
		"UTF-16":           utf16,
		"gzip":             gzipped(sample),
		"gzipped UTF-16":   gzipped(utf16),
		"capitals":         strings.ToUpper(sample),
		"other keys":       strings.ReplaceAll(sample, "{", `{"tags": [{"a": "],"}], `),
		"Python's floats":  strings.ReplaceAll(sample, "{", `{"loss": NaN, "range": [-Infinity, Infinity], `),
		"signed ids":       strings.Replace(sample, "18446744073709551615", "-1", 1),
		"exported numbers": strings.NewReplacer("513", "513.0", "512", `"512"`, "[3]", `[ "3" ]`, "[0,", "[0.0,").Replace(sample),
	} {
		if got, err := read(text); err != nil || !reflect.DeepEqual(got, sampleRecords) {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}

func TestBadLinesAreLocated(t *testing.T) {
	const good = `{"timestamp": 0, "input_length": 1, "output_length": 2, "hash_ids": [3]}`
	with := func(old, replacement string) string { return strings.Replace(good, old, replacement, 1) }
	for want, line := range map[string]string{
		`"oops" is not a JSON object`:              "oops",
		"this table says how long prompts are":     "TIMESTAMP,ContextTokens,GeneratedTokens",
		"hash_ids: is missing: this line says how": with("hash_ids", "ids"),
		"is in no known format":                    `{"a": 1}`,
		`requests.in: "x" is not`:                  `{"block_size": 64, "requests": [{"t": 0, "in": "x", "hash_ids": []}]}`,
		"not valid JSON":                           good[:20],
		"is longer than the limit of 64MiB":        strings.Repeat("x", maxLineBytes+1<<16),
		"input_length: is missing":                 with("1", "null"),
		`timestamp: "NaN" is not`:                  with("0", `"NaN"`),
		`timestamp: "1e17" is not`:                 with("0", "1e17"),
		`input_length: "0" is not`:                 with("1", "0"),
		`input_length: "1.5" is not`:               with("1", "1.5"),
		`output_length: "99999999999" is not`:      with("2", "99999999999"),
		`hash_ids: "3" is not a list`:              with("[3]", "3"),
		`hash_ids: id 2, "x", is not`:              with("3", `3, "x"`),
		"hash_ids: is empty":                       with("3", ""),
		"hash_ids: has 2 ids":                      with("3", "3, 4"),
	} {
		records, err := read(good + "\n\n" + line + "\n" + good)
		if len(records) != 1 || !errors.As(err, new(*Error)) || !strings.HasPrefix(err.Error(), "t.jsonl: line 3: "+want) {
			t.Errorf("got %d records and %v, want one and %s", len(records), err, want)
		}
	}
}

func TestTheSizeOfIDs(t *testing.T) {
	for _, c := range []struct {
		given int
		// lines holds each line's tokens and ids.
		lines [][2]int
		want  string
	}{
		{0, [][2]int{{9, 1}, {17, 2}, {1600, 100}, {16, 1}}, "16"},
		{0, [][2]int{{64, 1}, {128, 2}}, "64"},
		{0, [][2]int{{3000, 1}, {4097, 2}}, "4096"},
		{64, [][2]int{{65, 1}}, "64"},
		{0, [][2]int{{20090, 313}, {200, 3}, {200, 4}}, "64"},
		{100, [][2]int{{150, 2}, {1000, 10}}, "100"},
		{0, [][2]int{{150, 2}, {1000, 10}}, "line 2: hash_ids: has 10 ids, but 1000 tokens need 8 at 128 tokens an id, as on line 1;"},
		{0, [][2]int{{1000, 10}}, "no other power of two fits"},
		{0, [][2]int{{500, 1}, {32, 2}}, "line 2: hash_ids: has 2 ids, but 32 tokens need 1 at 512"},
		{512, [][2]int{{32, 2}}, "fix the line or --tokens-per-id"},
	} {
		var text strings.Builder
		for _, line := range c.lines {
			fmt.Fprintf(&text, `{"timestamp": 0, "input_length": %d, "output_length": 1, "hash_ids": [0%s]}`+"\n", line[0], strings.Repeat(",0", line[1]-1))
		}
		records, err := drain(readerOf(strings.NewReader(text.String()), Options{TokensPerID: c.given}))
		if err != nil && (len(c.want) < 5 || !strings.Contains(err.Error(), c.want)) || err == nil && fmt.Sprint(records[len(records)-1].TokensPerID) != c.want {
			t.Errorf("%v: got %v, %v; want %s", c.lines, records, err, c.want)
		}
	}
}

func TestCutGzipIsNeverTakenForTheEnd(t *testing.T) {
	packed := gzipped(sample)
	for length := 2; length < len(packed); length++ {
		if _, err := read(packed[:length]); err == nil || !strings.Contains(err.Error(), "cut short") && !strings.Contains(err.Error(), "not a whole gzip") {
			t.Errorf("%d of %d bytes: got %v", length, len(packed), err)
		}
	}
}

func TestRecordsArriveBeforeTheInputEnds(t *testing.T) {
	broken := errors.New("broken")
	records, err := drain(readerOf(io.MultiReader(strings.NewReader(sample+`{"time`), iotest.ErrReader(broken)), Options{}))
	if !reflect.DeepEqual(records, sampleRecords) || !errors.Is(err, broken) {
		t.Errorf("got %v, %v", records, err)
	}
}

func TestPromptsShareExactlyTheirCommonIDs(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		perID := rapid.IntRange(2, 40).Draw(t, "tokens per id")
		common := rapid.SliceOfN(rapid.Uint64(), 0, 5).Draw(t, "common")
		id := rapid.Uint64().Draw(t, "id")
		prompt := func(last uint64) []uint32 {
			length := len(common)*perID + rapid.IntRange(2, perID).Draw(t, "tail")
			return Record{InputLength: length, HashIDs: append(slices.Clone(common), last), TokensPerID: perID}.Tokens(0)
		}
		a, same, other := prompt(id), prompt(id), prompt(id^1<<rapid.IntRange(0, 63).Draw(t, "bit"))
		if n := min(len(a), len(same)); !slices.Equal(a[:n], same[:n]) {
			t.Error("equal ids gave different tokens")
		}
		if n := len(common) * perID; !slices.Equal(a[:n], other[:n]) || slices.Equal(a[:n+2], other[:n+2]) {
			t.Error("the prompts do not part where their ids do")
		}
	})
}

func TestChat(t *testing.T) {
	records, _ := drain(Chat(1))
	again, _ := drain(Chat(1))
	other, _ := drain(Chat(2))
	if len(records) != chatRequests || !reflect.DeepEqual(records, again) || reflect.DeepEqual(records, other) {
		t.Fatalf("want %d records that depend on the seed alone", chatRequests)
	}
	distinct, total := map[uint64]bool{}, 0
	for i, r := range records {
		if r.Line != i+1 || r.HashIDs[0] != 0 || len(r.HashIDs) != (r.InputLength-1)/mooncakeTokensPerID+1 || i > 0 && r.Timestamp < records[i-1].Timestamp {
			t.Fatalf("bad record %+v", r)
		}
		total += len(r.HashIDs)
		for _, id := range r.HashIDs {
			distinct[id] = true
		}
	}
	const defaultPoolIDs = 524_288 / mooncakeTokensPerID
	if len(distinct) < 3*defaultPoolIDs || total < 3*len(distinct) {
		t.Errorf("%d ids, %d distinct; want several pools' worth, each used several times", total, len(distinct))
	}
}

func FuzzReader(f *testing.F) {
	f.Add(sample)
	f.Add(gzipped(sample))
	for _, format := range formats {
		f.Add(format.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		records, err := read(text)
		if err != nil && !errors.As(err, new(*Error)) {
			t.Errorf("an error without a place: %v", err)
		}
		for _, r := range records {
			if r.Timestamp < 0 || r.OutputLength < 0 || len(r.Tokens(0)) == 0 {
				t.Errorf("accepted %+v", r)
			}
		}
	})
}
