package synthetic

import (
	"bytes"
	"encoding/binary"
	"iter"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/sdk"
)

const wordBytes = 8

type layer struct {
	kv.Group
	memory *kv.Memory
	index  int
	salt   uint64
	// expected is a block's worth of room for audits.
	expected []byte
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

// runs yields the bytes of the tokens [from, to), a block's share at a time, each
// with the position of its first token.
func (a *attention) runs(table *kv.Table, from, to sdk.Tokens) iter.Seq2[sdk.Tokens, []byte] {
	return func(yield func(sdk.Tokens, []byte) bool) {
		const batch = 64
		first := sdk.Blocks(from / a.TokensPerBlock)
		for i := first; from < to; i++ {
			start, end := a.End(i-1), min(a.End(i), to)
			if (i-first)%batch == 0 && end < to {
				a.memory.Prefetch(a.index, table.Blocks[i-table.First:min(i+batch, a.Covering(to))-table.First])
			}
			block := a.memory.Block(a.index, table.At(i))
			if !yield(from, block[int(from-start)*a.BytesPerToken:int(end-start)*a.BytesPerToken]) {
				return
			}
			from = end
		}
	}
}

func (a *attention) advance(table *kv.Table, from sdk.Tokens, prefixes []uint64, sum *uint64) uint64 {
	to := from + sdk.Tokens(len(prefixes))
	for position, run := range a.runs(table, from, to) {
		*sum += a.write(run, position, prefixes[position-from:])
	}
	if a.Kind == sdk.Full {
		return *sum
	}
	attended := *sum - a.sumRange(table, a.firstAttended(from), a.firstAttended(to-1))
	*sum = attended - a.sumRange(table, a.firstAttended(to-1), a.firstAttended(to))
	return attended
}

func (a *attention) read(table *kv.Table, position sdk.Tokens) uint64 {
	return a.sumRange(table, a.firstAttended(position), position)
}

func (a *attention) sumRange(table *kv.Table, from, to sdk.Tokens) (sum uint64) {
	for position, run := range a.runs(table, from, to) {
		sum += a.sum(run, position)
	}
	return sum
}

func (a *attention) audit(table *kv.Table, prefixes []uint64) (wrong int64) {
	to := sdk.Tokens(len(prefixes))
	for position, run := range a.runs(table, a.firstAttended(to), to) {
		expected := a.expected[:len(run)]
		if a.write(expected, position, prefixes[position:]); !bytes.Equal(run, expected) {
			wrong++
		}
	}
	return wrong
}

// write fills a run from its tokens' prefixes, and returns its sum.
func (a *attention) write(run []byte, position sdk.Tokens, prefixes []uint64) (sum uint64) {
	size, salt := a.BytesPerToken, a.salt
	if size != wordBytes {
		for i := range len(run) / size {
			fill(run[i*size:][:size], prefixes[i]^salt)
		}
		return a.sum(run, position)
	}
	// The default size, and most of a replay's work.
	weight := 2*uint64(position) + 1
	for i, prefix := range prefixes[:len(run)/wordBytes] {
		binary.LittleEndian.PutUint64(run[i*wordBytes:][:wordBytes], prefix^salt)
		sum, weight = sum+(prefix^salt)*weight, weight+2
	}
	return sum
}

// sum weighs each token by its position, so that misplaced bytes show too.
func (a *attention) sum(run []byte, position sdk.Tokens) (sum uint64) {
	size, weight := a.BytesPerToken, 2*uint64(position)+1
	if size == wordBytes {
		for i := 0; i <= len(run)-wordBytes; i, weight = i+wordBytes, weight+2 {
			sum += binary.LittleEndian.Uint64(run[i:i+wordBytes]) * weight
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
type recurrent struct{ layer }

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

func (r *recurrent) read(table *kv.Table, position sdk.Tokens) uint64 {
	if position == 0 {
		return 0
	}
	return sumWords(r.memory.Block(r.index, table.Blocks[0]))
}

func (r *recurrent) audit(table *kv.Table, prefixes []uint64) (wrong int64) {
	if len(prefixes) == 0 {
		return 0
	}
	fill(r.expected, r.salt)
	if absorb(r.expected, 0, prefixes); !bytes.Equal(r.memory.Block(r.index, table.Blocks[0]), r.expected) {
		return 1
	}
	return 0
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
	for ; len(b) >= wordBytes; b = b[wordBytes:] {
		binary.LittleEndian.PutUint64(b, mix(seed))
		seed += wordBytes
	}
	storeWord(b, mix(seed))
}

// sumWords has odd weights, so that no change to one word can cancel.
func sumWords(b []byte) (sum uint64) {
	weight := uint64(1)
	for ; len(b) >= wordBytes; b = b[wordBytes:] {
		sum += binary.LittleEndian.Uint64(b) * weight
		weight += 2
	}
	return sum + loadWord(b)*weight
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
