package api

import (
	"strings"
	"unicode/utf8"

	"github.com/kvhost/kvhost/host/internal/engine"
)

// maxTopLogprobs is OpenAI's limit, and vLLM's default.
const maxTopLogprobs = 20

// tokenLogprob is a token as a chat reports it.
type tokenLogprob struct {
	Token   string  `json:"token"`
	Logprob float64 `json:"logprob"`
	// Bytes are numbers, since a token may be part of a character.
	Bytes []int `json:"bytes"`
	// Top is nil in a token that is itself one of the likeliest.
	Top []tokenLogprob `json:"top_logprobs,omitzero"`
}

// textLogprobs are tokens as /v1/completions reports them.
type textLogprobs struct {
	Tokens   []string             `json:"tokens"`
	Logprobs []float64            `json:"token_logprobs"`
	Top      []map[string]float64 `json:"top_logprobs"`
	Offsets  []int                `json:"text_offset"`
}

func readTopLogprobs(f *fields, key string) (n int, given bool) {
	given = f.take(key, "a whole number", &n)
	f.check(0 <= n && n <= maxTopLogprobs, key, "%d is out of range; use 0 to %d", n, maxTopLogprobs)
	return n, given
}

func logprobOf(tokenizer engine.Tokenizer, sample engine.Sample) tokenLogprob {
	describe := func(choice engine.Choice) tokenLogprob {
		text, _ := tokenizer.Piece(choice.Token)
		described := tokenLogprob{Token: strings.ToValidUTF8(text, "\uFFFD"), Logprob: choice.Logprob, Bytes: []int{}}
		for _, b := range []byte(text) {
			described.Bytes = append(described.Bytes, int(b))
		}
		return described
	}
	chosen := describe(sample.Choice)
	chosen.Top = []tokenLogprob{}
	for _, choice := range sample.Top {
		chosen.Top = append(chosen.Top, describe(choice))
	}
	return chosen
}

// add appends a token that starts at a character of the text, and returns where it ends.
func (l *textLogprobs) add(token tokenLogprob, offset int) (end int) {
	top := map[string]float64{token.Token: token.Logprob}
	for _, other := range token.Top {
		if _, sameText := top[other.Token]; !sameText {
			top[other.Token] = other.Logprob
		}
	}
	l.Tokens = append(l.Tokens, token.Token)
	l.Logprobs = append(l.Logprobs, token.Logprob)
	l.Top = append(l.Top, top)
	l.Offsets = append(l.Offsets, offset)
	for _, b := range token.Bytes {
		if utf8.RuneStart(byte(b)) {
			offset++
		}
	}
	return offset
}
