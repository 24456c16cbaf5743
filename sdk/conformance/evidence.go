package conformance

import (
	"bytes"
	"fmt"

	"github.com/kvhost/kvhost/sdk"
)

// finding is what the suite saw and, only if the bytes themselves point to one, its cause.
type finding struct{ seen, cause, fix string }

func (f finding) String() string { return f.seen }

// damage says how a loaded slot differs from the value that was stored.
func damage(want, got []byte) finding {
	first, differing, unwritten, unwrittenZeros := -1, 0, 0, 0
	for i := range got {
		if got[i] == want[i] {
			continue
		}
		if differing++; first < 0 {
			first = i
		}
		if got[i] == canary {
			unwritten++
			if want[i] == 0 {
				unwrittenZeros++
			}
		}
	}
	switch rest := got[first:]; {
	case isFiller(got):
		return finding{
			"a slot full of the suite's filler",
			"the load wrote nothing, or the store read its slot after it had replied", "fill the slot before answering LOADED; copy a value before the reply to its store",
		}
	case unwrittenZeros == differing:
		return finding{
			fmt.Sprintf("the suite's filler in place of %d zero bytes, from offset %d on", differing, first),
			"the load skips zeros, but the slot holds its last user's bytes", "write every byte of the slot",
		}
	case len(rest) > 1 && isFiller(rest):
		return finding{
			fmt.Sprintf("only the first %d bytes: the rest is the suite's filler", first),
			"one read, or one part, is taken for the whole value, or the store was still reading its slot when it replied",
			"read until the slot is full, as io.ReadFull does, and fail a value that is short; end a store's copy before its reply",
		}
	case unwritten == differing && differing > 1:
		return finding{seen: fmt.Sprintf("the suite's filler in place of %d bytes, from offset %d on", differing, first)}
	}
	end := min(first+8, len(got))
	return finding{seen: fmt.Sprintf("other bytes from offset %d on: % x instead of % x", first, got[first:end], want[first:end])}
}

func isFiller(memory []byte) bool { return bytes.Count(memory, []byte{canary}) == len(memory) }

// closest compares a slot with each value that its key was stored with.
func closest(values [][]byte, got []byte) (_ finding, mixed bool) {
	explained := make([]bool, len(got))
	var best []byte
	most := -1
	for _, value := range values {
		same := 0
		for i := range got {
			if got[i] == value[i] {
				explained[i] = true
				same++
			}
		}
		if same > most {
			best, most = value, same
		}
	}
	for _, ok := range explained {
		if !ok {
			return damage(best, got), false
		}
	}
	return finding{
		"a mix of the values that the key was stored with; against the closest, " + damage(best, got).seen,
		"a value is overwritten in place, or two stores of a key share a temporary name or a buffer",
		"write each store under a name of its own, and then publish it in one step",
	}, true
}

// mismatch says how got differs from the chunk's value, if it does.
func (c *chunk) mismatch(got []byte) (_ finding, differs bool) {
	switch {
	case bytes.Equal(got, c.value), c.value == nil && sdk.Verify(c.key, got):
		return finding{}, false
	case c.value != nil:
		return damage(c.value, got), true
	case isFiller(got):
		return damage(make([]byte, len(got)), got), true
	}
	return finding{seen: "bytes that do not match their seal"}, true
}
