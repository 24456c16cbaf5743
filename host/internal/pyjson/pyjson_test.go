package pyjson

import (
	"encoding/json"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf8"
)

func TestOnlyBareFloatsAreQuoted(t *testing.T) {
	const line = `{"a\"NaN": [NaN, -1, -Infinity], "\\": Infinity, "b": "Infinity"}` + "\n"
	const want = `{"a\"NaN": ["NaN", -1, "-Infinity"], "\\": "Infinity", "b": "Infinity"}` + "\n"
	text := "\uFEFF" + strings.Repeat(line, 200) + "Na"
	for _, r := range []io.Reader{strings.NewReader(text), iotest.OneByteReader(strings.NewReader(text))} {
		if got, err := io.ReadAll(NewReader(r)); err != nil || string(got) != strings.Repeat(want, 200)+"Na" {
			t.Errorf("got %.200s, %v", got, err)
		}
	}
}

func FuzzJSONIsLeftAlone(f *testing.F) {
	f.Add(`{"a": "\\\" NaN", "b": [-1e5]}`)
	f.Fuzz(func(t *testing.T, text string) {
		got, err := io.ReadAll(NewReader(strings.NewReader(text)))
		if json.Valid([]byte(text)) && utf8.ValidString(text) && (err != nil || string(got) != text) {
			t.Errorf("got %q, %v", got, err)
		}
	})
}
