//go:build llama

package main

import (
	"cmp"
	"crypto/rand"
	"slices"
	"strings"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/engine/llama/chat"
	"github.com/kvhost/kvhost/host/internal/engine/llama/protocol"
)

// specialsPerCall bounds the special tokens in a text that llama.cpp is given at once.
// Its time grows with the square of their number.
const specialsPerCall = 256

// text turns prompts into a model's tokens. Any goroutine may use it.
type text struct {
	model    *model
	pieces   []protocol.Piece
	template *chat.Template
	// cutter puts the random word cut before each special token.
	cutter *strings.Replacer
	cut    string
	// newline is the tokens of a text that is one.
	newline []kv.Token
}

// newText takes the source of a chat template, to use instead of the model's.
func newText(m *model, template string) *text {
	t := &text{model: m, cut: rand.Text(), newline: m.tokenize("\n")}
	bos, eos := m.bounds()
	described := chat.Model{Template: template, BOS: m.piece(bos, true), EOS: m.piece(eos, true)}
	if template == "" {
		described.Template = m.chatTemplate("")
		described.ToolTemplate = m.chatTemplate("tool_use")
	}
	for token := range m.vocabularySize() {
		piece := protocol.Piece{Text: m.piece(token, false), Ends: m.ends(token)}
		switch spelling := m.spelling(token); {
		case m.isControl(token):
			described.Control = append(described.Control, spelling)
			if chat.IsReplyMarker(spelling) {
				piece.Text = spelling
			}
		case m.isUserDefined(token):
			described.UserDefined = append(described.UserDefined, spelling)
		}
		t.pieces = append(t.pieces, piece)
	}
	t.template = chat.New(described)
	t.cutter = newCutter(slices.Concat(described.Control, described.UserDefined), t.cut)
	return t
}

// newCutter prefers longer tokens, as llama.cpp does.
func newCutter(specials []string, cut string) *strings.Replacer {
	slices.SortFunc(specials, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	var pairs []string
	for _, special := range specials {
		if special != "" {
			pairs = append(pairs, special, cut+special)
		}
	}
	return strings.NewReplacer(pairs...)
}

func (t *text) encode(prompt protocol.Prompt) (encoded protocol.Encoded, err error) {
	isChat := len(prompt.Chat.Messages) > 0
	parts := []string{prompt.Text}
	if isChat {
		if parts, err = t.template.Render(prompt.Chat); err != nil {
			return encoded, err
		}
	}
	tokens, whole := t.tokenize(parts, prompt.Limit)
	if !whole {
		return protocol.Encoded{TooLong: true}, nil
	}
	// Some templates write the first token themselves, and some leave it to the tokenizer.
	bos, eos := t.model.bounds()
	written := isChat && len(tokens) > 0 && int(tokens[0]) == bos
	if t.model.addsBOS() && !written {
		tokens = slices.Insert(tokens, 0, kv.Token(bos))
	}
	if t.model.addsEOS() && !isChat {
		tokens = append(tokens, kv.Token(eos))
	}
	return protocol.Encoded{Tokens: tokens}, nil
}

// tokenize returns the tokens of a text in parts, of which no token spans two. It gives
// up if text is left after limit tokens, unless that is 0.
func (t *text) tokenize(parts []string, limit int) (tokens []kv.Token, whole bool) {
	for i, part := range parts {
		continues := i > 0
		// Cutting before a special token changes nothing, since llama.cpp cuts there too.
		for run := range slices.Chunk(strings.Split(t.cutter.Replace(part), t.cut), specialsPerCall) {
			if limit > 0 && len(tokens) > limit {
				return nil, false
			}
			if continues {
				tokens = append(tokens, t.continuation(strings.Join(run, ""))...)
			} else {
				tokens = append(tokens, t.model.tokenize(strings.Join(run, ""))...)
			}
			continues = false
		}
	}
	return tokens, true
}

// continuation tokenizes a text without the space that SentencePiece puts before one.
func (t *text) continuation(part string) []kv.Token {
	led := t.model.tokenize("\n" + part)
	if lead := len(t.newline); len(led) > lead && slices.Equal(led[:lead], t.newline) {
		return led[lead:]
	}
	return t.model.tokenize(part)
}
