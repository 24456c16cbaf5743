//go:build llama

package main

import (
	"github.com/kvhost/kvhost/host/internal/kv"
	"github.com/kvhost/kvhost/host/internal/llama/chat"
	"github.com/kvhost/kvhost/host/internal/llama/protocol"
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
	if len(prompt.Messages) == 0 {
		return t.model.tokenize(prompt.Text, true), nil
	}
	parts, err := t.template.Render(prompt.Messages)
	for _, part := range parts {
		tokens = append(tokens, t.model.tokenize(part, false)...)
	}
	return tokens, err
}
