package sdk

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// Size is an option that counts bytes. It is written as a number, or with a
// unit in any letter case: KiB, MiB, GiB and TiB are powers of 1,024, and kB,
// MB, GB and TB are powers of 1,000.
type Size int64

var sizeUnits = []struct {
	name  string
	bytes Size
}{
	{"TiB", 1 << 40}, {"TB", 1e12}, {"GiB", 1 << 30}, {"GB", 1e9},
	{"MiB", 1 << 20}, {"MB", 1e6}, {"KiB", 1 << 10}, {"kB", 1e3}, {"B", 1},
}

// String returns the size exactly, in the largest unit that divides it.
func (s Size) String() string {
	for _, unit := range sizeUnits {
		if s != 0 && s%unit.bytes == 0 {
			return strconv.FormatInt(int64(s/unit.bytes), 10) + unit.name
		}
	}
	return "0"
}

// MarshalText implements [encoding.TextMarshaler].
func (s Size) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (s *Size) UnmarshalText(text []byte) error {
	number, scale := strings.ToLower(strings.TrimSpace(string(text))), Size(1)
	for _, unit := range sizeUnits {
		if rest, ok := strings.CutSuffix(number, strings.ToLower(unit.name)); ok {
			number, scale = strings.TrimSpace(rest), unit.bytes
			break
		}
	}
	n, err := strconv.ParseFloat(number, 64)
	bytes := math.Round(n * float64(scale))
	if err != nil || math.IsNaN(bytes) || bytes < 0 || bytes >= math.MaxInt64 {
		return fmt.Errorf("%q is not a size; write a number of bytes, or one like 512MiB or 2GB", text)
	}
	*s = Size(bytes)
	return nil
}
