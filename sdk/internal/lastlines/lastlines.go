// Package lastlines keeps the end of a process's output, which usually says why it died.
package lastlines

import (
	"fmt"
	"strings"
	"sync"
)

// Buffer holds a few short lines. The zero value is empty, and it is safe for
// concurrent use.
type Buffer struct {
	mu      sync.Mutex
	lines   []string
	crashed bool
}

// Add notes one more line.
func (b *Buffer) Add(line string) {
	const kept = 8
	b.mu.Lock()
	defer b.mu.Unlock()
	// Go names the cause of a crash first, ahead of pages of stacks.
	if strings.HasPrefix(line, "panic: ") || strings.HasPrefix(line, "fatal error: ") {
		b.lines = nil
		b.crashed = true
	}
	if !b.crashed || len(b.lines) < kept {
		b.lines = append(b.lines[max(0, len(b.lines)-kept+1):], Shorten(line))
	}
}

// Explain adds the lines to err, unless there are none or err is nil.
func (b *Buffer) Explain(err error) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err == nil || len(b.lines) == 0 {
		return err
	}
	return fmt.Errorf("%w; its last output was %q", err, strings.Join(b.lines, "\n"))
}

// Shorten cuts a line to a length that suits an error message.
func Shorten(line string) string {
	const longest = 300
	if len(line) > longest {
		return line[:longest] + "..."
	}
	return line
}
