package plan

import (
	"fmt"
	"math"
	"math/bits"
	"slices"
	"strconv"
	"strings"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/sdk"
)

// Size is a cache size, in bytes or else in tokens.
type Size struct {
	bytes, tokens int64
	text          string
}

var tokenUnits = map[string]float64{"k": 1e3, "ki": 1 << 10, "m": 1e6, "mi": 1 << 20}

// ParseSize reads bytes with a unit, such as 64GiB, or tokens, such as 500k, 4M or 4Mi.
func ParseSize(text string) (Size, error) {
	const mostBytes, mostTokens = 1 << 60, 1 << 36
	text = strings.TrimSpace(text)
	lower := strings.ToLower(text)
	if strings.HasSuffix(lower, "b") {
		var bytes sdk.Size
		if bytes.UnmarshalText([]byte(text)) == nil && bytes <= mostBytes {
			return Size{bytes: int64(bytes), text: text}, nil
		}
	}
	digits := strings.TrimRight(lower, "kmi")
	n, err := strconv.ParseFloat(strings.TrimSpace(digits), 64)
	if unit := lower[len(digits):]; unit != "" {
		n *= tokenUnits[unit]
	}
	if err != nil || !(n > 0 && n <= mostTokens) {
		return Size{}, fmt.Errorf("%q is not a size; write bytes like 64GiB or 2TB, or tokens like 500k or 4M", text)
	}
	return Size{tokens: int64(math.Round(n)), text: text}, nil
}

// chosenSizes returns the options' sizes in bytes, ascending.
func (o Options) chosenSizes(layout *kv.Layout) (sizes []int64, err error) {
	for _, size := range o.Sizes {
		bytes := size.bytes + size.tokens*bytesPerToken(layout)
		switch {
		case size.bytes > 0 && !o.InBytes:
			return nil, fmt.Errorf("--sizes: %s is in bytes, which takes --model or --bytes-per-token; or write tokens, such as 4M", size.text)
		case size.tokens > 0 && bytesPerToken(layout) == 0:
			return nil, fmt.Errorf("--sizes: %s is in tokens, but this model does not keep the same bytes for every token; write bytes, such as 64GiB", size.text)
		case bytes < leastSize(layout):
			return nil, fmt.Errorf("--sizes: %s cannot hold one chunk of %d tokens; write bytes like 64GiB, or tokens like 4M", size.text, layout.ChunkTokens)
		}
		sizes = append(sizes, bytes)
	}
	slices.Sort(sizes)
	return slices.Compact(sizes), nil
}

// bytesPerToken returns 0 for a hybrid model, which has no such figure.
func bytesPerToken(layout *kv.Layout) int64 {
	if slices.ContainsFunc(layout.Groups, func(g kv.Group) bool { return g.Kind != sdk.Full }) {
		return 0
	}
	return fullBytesPerToken(layout)
}

func leastSize(layout *kv.Layout) (bytes int64) {
	for i := range layout.Groups {
		bytes += chunkBytes(layout, i)
	}
	return bytes
}

// defaultSizes returns powers of two up to the first that holds everything. They
// start past the local pool, since a smaller cache holds little that the pool does not.
func defaultSizes(layout *kv.Layout, everything int64) (sizes []int64) {
	const fewest, most = 4, 10
	top := bits.Len64(uint64(everything - 1))
	doublings := max(top-bits.Len64(uint64(layout.PoolBytes())), fewest-1)
	for stride, down := doublings/most+1, 0; down <= doublings && down <= top; down += stride {
		if size := int64(1) << (top - down); size >= leastSize(layout) {
			sizes = append(sizes, size)
		}
	}
	slices.Reverse(sizes)
	return sizes
}
