//go:build llama

package main

import (
	"slices"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/engine/llama/chat"
	"github.com/kvhost/kvhost/host/internal/engine/llama/protocol"
)

// text turns prompts into a model's tokens. Any goroutine may use it.
type text struct {
	model    *model
	pieces   []protocol.Piece
	template *chat.Template
}

func newText(m *model) *text {
	bos, eos := m.bounds()
	t, special := &text{model: m}, chat.Tokens{BOS: m.piece(bos, true), EOS: m.piece(eos, true)}
	for token := range m.vocabularySize() {
		if t.pieces = append(t.pieces, protocol.Piece{Text: m.piece(token, false), Ends: m.ends(token)}); m.isControl(token) {
			special.Control = append(special.Control, m.piece(token, true))
		}
	}
	t.template = chat.New(m.chatTemplate(), special)
	return t
}

func (t *text) encode(prompt protocol.Prompt) (tokens []kv.Token, _ error) {
	if len(prompt.Chat.Messages) == 0 {
		return t.model.tokenize(prompt.Text, true), nil
	}
	parts, err := t.template.Render(prompt.Chat)
	if err != nil {
		return nil, err
	}
	tokens = t.model.tokenize(parts[0], false)
	for _, part := range parts[1:] {
		tokens = append(tokens, t.continuation(part)...)
	}
	return tokens, nil
}

// continuation tokenizes a text without the space that SentencePiece puts before one.
func (t *text) continuation(part string) []kv.Token {
	lead, led := t.model.tokenize("\n", false), t.model.tokenize("\n"+part, false)
	if len(led) > len(lead) && slices.Equal(led[:len(lead)], lead) {
		return led[len(lead):]
	}
	return t.model.tokenize(part, false)
}
