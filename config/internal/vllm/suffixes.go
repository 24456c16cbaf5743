package vllm

import (
	"math/big"
	"regexp"
	"strings"
)

// suffixedNumber also matches whole strings, so that their insides are skipped.
var suffixedNumber = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|\b\d{1,20}(?:\.\d{1,20})?[kmgtKMGT]\b`)

// ExpandSuffixes turns the bare numbers that vLLM allows into JSON: 2g counts in
// powers of 1,000 and 2G in powers of 1,024.
func ExpandSuffixes(text []byte) []byte {
	return suffixedNumber.ReplaceAllFunc(text, func(match []byte) []byte {
		last := len(match) - 1
		i := strings.IndexByte("kmgtKMGT", match[last])
		if i < 0 {
			return match
		}
		scales := [...]int64{1e3, 1e6, 1e9, 1e12, 1 << 10, 1 << 20, 1 << 30, 1 << 40}
		number, _ := new(big.Rat).SetString(string(match[:last])) // The pattern admits only decimals.
		return []byte(number.Mul(number, big.NewRat(scales[i], 1)).FloatString(0))
	})
}
