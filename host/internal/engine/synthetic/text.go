package synthetic

import (
	"slices"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/engine"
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
	return appendBytes(nil, text), nil
}

// EncodeChat implements [engine.Tokenizer]. A chat that goes on from a reply has
// the tokens of the earlier request and of that reply as its prefix.
func (Tokenizer) EncodeChat(chat engine.Chat) (tokens []kv.Token, _ error) {
	turn := func(role, text string) {
		tokens = append(appendBytes(append(tokens, startOfTurn), role+"\n"+text), endOfTurn)
	}
	for _, tool := range chat.Tools {
		turn("tools", tool.Name+tool.Description+tool.Parameters)
	}
	for _, m := range chat.Messages {
		turn(m.Role, m.Reasoning+m.Content)
		for _, call := range m.ToolCalls {
			turn("call", call.Name+call.Arguments)
		}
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
	tokens = slices.Grow(tokens, len(text))
	for _, b := range []byte(text) {
		tokens = append(tokens, kv.Token(b))
	}
	return tokens
}
