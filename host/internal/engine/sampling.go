package engine

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/sdk"
)

// Sampling says how a token is chosen. A draw depends only on the seed, the position
// and the tokens before it, so that neither batching nor preemption changes it. That
// is why llama.cpp's samplers, which keep a state for each sequence, are not used.
type Sampling struct {
	// Temperature 0 always takes the likeliest token.
	Temperature, TopP float64
	// MinP drops the tokens that are less likely than this share of the likeliest.
	MinP float64
	// TopK keeps that many of the likeliest, before TopP applies. 0 or less keeps all.
	TopK int
	Seed uint64
	// Penalties is nil if there are none.
	Penalties *Penalties
	// MustGoOn rules out the tokens that end a reply.
	MustGoOn bool
	// Logprobs asks for the chosen token's log probability, and those of the
	// TopLogprobs likeliest.
	Logprobs    bool
	TopLogprobs int
}

// Penalties make tokens that have occurred less likely, as in vLLM.
type Penalties struct {
	// Repetition scales the logit of each token in Prompt or Output. 1 changes nothing.
	Repetition float64
	// Presence is subtracted once for a token in Output, and Frequency each time.
	Presence, Frequency float64
	Prompt, Output      []kv.Token
}

// Sample is a chosen token. It has log probabilities only if they were asked for.
type Sample struct {
	Choice
	// Top lists the likeliest first.
	Top []Choice
}

// Choice is a token and its log probability under the model alone, before any
// penalty or temperature.
type Choice struct {
	Token   kv.Token
	Logprob float64
}

// Tokens returns the samples' tokens.
func Tokens(samples []Sample) []kv.Token {
	tokens := make([]kv.Token, len(samples))
	for i := range samples {
		tokens[i] = samples[i].Token
	}
	return tokens
}

var impossible = float32(math.Inf(-1))

// Sample chooses the token at a position, from a logit for each token. ends lists
// the tokens that end a reply.
func (s Sampling) Sample(logits []float32, position sdk.Tokens, ends []kv.Token) Sample {
	adjusted := logits
	if s.Penalties != nil || s.MustGoOn {
		adjusted = slices.Clone(logits)
	}
	if s.Penalties != nil {
		s.Penalties.apply(adjusted)
	}
	if s.MustGoOn {
		for _, token := range ends {
			adjusted[token] = impossible
		}
	}
	token := kv.Token(s.draw(adjusted, position))
	if !s.Logprobs {
		return Sample{Choice: Choice{Token: token}}
	}
	return withLogprobs(token, logits, s.TopLogprobs)
}

// apply skips tokens that have no logit, which the synthetic engine's prompts may hold.
func (p *Penalties) apply(logits []float32) {
	counts := make([]int32, len(logits))
	seen := make([]bool, len(logits))
	for i, token := range slices.Concat(p.Prompt, p.Output) {
		if int(token) >= len(logits) {
			continue
		}
		seen[token] = true
		if i >= len(p.Prompt) {
			counts[token]++
		}
	}
	for token, logit := range logits {
		if !seen[token] || logit == impossible {
			continue
		}
		penalized := float64(logit) * p.Repetition
		if logit > 0 {
			penalized = float64(logit) / p.Repetition
		}
		if counts[token] > 0 {
			penalized -= p.Presence + p.Frequency*float64(counts[token])
		}
		logits[token] = float32(max(min(penalized, math.MaxFloat32), -math.MaxFloat32))
	}
}

func withLogprobs(token kv.Token, logits []float32, top int) Sample {
	highest := float64(slices.Max(logits))
	total := 0.0
	for _, logit := range logits {
		total += math.Exp(float64(logit) - highest)
	}
	logTotal := highest + math.Log(total)
	sample := Sample{Choice: Choice{token, float64(logits[token]) - logTotal}}
	if top == 0 {
		return sample
	}
	least := kthLargest(logits, top)
	for i, logit := range logits {
		if logit >= least && logit != impossible {
			sample.Top = append(sample.Top, Choice{kv.Token(i), float64(logit) - logTotal})
		}
	}
	slices.SortStableFunc(sample.Top, func(a, b Choice) int { return cmp.Compare(b.Logprob, a.Logprob) })
	sample.Top = slices.Clone(sample.Top[:min(top, len(sample.Top))]) // Ties may have made it far longer.
	return sample
}

type candidate struct {
	index  int
	weight float64
}

// draw returns the index of the logit that is chosen for a position.
func (s Sampling) draw(logits []float32, position sdk.Tokens) int {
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
		if logit < least {
			continue
		}
		// The likeliest weighs 1.
		if weight := math.Exp(float64(logit-logits[best]) / s.Temperature); weight >= s.MinP {
			candidates = append(candidates, candidate{i, weight})
			total += weight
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
		return impossible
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
