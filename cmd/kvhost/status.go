package main

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"sync"

	"golang.org/x/term"
)

// statusWriter keeps one changing line below a log. Anywhere but on a terminal it
// passes the log through and shows nothing.
type statusWriter struct {
	out io.Writer
	// columns is 0 if out is not a terminal.
	columns int

	mu     sync.Mutex
	status string
}

const eraseLine = "\r\x1b[K"

func newStatusWriter(out *os.File) *statusWriter {
	w := &statusWriter{out: out}
	if columns, _, err := term.GetSize(int(out.Fd())); err == nil && os.Getenv("TERM") != "dumb" {
		w.columns = cmp.Or(columns, 80)
	}
	return w
}

// show replaces the line with ASCII text; the empty text removes it.
func (w *statusWriter) show(status string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	// A line that wrapped could not be erased.
	if status = status[:min(len(status), max(w.columns-1, 0))]; status != w.status {
		w.status = status
		fmt.Fprint(w.out, eraseLine, status)
	}
}

// Write takes whole lines.
func (w *statusWriter) Write(lines []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.status != "" {
		fmt.Fprint(w.out, eraseLine)
		defer fmt.Fprint(w.out, w.status)
	}
	return w.out.Write(lines)
}
