package api

import (
	"encoding/json"
	"io"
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

func readTopLogprobs(f *fields, key string) (n int, given bool) {
	given = f.take(key, "a whole number", &n)
	f.check(0 <= n && n <= maxTopLogprobs, key, "%d is out of range; use 0 to %d", n, maxTopLogprobs)
	return n, given
}

// logprobs are the tokens whose log probabilities are to be written.
type logprobs struct {
	tokenizer engine.Tokenizer
	samples   []engine.Sample
}

// writeList writes a prefix and then a JSON list, with one value for each token.
func (l logprobs) writeList(w io.Writer, prefix string, value func(engine.Sample) any) {
	separator := prefix + "["
	for _, sample := range l.samples {
		text, _ := json.Marshal(value(sample)) // Our own types always encode.
		_, _ = io.WriteString(w, separator)
		if _, err := w.Write(text); err != nil {
			return
		}
		separator = ","
	}
	_, _ = io.WriteString(w, "]")
}

func (l logprobs) describe(choice engine.Choice) tokenLogprob {
	text, _ := l.tokenizer.Piece(choice.Token)
	described := tokenLogprob{Token: strings.ToValidUTF8(text, "\uFFFD"), Logprob: choice.Logprob, Bytes: []int{}}
	for _, b := range []byte(text) {
		described.Bytes = append(described.Bytes, int(b))
	}
	return described
}

func (l logprobs) withTop(sample engine.Sample) tokenLogprob {
	chosen := l.describe(sample.Choice)
	chosen.Top = make([]tokenLogprob, len(sample.Top))
	for i, choice := range sample.Top {
		chosen.Top[i] = l.describe(choice)
	}
	return chosen
}

// byText returns the token and the likeliest ones, as /v1/completions reports them.
func (t tokenLogprob) byText() map[string]float64 {
	top := map[string]float64{t.Token: t.Logprob}
	for _, other := range t.Top {
		if _, sameText := top[other.Token]; !sameText {
			top[other.Token] = other.Logprob
		}
	}
	return top
}

// characters counts those that start in the token.
func (t tokenLogprob) characters() (n int) {
	for _, b := range t.Bytes {
		if utf8.RuneStart(byte(b)) {
			n++
		}
	}
	return n
}
