package trace

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxLineBytes = 16 << 20

// Error says what is wrong with a trace, and where.
type Error struct {
	Name string
	Line int
	// Field is empty if the line as a whole is at fault.
	Field string
	Err   error
}

func (e *Error) Error() string {
	if e.Field == "" {
		return fmt.Sprintf("%s: line %d: %v", e.Name, e.Line, e.Err)
	}
	return fmt.Sprintf("%s: line %d: %s: %v", e.Name, e.Line, e.Field, e.Err)
}

func (e *Error) Unwrap() error { return e.Err }

// NewReader streams the records of r, which may be gzipped, and in UTF-16 if it
// has a byte order mark. Every error but io.EOF is an [*Error] that calls r by
// name. tokensPerID must be positive.
func NewReader(r io.Reader, name string, tokensPerID int) Source {
	return &reader{input: r, name: name, tokensPerID: tokensPerID}
}

type reader struct {
	input       io.Reader
	name        string
	tokensPerID int
	// lines is made by the first Next, because sniffing the input may block.
	lines *bufio.Scanner
	line  int
}

func (r *reader) Next() (Record, error) {
	if r.lines == nil {
		if err := r.open(); err != nil {
			return Record{}, &Error{Name: r.name, Line: 1, Err: err}
		}
	}
	for r.lines.Scan() {
		// Files joined with cat have a byte order mark at the start of each part.
		text := bytes.TrimSpace(bytes.TrimPrefix(r.lines.Bytes(), []byte("\uFEFF")))
		if len(text) == 0 {
			r.line++
			continue
		}
		record, field, err := parseRecord(text, r.tokensPerID)
		if err != nil && r.lines.Err() != nil {
			break // The line was cut short by a failed read, which is the real cause.
		}
		r.line++
		if err != nil {
			return Record{}, &Error{r.name, r.line, field, err}
		}
		record.Line = r.line
		return record, nil
	}
	err := r.lines.Err()
	switch {
	case err == nil:
		return Record{}, io.EOF
	case errors.Is(err, bufio.ErrTooLong):
		err = fmt.Errorf("is longer than the limit of %dMiB; a trace has one request a line", maxLineBytes>>20)
	case errors.Is(err, io.ErrUnexpectedEOF):
		err = errors.New("the compressed data ends early; the file is cut short")
	}
	return Record{}, &Error{Name: r.name, Line: r.line + 1, Err: err}
}

func (r *reader) open() error {
	buffered := bufio.NewReader(r.input)
	text := io.Reader(buffered)
	magic, err := buffered.Peek(2)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if string(magic) == "\x1f\x8b" {
		if text, err = gzip.NewReader(buffered); err != nil {
			return fmt.Errorf("not a whole gzip file: %w", err)
		}
	}
	r.lines = bufio.NewScanner(transform.NewReader(text, unicode.BOMOverride(transform.Nop)))
	r.lines.Buffer(nil, maxLineBytes)
	return nil
}
