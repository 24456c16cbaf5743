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

const maxLineBytes = 4 << 20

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
// name. If tokensPerID is 0, the trace shows it.
func NewReader(r io.Reader, name string, tokensPerID int) Source {
	return &reader{input: r, name: name, ids: idSize{tokens: tokensPerID}}
}

type reader struct {
	input io.Reader
	name  string
	ids   idSize
	// lines is made by the first Next, because sniffing the input may block.
	lines *bufio.Reader
	line  int
}

func (r *reader) Next() (Record, error) {
	if r.lines == nil {
		if err := r.open(); err != nil {
			return Record{}, &Error{Name: r.name, Line: 1, Err: err}
		}
	}
	for {
		text, err := r.nextLine()
		switch {
		case errors.Is(err, io.EOF):
			return Record{}, io.EOF
		case err != nil:
			return Record{}, &Error{Name: r.name, Line: r.line, Err: err}
		case len(text) == 0:
			continue
		}
		record, field, err := parseRecord(text)
		if err != nil {
			return Record{}, &Error{r.name, r.line, field, err}
		}
		record.Line = r.line
		if record.TokensPerID, err = r.ids.of(record); err != nil {
			return Record{}, &Error{r.name, r.line, "hash_ids", err}
		}
		return record, nil
	}
}

// nextLine returns a trimmed line, which is valid until the next call.
func (r *reader) nextLine() ([]byte, error) {
	r.line++
	text, err := r.lines.ReadSlice('\n')
	switch {
	case errors.Is(err, bufio.ErrBufferFull):
		err = fmt.Errorf("is longer than the limit of %dMiB; a trace has one request a line", maxLineBytes>>20)
	case errors.Is(err, io.ErrUnexpectedEOF):
		err = errors.New("the compressed data ends early; the file is cut short")
	case errors.Is(err, io.EOF) && len(text) > 0:
		err = nil
	}
	// Files joined with cat have a byte order mark at the start of each part.
	return bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\uFEFF"))), err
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
	r.lines = bufio.NewReaderSize(transform.NewReader(text, unicode.BOMOverride(transform.Nop)), maxLineBytes)
	return nil
}
