package engine

import (
	"math"
	"slices"
	"testing"

	"github.com/kvhost/kvhost/host/internal/core/kv"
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
			rank := -int(logits[Sampling{Temperature: c.temperature, TopP: c.topP, TopK: c.topK, Seed: 7}.draw(logits, position)])
			if highest = max(highest, rank); rank == 0 {
				first += 1.0 / draws
			}
		}
		if math.Abs(first-c.first) > 0.02 || highest > c.highest {
			t.Errorf("%+v: the likeliest was drawn %.3f of the time, and ranks went up to %d", c, first, highest)
		}
	}
}

func TestMinPDropsUnlikelyTokensAfterTheTemperature(t *testing.T) {
	logits := []float32{0, -1, -2, -3, -4}
	for temperature, want := range map[float64]kv.Token{1: 1, 2: 3} {
		var highest kv.Token
		for position := range sdk.Tokens(1000) {
			highest = max(highest, Sampling{Temperature: temperature, TopP: 1, MinP: 0.2}.Sample(logits, position, nil).Token)
		}
		if highest != want {
			t.Errorf("at a temperature of %v, tokens went up to %d, want %d", temperature, highest, want)
		}
	}
}

func TestPenaltiesCountThePromptOnlyForRepetition(t *testing.T) {
	logits := []float32{4, -4, 4, 4, 4, impossible}
	penalties := Penalties{Repetition: 2, Presence: 0.5, Frequency: 0.25, Prompt: []kv.Token{0, 1, 99}, Output: []kv.Token{2, 3, 3, 5}}
	penalties.apply(logits)
	if want := []float32{2, -8, 1.25, 1, 4, impossible}; !slices.Equal(logits, want) {
		t.Errorf("got %v, want %v", logits, want)
	}
}

func TestLogprobsAreThoseOfTheModelAlone(t *testing.T) {
	log := func(p float64) float32 { return float32(math.Log(p) + 7) }
	logits := []float32{log(0.2), log(0.5), impossible, log(0.3)}
	s := Sampling{MustGoOn: true, Penalties: &Penalties{Repetition: 1, Presence: 2, Output: []kv.Token{3}}, Logprobs: true, TopLogprobs: 20}
	got := s.Sample(logits, 0, []kv.Token{1})
	want := []Choice{{0, 0.2}, {1, 0.5}, {3, 0.3}, {0, 0.2}}
	same := func(a, b Choice) bool { return a.Token == b.Token && math.Abs(math.Exp(a.Logprob)-b.Logprob) < 1e-6 }
	if !slices.EqualFunc(append([]Choice{got.Choice}, got.Top...), want, same) {
		t.Errorf("got %+v, want the logarithms of %v", got, want)
	}
}
