// Package stream converts between the bytes in which llama.cpp saves a sequence's
// attention cache and the pools' form of it: for each token, its extras and its row
// of every tensor.
//
// llama.cpp's form lists cells in whatever order they lie, and is undocumented. So
// a Format is learnt from a sample, and accepted only if it writes that sample again
// byte for byte. All numbers are little-endian, of 4 bytes but for a row's size:
//
//	streams (1), cells; and unless there are no cells:
//	for each cell: position, sequences (1), [extras, as for M-RoPE], sequence
//	transposed (0), layers, [two more numbers, in later builds]
//	for each tensor: type, row size (8 bytes), a row for each cell
package stream

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
)

var le = binary.LittleEndian

const (
	word         = 4
	countsBytes  = 2 * word
	tensorHeader = word + 8
)

// Format is how one cache of one model is saved.
type Format struct {
	// TokenBytes is the size of a token's extras and rows together.
	TokenBytes int

	extraBytes int
	// preamble is what stands between the cells and the tensors.
	preamble []byte
	tensors  []tensor
}

type tensor struct {
	kind     uint32
	rowBytes int
}

// Cell is one token's KV.
type Cell struct {
	Position int
	Rows     []byte
}

// Learn takes the format from the cache of sequence 0 with its first n tokens.
func Learn(sample []byte, n int) (*Format, error) {
	for _, extraWords := range []int{0, 2, 3} {
		for _, preambleWords := range []int{2, 4} {
			f := &Format{TokenBytes: extraWords * word, extraBytes: extraWords * word, preamble: make([]byte, preambleWords*word)}
			if f.readTensors(sample, n) && f.repeats(sample, n) {
				return f, nil
			}
		}
	}
	return nil, errors.New("llama.cpp saves its cache in a form that is not known; it may be too new, or unable to use flash attention")
}

func (f *Format) repeats(sample []byte, n int) bool {
	cells := make([]Cell, n)
	for i := range cells {
		cells[i] = Cell{i, make([]byte, f.TokenBytes)}
	}
	_, err := f.Read(sample, cells)
	return err == nil && bytes.Equal(f.Append(nil, cells), sample)
}

func (f *Format) readTensors(sample []byte, n int) bool {
	start := f.tensorsStart(n)
	if len(sample) < start {
		return false
	}
	// Its first word stays 0, so that transposed values are refused.
	copy(f.preamble[word:], sample[start-len(f.preamble)+word:])
	for rest := sample[start:]; len(rest) > 0; {
		if len(rest) < tensorHeader || le.Uint64(rest[word:]) > uint64((len(rest)-tensorHeader)/n) {
			return false
		}
		t := tensor{le.Uint32(rest), int(le.Uint64(rest[word:]))}
		f.tensors, f.TokenBytes = append(f.tensors, t), f.TokenBytes+t.rowBytes
		rest = rest[tensorHeader+n*t.rowBytes:]
	}
	return true
}

func (f *Format) cellBytes() int { return 3*word + f.extraBytes }

func (f *Format) tensorsStart(n int) int { return countsBytes + n*f.cellBytes() + len(f.preamble) }

// Append saves cells.
func (f *Format) Append(saved []byte, cells []Cell) []byte {
	saved = appendWords(saved, 1, uint32(len(cells)))
	if len(cells) == 0 {
		return saved
	}
	for _, cell := range cells {
		saved = append(appendWords(saved, uint32(cell.Position), 1), cell.Rows[:f.extraBytes]...)
		saved = appendWords(saved, 0)
	}
	saved = append(saved, f.preamble...)
	offset := f.extraBytes
	for _, t := range f.tensors {
		saved = le.AppendUint64(appendWords(saved, t.kind), uint64(t.rowBytes))
		for _, cell := range cells {
			saved = append(saved, cell.Rows[offset:][:t.rowBytes]...)
		}
		offset += t.rowBytes
	}
	return saved
}

func appendWords(b []byte, words ...uint32) []byte {
	for _, w := range words {
		b = le.AppendUint32(b, w)
	}
	return b
}

// Read fills the rows of cells, which have consecutive positions, from a cache that
// must hold exactly those. It returns the bytes that follow that cache.
func (f *Format) Read(saved []byte, cells []Cell) (rest []byte, err error) {
	n, first := len(cells), cells[0].Position
	start := f.tensorsStart(n)
	if len(saved) < start+len(f.tensors)*tensorHeader+n*(f.TokenBytes-f.extraBytes) || int(le.Uint32(saved[word:])) != n {
		return nil, fmt.Errorf("llama.cpp no longer holds all of the positions %d to %d", first, first+n-1)
	}
	rows, seen := make([][]byte, n), make([]bool, n)
	for i := range rows {
		cell := saved[countsBytes+i*f.cellBytes():]
		at := int(le.Uint32(cell)) - first
		if at < 0 || at >= n || seen[at] {
			return nil, fmt.Errorf("llama.cpp saved position %d twice or unasked", at+first)
		}
		rows[i], seen[at] = cells[at].Rows, true
		copy(rows[i][:f.extraBytes], cell[2*word:])
	}
	rest = saved[start:]
	offset := f.extraBytes
	for _, t := range f.tensors {
		if le.Uint32(rest) != t.kind || le.Uint64(rest[word:]) != uint64(t.rowBytes) {
			return nil, errors.New("llama.cpp saved other tensors than at its start")
		}
		rest = rest[tensorHeader:]
		for _, row := range rows {
			rest = rest[copy(row[offset:], rest[:t.rowBytes]):]
		}
		offset += t.rowBytes
	}
	return rest, nil
}
