package trace

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/kvhost/kvhost/host/internal/engine"
)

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

// File is a trace, or one of several that make one up. It may be gzipped, and in
// UTF-16 if it has a byte order mark.
type File struct {
	Name string
	Open func() (io.ReadCloser, error)
}

// Options says how to read a trace. All may be left out.
type Options struct {
	// TokensPerID, if it is 0, is shown by the trace.
	TokensPerID int
	// Tokenizer turns text into tokens. Without one their number is estimated.
	Tokenizer Tokenizer
	// Assume hears, once each, what the trace does not say and the reader made up.
	Assume func(assumption string)
}

// Tokenizer is the part of an [engine.Tokenizer] that a trace of text needs.
type Tokenizer interface {
	Encode(text string) ([]uint32, error)
	EncodeChat(chat engine.Chat) ([]uint32, error)
}

// NewReader streams the records of files, telling each value's format by its keys.
// Every error but io.EOF is an [*Error].
func NewReader(files []File, o Options) Source {
	return &reader{options: o, files: files, unordered: len(files) > 1, ids: idSize{tokens: o.TokensPerID}, sessions: map[string]Record{}}
}

type reader struct {
	options Options
	assumed []string

	// files begins with the one that is being read.
	files  []File
	input  io.Closer
	values *values
	// count numbers the values of all files.
	count uint64

	// One value may hold requests that arrive long after those of the next. They
	// wait in pending, in order once sorted is set, until clock has passed them.
	pending []Record
	sorted  bool
	// clock is the arrival of the latest value, which later ones do not precede by much.
	clock time.Duration
	// unordered is set if they may, so that all must be read first.
	unordered bool
	// timed is set once a value has had a time.
	timed bool

	ids idSize
	// madeUp counts the ids that the trace did not give.
	madeUp uint64
	// sessions holds the latest turn of each of aiperf's.
	sessions map[string]Record
}

func (r *reader) Next() (Record, error) {
	for len(r.files) > 0 && !r.hasDue() {
		if err := r.readValue(); err != nil {
			r.closeFile()
			return Record{}, err
		}
	}
	if len(r.pending) == 0 {
		return Record{}, io.EOF
	}
	r.sort()
	record := r.pending[0]
	r.pending[0] = Record{}
	r.pending = r.pending[1:]
	return record, nil
}

func (r *reader) hasDue() bool {
	if len(r.pending) == 0 || r.unordered {
		return false
	}
	r.sort()
	return r.pending[0].Timestamp <= r.clock
}

func (r *reader) sort() {
	if !r.sorted {
		slices.SortStableFunc(r.pending, func(a, b Record) int { return cmp.Compare(a.Timestamp, b.Timestamp) })
		r.sorted = true
	}
}

func (r *reader) add(record Record) {
	record.Line = r.values.line
	r.pending = append(r.pending, record)
	r.sorted = false
}

func (r *reader) readValue() error {
	name := r.files[0].Name
	if r.values == nil {
		if err := r.openFile(); err != nil {
			return &Error{Name: name, Line: 1, Err: err}
		}
	}
	text, err := r.values.next()
	if errors.Is(err, io.EOF) {
		r.closeFile()
		return nil
	}
	if err != nil {
		return &Error{Name: name, Line: r.values.line, Err: err}
	}
	r.count++
	o := r.parse(text)
	if !o.failed() {
		return nil
	}
	r.pending = nil
	o.problem.Name = name
	o.problem.Line = r.values.line
	return o.problem
}

func (r *reader) openFile() error {
	input, err := r.files[0].Open()
	if err != nil {
		return err
	}
	r.input = input
	r.values, err = openValues(input)
	return err
}

func (r *reader) closeFile() {
	if r.input != nil {
		_ = r.input.Close() // It was only read.
	}
	r.input = nil
	r.values = nil
	r.files = r.files[1:]
}

func (r *reader) assume(assumption string) {
	if r.options.Assume != nil && !slices.Contains(r.assumed, assumption) {
		r.assumed = append(r.assumed, assumption)
		r.options.Assume(assumption)
	}
}
