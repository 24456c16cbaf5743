package enginecore

import (
	"unicode/utf8"

	"github.com/kvhost/kvhost/host/internal/engine/markup"
)

// textFilter cuts generated text at the first stop string. Until then it holds back
// what may yet become one, and any unfinished character.
type textFilter struct {
	stops []string
	held  string
}

// push returns the text that is now final, and whether a stop string follows it.
// Unless it may stop, whole stop strings pass as text.
func (f *textFilter) push(piece string, mayStop bool) (final string, stopped bool) {
	text := f.held + piece
	if at, stop := markup.Find(text, f.stops); stop != "" && mayStop {
		f.held = ""
		return text[:at], true
	}
	safe := markup.Unfinished(text, f.stops)
	for i := max(safe-utf8.UTFMax+1, 0); i < safe; i++ {
		if !utf8.FullRuneInString(text[i:safe]) {
			safe = i
		}
	}
	f.held = text[safe:]
	return text[:safe], false
}
