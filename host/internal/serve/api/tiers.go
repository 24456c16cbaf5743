package api

import (
	"strings"
	"sync"
)

// maxTiers bounds the labels that a connector can make, since it names its tiers.
const maxTiers = 256

func label(text string) string { return strings.ToValidUTF8(text, "\ufffd") }

// tierNames turns sources into labels.
type tierNames struct {
	mu   sync.Mutex
	seen map[string]bool
}

func (t *tierNames) label(source string) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.seen == nil {
		t.seen = map[string]bool{}
	}
	if !t.seen[source] && len(t.seen) >= maxTiers {
		return "other"
	}
	t.seen[source] = true
	return label(source)
}
