package engine

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/kvhost/kvhost/sdk"
)

// Sampling says how tokens are chosen. A draw depends only on the seed and the
// position, so that neither batching nor preemption changes it.
type Sampling struct {
	// Temperature 0 always takes the likeliest token.
	Temperature, TopP float64
	// TopK keeps that many of the likeliest, before TopP applies. 0 or less keeps all.
	TopK int
	Seed uint64
}

type candidate struct {
	index  int
	weight float64
}

// Draw returns the index of the logit that is chosen for a position.
func (s Sampling) Draw(logits []float32, position sdk.Tokens) int {
	best := 0
	for i, logit := range logits {
		if logit > logits[best] {
			best = i
		}
	}
	if s.Temperature == 0 {
		return best
	}
	candidates, total, least := make([]candidate, 0, len(logits)), 0.0, kthLargest(logits, s.TopK)
	for i, logit := range logits {
		if logit >= least {
			weight := math.Exp(float64(logit-logits[best]) / s.Temperature)
			candidates, total = append(candidates, candidate{i, weight}), total+weight
		}
	}
	if s.TopP < 1 {
		candidates, total = nucleus(candidates, total, s.TopP)
	}
	const spread = 0x9E3779B97F4A7C15 // Keeps the streams of neighbouring positions apart.
	mass := total * rand.New(rand.NewPCG(s.Seed, uint64(position)*spread)).Float64()
	for _, c := range candidates {
		if mass -= c.weight; mass < 0 {
			return c.index
		}
	}
	return best
}

// kthLargest returns minus infinity if there is none.
func kthLargest(logits []float32, k int) float32 {
	if k <= 0 || k >= len(logits) {
		return float32(math.Inf(-1))
	}
	largest := slices.Sorted(slices.Values(logits[:k]))
	for _, logit := range logits[k:] {
		if logit > largest[0] {
			above, _ := slices.BinarySearch(largest, logit)
			copy(largest, largest[1:above])
			largest[above-1] = logit
		}
	}
	return largest[0]
}

// nucleus returns the fewest candidates that weigh a share of the total, and their weight.
func nucleus(candidates []candidate, total, share float64) (kept []candidate, weight float64) {
	// All that are lighter weigh too little together to be needed, and they are most.
	negligible := total * (1 - share) / float64(len(candidates))
	candidates = slices.DeleteFunc(candidates, func(c candidate) bool { return c.weight < negligible })
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Compare(b.weight, a.weight) })
	for i, c := range candidates {
		if weight += c.weight; weight >= total*share {
			return candidates[:i+1], weight
		}
	}
	return candidates, weight
}
