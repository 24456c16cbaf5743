// Package pyjson reads JSON as Python and Windows write it.
package pyjson

import (
	"bytes"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// NewReader returns r as UTF-8 without a byte order mark, and with NaN and Infinity,
// which are not JSON, as strings. So only a field that is needed has to refuse them.
func NewReader(r io.Reader) io.Reader {
	return transform.NewReader(r, transform.Chain(unicode.BOMOverride(transform.Nop), &floatQuoter{}))
}

var floats = [][]byte{[]byte("NaN"), []byte("Infinity"), []byte("-Infinity")}

type floatQuoter struct{ inString, escaped bool }

func (q *floatQuoter) Reset() { *q = floatQuoter{} }

func (q *floatQuoter) Transform(dst, src []byte, atEOF bool) (written, read int, err error) {
	const longestQuoted = len(`"-Infinity"`)
	for read < len(src) {
		if len(dst)-written < longestQuoted {
			return written, read, transform.ErrShortDst
		}
		b := src[read]
		switch {
		case b == '\n': // No string goes on, so a bad line does not spoil the next.
			q.Reset()
		case q.escaped:
			q.escaped = false
		case b == '\\':
			q.escaped = true
		case b == '"':
			q.inString = !q.inString
		case !q.inString && (b == 'N' || b == 'I' || b == '-'):
			word, undecided := leadingFloat(src[read:])
			if undecided && !atEOF {
				return written, read, transform.ErrShortSrc
			}
			if word != nil {
				written += copy(dst[written:], `"`+string(word)+`"`)
				read += len(word)
				continue
			}
		}
		dst[written] = b
		written++
		read++
	}
	return written, read, nil
}

// leadingFloat returns the word that text starts with, or whether more text could complete one.
func leadingFloat(text []byte) (word []byte, undecided bool) {
	for _, word := range floats {
		if bytes.HasPrefix(text, word) {
			return word, false
		}
		undecided = undecided || bytes.HasPrefix(word, text)
	}
	return nil, undecided
}
