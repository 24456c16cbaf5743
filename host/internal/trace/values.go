package trace

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/kvhost/kvhost/host/internal/pyjson"
)

const (
	maxLineBytes  = 64 << 20
	maxBlankBytes = 1 << 20
)

// values splits a file into JSON values: its lines, the items of the array that it
// is, or objects that take several lines each.
type values struct {
	text   *bufio.Reader
	limits *limits
	// line is where the latest value starts.
	line int

	// document is nil for JSON Lines.
	document *json.Decoder
	inArray  bool
	newlines lineCounter // of all that document has read
}

func openValues(r io.Reader) (*values, error) {
	buffered := bufio.NewReader(r)
	text := io.Reader(buffered)
	magic, err := buffered.Peek(2)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if string(magic) == "\x1f\x8b" {
		if text, err = gzip.NewReader(buffered); err != nil {
			return nil, fmt.Errorf("not a whole gzip file: %w", err)
		}
	}
	v := &values{limits: &limits{Reader: pyjson.NewReader(text)}}
	v.text = bufio.NewReaderSize(v.limits, 2*maxBlankBytes)
	if v.startsDocument() {
		v.document = json.NewDecoder(io.TeeReader(v.text, &v.newlines))
	}
	if v.inArray {
		_, err := v.document.Token()
		return v, err
	}
	return v, nil
}

// startsDocument looks for "[", or a "{" that ends its line. It reads no further
// than it must, since a pipe may have no more yet.
func (v *values) startsDocument() bool {
	for n, inObject := 1, false; ; n++ {
		head, err := v.text.Peek(n)
		if err != nil {
			return false
		}
		switch b := head[n-1]; {
		case b == '\n' && inObject:
			return true
		case b == ' ', b == '\t', b == '\r', b == '\n':
		case b == '{' && !inObject:
			inObject = true
		case b == '[' && !inObject:
			v.inArray = true
			return true
		default:
			return false
		}
	}
}

// hasMore reports whether some of the next value has been read already.
func (v *values) hasMore() bool {
	ahead, _ := v.text.Peek(v.text.Buffered())
	return v.document != nil || len(bytes.TrimLeft(ahead, " \t\r\n")) > 0
}

// next returns io.EOF after the last value.
func (v *values) next() (value []byte, err error) {
	v.limits.valueBytes = 0
	if v.document != nil {
		return v.nextInDocument()
	}
	for len(value) == 0 && err == nil {
		value, err = v.nextLine()
	}
	return value, err
}

func (v *values) nextLine() (line []byte, err error) {
	v.line++
	for err = bufio.ErrBufferFull; errors.Is(err, bufio.ErrBufferFull); {
		var part []byte
		part, err = v.text.ReadSlice('\n')
		line = append(line, part...)
	}
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		err = errors.New("the compressed data ends early; the file is cut short")
	case errors.Is(err, io.EOF) && len(line) > 0:
		err = nil
	}
	// Files joined with cat have a byte order mark at the start of each part.
	return bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\uFEFF"))), err
}

func (v *values) nextInDocument() ([]byte, error) {
	var value json.RawMessage
	var err error
	if v.inArray && !v.document.More() {
		v.inArray = false
		_, err = v.document.Token()
		if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
	}
	if err == nil {
		err = v.document.Decode(&value)
	}
	var ahead lineCounter
	_, _ = io.Copy(&ahead, v.document.Buffered()) // Neither side can fail.
	v.line = 1 + int(v.newlines-ahead) - bytes.Count(value, []byte("\n"))
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.EOF) && v.inArray:
		return nil, errors.New("the JSON ends early; the file is cut short")
	case errors.As(err, new(*json.SyntaxError)):
		return nil, fmt.Errorf("what follows is not valid JSON (%w)", err)
	}
	return value, err
}

// limits ends a file that would take long to say nothing, as a small gzipped one can.
type limits struct {
	io.Reader
	// These count to within one read.
	valueBytes, blankBytes int
}

func (l *limits) Read(buffer []byte) (int, error) {
	switch {
	case l.blankBytes > maxBlankBytes:
		return 0, fmt.Errorf("has more blank space in a row than the limit of %dMiB", maxBlankBytes>>20)
	case l.valueBytes > maxLineBytes:
		return 0, fmt.Errorf("is longer than the limit of %dMiB; a trace has one request a line", maxLineBytes>>20)
	}
	n, err := l.Reader.Read(buffer)
	l.valueBytes += n
	l.blankBytes += n
	if len(bytes.TrimSpace(buffer[:n])) > 0 {
		l.blankBytes = 0
	}
	return n, err
}

type lineCounter int

func (c *lineCounter) Write(text []byte) (int, error) {
	*c += lineCounter(bytes.Count(text, []byte("\n")))
	return len(text), nil
}
