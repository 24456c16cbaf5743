// Package testkit is what the tests of the host, the command and the built-in connectors
// share. Only tests import it. The SDK stands alone, and has its own in sdk/internal/proctest.
package testkit

import (
	"strings"
	"sync"
	"testing"
	"time"
)

// Timeout bounds every wait. Only a failing test uses it up, however busy the machine.
const Timeout = 2 * time.Minute

// Eventually waits for a condition that no channel announces. The longer that takes,
// the less often it is checked.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for start := time.Now(); !holds(); {
		waited := time.Since(start)
		if waited > Timeout {
			t.Fatalf("gave up waiting: %s", what)
		}
		time.Sleep(time.Millisecond + min(waited/100, 50*time.Millisecond))
	}
}

// Log is output that can be read while it is being written.
type Log struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *Log) Write(text []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(text)
}

func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// Has reports whether a text has been written.
func (l *Log) Has(text string) bool { return strings.Contains(l.String(), text) }
