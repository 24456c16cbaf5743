package offloading

import (
	"testing"
)

func TestTailsGoBeforeHeads(t *testing.T) {
	h := start(t, settings{"memory_chunks": 8})
	a, b := h.hint(prompt("a", 6)), h.hint(prompt("b", 4))
	h.store(a[:3])
	h.store(b[:2])
	h.store(a[3:])
	h.store(b[2:])
	want(t, "a", h.load(a), "mmmm..")
	want(t, "b", h.lookup(b), "####")
}
