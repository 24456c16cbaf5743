package stream

import (
	"bytes"
	"encoding/hex"
	"slices"
	"strings"
	"testing"
)

// Each has two cells of one layer, whose keys take two bytes and values one.
const (
	counts  = "01000000 02000000"
	rows    = "01000000 0200000000000000 a0a1 b0b1  08000000 0100000000000000 a2 b2"
	tensors = "00000000 01000000" + rows
	later   = counts + "00000000 01000000 00000000 00000000 07000000 00000000  01000000 01000000 01000000 01000000 09000000 00000000" +
		"00000000 01000000 00000000 00000000" + rows
	plain = counts + "00000000 01000000 00000000  01000000 01000000 00000000" + tensors
	mrope = counts + "00000000 01000000 00000000 00000000 00000000  01000000 01000000 01000000 01000000 00000000" + tensors
)

func unhex(text string) []byte {
	data, _ := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	return data
}

func emptyCells(f *Format, first, n int) (cells []Cell) {
	for i := range n {
		cells = append(cells, Cell{first + i, make([]byte, f.TokenBytes)})
	}
	return cells
}

// The rows' layout is what connectors store, so it must not change.
func TestATokensRowsLieTogetherWhateverTheOrderOfCells(t *testing.T) {
	for sample, want := range map[string]string{
		plain: "a0a1a2  b0b1b2",
		mrope: "00000000 00000000 a0a1a2  01000000 01000000 b0b1b2",
		later: "00000000 00000000 07000000 a0a1a2  01000000 01000000 09000000 b0b1b2",
	} {
		f, err := Learn(unhex(sample), 2)
		if err != nil {
			t.Fatal(err)
		}
		cells := emptyCells(f, 0, 2)
		if _, err := f.Read(unhex(sample), cells); err != nil || !bytes.Equal(slices.Concat(cells[0].Rows, cells[1].Rows), unhex(want)) {
			t.Errorf("got %x, %v", cells, err)
		}
		a, b, c := bytes.Repeat([]byte("a"), f.TokenBytes), bytes.Repeat([]byte("b"), f.TokenBytes), bytes.Repeat([]byte("c"), f.TokenBytes)
		shuffled := f.Append(nil, []Cell{{9, c}, {7, a}, {8, b}})
		cells = emptyCells(f, 7, 3)
		rest, err := f.Read(append(shuffled, "next"...), cells)
		if got := string(slices.Concat(cells[0].Rows, cells[1].Rows, cells[2].Rows, rest)); err != nil || got != string(slices.Concat(a, b, c))+"next" {
			t.Errorf("got %q, %v", got, err)
		}
	}
}

func TestCellsThatAreNotThoseAskedForAreRefused(t *testing.T) {
	f, _ := Learn(unhex(plain), 2)
	for _, positions := range [][]int{{}, {7}, {7, 7}, {6, 7}, {8, 9}, {7, 8, 9}} {
		var cells []Cell
		for _, position := range positions {
			cells = append(cells, Cell{position, []byte("abc")})
		}
		if _, err := f.Read(f.Append(nil, cells), emptyCells(f, 7, 2)); err == nil {
			t.Errorf("%v passed for 7 and 8", positions)
		}
	}
}

func TestAnUnknownFormIsRefused(t *testing.T) {
	transposed := strings.Replace(plain, tensors, "01"+tensors[2:], 1)
	for _, sample := range []string{transposed, plain + "00", "02" + plain[2:], counts} {
		if _, err := Learn(unhex(sample), 2); err == nil {
			t.Errorf("%s was accepted", sample)
		}
	}
}

func FuzzLearnAndRead(f *testing.F) {
	f.Add(unhex(plain), unhex(mrope))
	f.Add(unhex(later), unhex(later))
	f.Fuzz(func(t *testing.T, sample, saved []byte) {
		if format, err := Learn(sample, 2); err == nil {
			if rest, err := format.Read(saved, emptyCells(format, 0, 2)); err == nil && len(saved)-len(rest) != len(sample) {
				t.Errorf("read %d bytes, where the sample has %d", len(saved)-len(rest), len(sample))
			}
		}
	})
}
