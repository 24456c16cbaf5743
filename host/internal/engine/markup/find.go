package markup

import "strings"

// Find returns the first of the markers in a text, and where it starts. Without one,
// the marker is empty.
func Find(text string, markers []string) (at int, marker string) {
	at = len(text)
	for _, m := range markers {
		if i := strings.Index(text, m); i >= 0 && i < at {
			at, marker = i, m
		}
	}
	return at, marker
}

// Unfinished returns where a marker may start that more text would complete, or the
// text's length if none can.
func Unfinished(text string, markers []string) int {
	at := len(text)
	for _, m := range markers {
		for i := max(len(text)-len(m)+1, 0); i < at; i++ {
			if strings.HasPrefix(m, text[i:]) {
				at = i
			}
		}
	}
	return at
}
