package synthetic

import (
	"context"
	"math"
	"math/rand/v2"

	"github.com/kvhost/kvhost/host/internal/engine"
	"github.com/kvhost/kvhost/host/internal/kv"
)

// Tokens below 256 are bytes.
const (
	endOfTurn kv.Token = 256 + iota
	startOfTurn
)

// Tokenizer makes a token of each byte.
type Tokenizer struct{}

// Describe implements [engine.Tokenizer]. The vocabulary is wide enough to take
// prompts that were tokenized for a real model.
func (Tokenizer) Describe() engine.Description {
	return engine.Description{Name: "synthetic", Vocabulary: 1 << 20}
}

// Encode implements [engine.Tokenizer].
func (Tokenizer) Encode(text string) ([]kv.Token, error) {
	return appendBytes(make([]kv.Token, 0, len(text)), text), nil
}

// EncodeChat implements [engine.Tokenizer]. A chat that goes on from a reply has
// the tokens of the earlier request and of that reply as its prefix.
func (Tokenizer) EncodeChat(messages []engine.Message) (tokens []kv.Token, _ error) {
	for _, m := range messages {
		tokens = append(appendBytes(append(tokens, startOfTurn), m.Role+"\n"+m.Content), endOfTurn)
	}
	return appendBytes(append(tokens, startOfTurn), "assistant\n"), nil
}

// Piece implements [engine.Tokenizer].
func (Tokenizer) Piece(token kv.Token) (text string, ends bool) {
	if token >= endOfTurn {
		return "", token == endOfTurn
	}
	return string([]byte{byte(token)}), false
}

func appendBytes(tokens []kv.Token, text string) []kv.Token {
	for _, b := range []byte(text) {
		tokens = append(tokens, kv.Token(b))
	}
	return tokens
}

// Writer is the engine as a server runs it: it writes letters that mean nothing,
// but still depend on every KV byte.
type Writer struct{ *Engine }

// Run implements [engine.Engine].
func (w Writer) Run(_ context.Context, step *kv.Step, sampling []engine.Sampling) ([]kv.Token, error) {
	const alphabet, meanReplyTokens = "abcdefghijklmnopqrstuvwxyz     ", 256
	tokens := w.Engine.Run(step)
	for i, state := range tokens {
		choice := int(state) + drawRank(sampling[i], uint64(step.Work[i].To))
		if tokens[i] = kv.Token(alphabet[choice%len(alphabet)]); choice%meanReplyTokens == 0 {
			tokens[i] = endOfTurn
		}
	}
	return tokens, nil
}

// WrongBlocks implements [engine.Engine].
func (w Writer) WrongBlocks() int64 { return w.Engine.WrongBlocks }

// drawRank samples from candidates whose logits are 0, -1, -2 and so on.
func drawRank(s engine.Sampling, position uint64) int {
	const candidates = 16
	if s.Temperature == 0 {
		return 0
	}
	var cumulative [candidates]float64
	var total float64
	for rank := range cumulative {
		total += math.Exp(-float64(rank) / s.Temperature)
		cumulative[rank] = total
	}
	reaching := func(mass float64) (rank int) {
		for cumulative[rank] < mass {
			rank++
		}
		return rank
	}
	nucleus := cumulative[reaching(s.TopP*total)]
	return reaching(nucleus * rand.New(rand.NewPCG(s.Seed, mix(position))).Float64())
}
