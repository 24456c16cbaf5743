package engine

import (
	"math"
	"testing"

	"github.com/kvhost/kvhost/sdk"
)

func TestDrawsFollowTemperatureTopKAndTopP(t *testing.T) {
	// Out of order, so that a draw must sort them to find its nucleus.
	var logits []float32
	for i := range 16 {
		logits = append(logits, -float32((i*7+3)%16))
	}
	for _, c := range []struct {
		temperature, topP, first float64
		topK, highest            int
	}{
		{0, 1, 1, 0, 0},
		{1e-300, 1, 1, 0, 0},
		{1, 1, 1 - math.Exp(-1), -1, 15},
		{2, 1, 1 - math.Exp(-0.5), 99, 15},
		{1, 0, 1, 0, 0},
		{1, 0.5, 1, 0, 0},
		{1, 0.8, 1 / (1 + math.Exp(-1)), 0, 1},
		{1, 1, 1 / (1 + math.Exp(-1) + math.Exp(-2)), 3, 2},
		{1, 0.7, 1, 2, 0},
	} {
		const draws = 10_000
		first, highest := 0.0, 0
		for position := range sdk.Tokens(draws) {
			rank := -int(logits[Sampling{Temperature: c.temperature, TopP: c.topP, TopK: c.topK, Seed: 7}.Draw(logits, position)])
			if highest = max(highest, rank); rank == 0 {
				first += 1.0 / draws
			}
		}
		if math.Abs(first-c.first) > 0.02 || highest > c.highest {
			t.Errorf("%+v: the likeliest was drawn %.3f of the time, and ranks went up to %d", c, first, highest)
		}
	}
}
