package enginecore

import (
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

// Fed byte by byte, the filter passes on whole characters, up to the stop string
// that is completed first.
func TestTextFilter(t *testing.T) {
	letters := rapid.RuneFrom([]rune("abé世🙂"))
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringOfN(letters, 0, 30, -1).Draw(t, "text")
		stops := rapid.SliceOfN(rapid.StringOfN(letters, 1, 3, -1), 0, 3).Draw(t, "stops")
		f, got := textFilter{stops: stops}, ""
		for end := 1; end <= len(text); end++ {
			final, stopped := f.push(text[end-1:end], true)
			got += final
			cut := end
			for _, stop := range stops {
				if strings.HasSuffix(text[:end], stop) {
					cut = min(cut, end-len(stop))
				}
			}
			if !utf8.ValidString(final) || stopped != (cut < end) || got+f.held != text[:cut] {
				t.Fatalf("after %q: passed %q, held %q, stopped %v", text[:end], got, f.held, stopped)
			}
			if stopped {
				return
			}
		}
		if len(stops) == 0 && f.held != "" {
			t.Fatalf("held %q for no reason", f.held)
		}
	})
}
