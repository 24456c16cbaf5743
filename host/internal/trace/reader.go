package trace

import (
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
	// Unordered has it read whole and sorted.
	Unordered bool
}

// Options says how to read a trace. All may be left out.
type Options struct {
	// TokensPerID, if it is 0, is shown by the trace.
	TokensPerID int
	// Tokenizer turns text into tokens. Without one their number is estimated.
	Tokenizer Tokenizer
	// Assume hears, once each, what the trace does not say and the reader made up.
	Assume func(assumption string)
	// IgnoresTimes is set if requests will run in the file's order, so that its times may go backwards.
	IgnoresTimes bool
	// Measured is filled in by the last line of a recording that has been read.
	Measured *Measured
}

// Tokenizer is the part of an [engine.Tokenizer] that a trace of text needs.
type Tokenizer interface {
	Encode(text string) ([]uint32, error)
	EncodeChat(chat engine.Chat) ([]uint32, error)
}

// NewReader streams the records of files in order of time, telling each value's format by
// its keys. From the first time that goes backwards, it reads all the rest and sorts it.
// Every error but io.EOF is an [*Error].
func NewReader(files []File, o Options) Source {
	return &reader{options: o, files: files, unordered: len(files) > 0 && files[0].Unordered || len(files) > 1, ids: idSize{tokens: o.TokensPerID}, sessions: map[string]Record{}}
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

	// bytesRead and idsMade count the values' text, and the ids of their records.
	bytesRead, idsMade int
	// failure ends the trace, once the records before it have been taken.
	failure error

	// One value may hold requests that arrive long after those of the next. They
	// wait in pending until clock has passed them.
	pending queue
	// taken is the latest arrival that Next has returned.
	taken Record
	// clock is the arrival of the latest value, which later ones do not precede by much.
	clock time.Duration
	// unordered is set if they may, so that all must be read first.
	unordered bool
	// timed is set once a value has had a time.
	timed bool
	// countsFromStart is set once a time has been neither a date nor a Unix time.
	countsFromStart bool

	ids idSize
	// madeUp counts the ids that the trace did not give.
	madeUp uint64
	// sessions holds the latest turn of each of aiperf's.
	sessions map[string]Record
}

func (r *reader) Next() (Record, error) {
	for r.failure == nil && len(r.files) > 0 && !r.hasDue() {
		if r.failure = r.readValue(); r.failure != nil {
			r.closeFile()
		}
	}
	switch {
	case r.failure != nil && (r.pending.Len() == 0 || r.unordered):
		return Record{}, r.failure
	case r.pending.Len() == 0:
		return Record{}, io.EOF
	}
	record := r.pending.pop()
	if record.Timestamp >= r.taken.Timestamp {
		r.taken = record
	}
	return record, nil
}

// hasDue waits for a later time, so that a log with its newest line first shows that
// before any of it has been taken. It does not wait for a pipe that has no more yet.
func (r *reader) hasDue() bool {
	const mostAtOneTime = 1024
	if r.pending.Len() == 0 || r.unordered {
		return false
	}
	first := r.pending.first().Timestamp
	return first < r.clock || first == r.clock && (r.options.IgnoresTimes || r.pending.Len() > mostAtOneTime || !r.values.hasMore())
}

const (
	// mostLateness allows for a log that is written as requests end.
	mostLateness = 10 * time.Minute
	// A few bytes can ask for a prompt of any length, so a trace's size bounds its ids.
	freeIDs, idsPerByte = 1 << 22, 8
)

func (r *reader) add(o object, record Record) {
	r.idsMade += len(record.HashIDs)
	switch late := r.taken.Timestamp - record.Timestamp; {
	case r.idsMade > freeIDs+idsPerByte*r.bytesRead:
		o.fail("", "its prompts need more blocks than the limit, which is %d and %d for each byte of the trace; check their lengths", freeIDs, idsPerByte)
	case late <= 0 || r.options.IgnoresTimes:
	case late > mostLateness:
		o.fail("", "arrives %v before line %d; sort the file by time, or put it in a directory and give that", late.Round(time.Second), r.taken.Line)
	default:
		r.assume("a request that is out of order near the start of the file arrives with the one before it")
	}
	if !o.failed() {
		record.Line = r.values.line
		r.pending.push(record)
	}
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
	r.bytesRead += len(text)
	o := r.parse(text)
	if !o.failed() {
		return nil
	}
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
