package enginecore

import (
	"strings"
	"unicode/utf8"
)

// textFilter cuts generated text at the first stop string. Until then it holds back
// what may yet become one, and any unfinished character.
type textFilter struct {
	stops []string
	held  string
}

// push returns the text that is now final, and whether a stop string follows it.
func (f *textFilter) push(piece string) (final string, stopped bool) {
	text := f.held + piece
	cut, safe := len(text), len(text)
	for _, stop := range f.stops {
		if i := strings.Index(text, stop); i >= 0 {
			cut = min(cut, i)
		}
		for i := max(len(text)-len(stop)+1, 0); i < safe; i++ {
			if strings.HasPrefix(stop, text[i:]) {
				safe = i
			}
		}
	}
	if cut < len(text) {
		f.held = ""
		return text[:cut], true
	}
	for i := max(safe-utf8.UTFMax+1, 0); i < safe; i++ {
		if !utf8.FullRuneInString(text[i:safe]) {
			safe = i
		}
	}
	f.held = text[safe:]
	return text[:safe], false
}
