package synthetic

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/kvhost/kvhost/host/internal/kv"
	"github.com/kvhost/kvhost/sdk"
)

const wordBytes = 8

type layer struct {
	kv.Group
	memory *kv.Memory
	index  int
	salt   uint64
}

// attention is a full or sliding-window group: some bytes for every token.
type attention struct{ layer }

// firstAttended returns the earliest token that the one at a position attends to.
func (a *attention) firstAttended(position sdk.Tokens) sdk.Tokens {
	if a.Kind == sdk.Full {
		return 0
	}
	return max(position-a.Window+1, 0)
}

// run returns the bytes of the tokens from a position to the end of its block, or
// to limit if that comes first, and the position after them.
func (a *attention) run(table *kv.Table, from, limit sdk.Tokens) ([]byte, sdk.Tokens) {
	i := sdk.Blocks(from / a.Span)
	start, end := a.End(i-1), min(a.End(i), limit)
	block := a.memory.Block(a.index, table.At(i))
	return block[int(from-start)*a.BytesPerToken : int(end-start)*a.BytesPerToken], end
}

func (a *attention) advance(table *kv.Table, from sdk.Tokens, prefixes []uint64, sum *uint64) uint64 {
	to := from + sdk.Tokens(len(prefixes))
	for position := from; position < to; {
		run, end := a.run(table, position, to)
		a.write(run, prefixes[position-from:end-from])
		*sum, position = *sum+a.sum(run, position), end
	}
	attended := *sum - a.sumRange(table, a.firstAttended(from), a.firstAttended(to-1))
	*sum = attended - a.sumRange(table, a.firstAttended(to-1), a.firstAttended(to))
	return attended
}

func (a *attention) sumRange(table *kv.Table, from, to sdk.Tokens) (sum uint64) {
	for from < to {
		run, end := a.run(table, from, to)
		sum, from = sum+a.sum(run, from), end
	}
	return sum
}

func (a *attention) audit(table *kv.Table, prefixes []uint64) (sum uint64, wrong int64) {
	expected := make([]byte, a.BlockBytes)
	to := sdk.Tokens(len(prefixes))
	for position := a.firstAttended(to); position < to; {
		run, end := a.run(table, position, to)
		if !a.holds(run, prefixes[position:end], expected) {
			wrong++
		}
		sum, position = sum+a.sum(run, position), end
	}
	return sum, wrong
}

// holds reports whether run is what write would make of it.
func (a *attention) holds(run []byte, prefixes []uint64, scratch []byte) bool {
	if a.BytesPerToken != wordBytes {
		a.write(scratch, prefixes)
		return bytes.Equal(run, scratch[:len(run)])
	}
	var differences uint64
	for i, prefix := range prefixes {
		differences |= binary.LittleEndian.Uint64(run[i*wordBytes:]) ^ prefix ^ a.salt
	}
	return differences == 0
}

func (a *attention) write(run []byte, prefixes []uint64) {
	size, salt := a.BytesPerToken, a.salt
	if size == wordBytes { // The default, and most of a replay's work.
		for i, prefix := range prefixes {
			binary.LittleEndian.PutUint64(run[i*wordBytes:], prefix^salt)
		}
		return
	}
	for i, prefix := range prefixes {
		fill(run[i*size:][:size], prefix^salt)
	}
}

// sum weighs each token by its position, so that misplaced bytes show too.
func (a *attention) sum(run []byte, position sdk.Tokens) (sum uint64) {
	size, weight := a.BytesPerToken, 2*uint64(position)+1
	if size == wordBytes {
		for ; len(run) >= wordBytes; run, weight = run[wordBytes:], weight+2 {
			sum += binary.LittleEndian.Uint64(run) * weight
		}
		return sum
	}
	for ; len(run) > 0; run, weight = run[size:], weight+2 {
		sum += sumWords(run[:size]) * weight
	}
	return sum
}

// recurrent is a group with one state. Each token rewrites one word of it from
// that word's old value, so a wrong state never recovers.
type recurrent struct {
	layer
	expected []byte
}

func (r *recurrent) advance(table *kv.Table, from sdk.Tokens, prefixes []uint64, sum *uint64) uint64 {
	state := r.memory.Block(r.index, table.Blocks[len(table.Blocks)-1])
	if from == 0 {
		fill(state, r.salt)
		*sum = sumWords(state)
	} else if len(table.Blocks) > 1 {
		copy(state, r.memory.Block(r.index, table.Blocks[0]))
	}
	*sum += absorb(state, from, prefixes)
	return *sum
}

func (r *recurrent) audit(table *kv.Table, prefixes []uint64) (sum uint64, wrong int64) {
	if len(prefixes) == 0 {
		return 0, 0
	}
	r.expected = slices.Grow(r.expected[:0], r.BlockBytes)[:r.BlockBytes]
	fill(r.expected, r.salt)
	absorb(r.expected, 0, prefixes)
	state := r.memory.Block(r.index, table.Blocks[0])
	if !bytes.Equal(state, r.expected) {
		wrong = 1
	}
	return sumWords(state), wrong
}

// absorb advances a state, and returns the change in its sumWords.
func absorb(state []byte, from sdk.Tokens, prefixes []uint64) (change uint64) {
	words := (len(state) + wordBytes - 1) / wordBytes
	i := int(from) % words
	for _, prefix := range prefixes {
		word := state[i*wordBytes:]
		old := loadWord(word)
		storeWord(word, mix(old+prefix))
		change += (loadWord(word) - old) * uint64(2*i+1)
		if i++; i == words {
			i = 0
		}
	}
	return change
}

func fill(b []byte, seed uint64) {
	for i := 0; i < len(b); i += wordBytes {
		storeWord(b[i:], mix(seed+uint64(i)))
	}
}

// sumWords has odd weights, so that no change to one word can cancel.
func sumWords(b []byte) (sum uint64) {
	for i := 0; i < len(b); i += wordBytes {
		sum += loadWord(b[i:]) * uint64(2*i/wordBytes+1)
	}
	return sum
}

// loadWord and storeWord take a last word that is cut short.
func loadWord(b []byte) uint64 {
	if len(b) >= wordBytes {
		return binary.LittleEndian.Uint64(b)
	}
	var word [wordBytes]byte
	copy(word[:], b)
	return binary.LittleEndian.Uint64(word[:])
}

func storeWord(b []byte, value uint64) {
	if len(b) >= wordBytes {
		binary.LittleEndian.PutUint64(b, value)
		return
	}
	var word [wordBytes]byte
	binary.LittleEndian.PutUint64(word[:], value)
	copy(b, word[:])
}
