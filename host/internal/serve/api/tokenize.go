package api

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/engine"
	"github.com/kvhost/kvhost/host/internal/enginecore"
)

// tokenize gives the tokens that a completion of the same prompt or messages would have.
func (s *Server) tokenize(w http.ResponseWriter, _ *http.Request, b *body) error {
	var request enginecore.Request
	err := s.parseFields(b.data, func(f *fields) {
		if _, isChat := f.values["messages"]; isChat {
			newChatAPI().read(f, s.tokenizer, &request)
		} else {
			newTextAPI().read(f, s.tokenizer, &request)
		}
	})
	if err != nil {
		return err
	}
	const tokenBytes = 4
	return s.answers.send(w, b, tokenBytes*len(request.Prompt), func(to io.Writer) { s.writeTokens(to, request.Prompt) })
}

// writeTokens encodes as it goes. The JSON library would first make the whole text, at up to 7 bytes a token.
func (s *Server) writeTokens(to io.Writer, tokens []kv.Token) {
	text := fmt.Appendf(nil, `{"count":%d,"max_model_len":%d,"tokens":[`, len(tokens), s.config.Scheduler.MaxModelLen)
	for i, token := range tokens {
		if i > 0 {
			text = append(text, ',')
		}
		text = strconv.AppendUint(text, uint64(token), 10)
		if len(text) >= smallAnswer {
			if _, err := to.Write(text); err != nil {
				return
			}
			text = text[:0]
		}
	}
	_, _ = to.Write(append(text, "]}\n"...))
}

func (s *Server) detokenize(w http.ResponseWriter, _ *http.Request, b *body) error {
	var tokens []kv.Token
	err := s.parseFields(b.data, func(f *fields) {
		vocabulary := s.tokenizer.Describe().Vocabulary
		given := f.take("tokens", "a list of token ids", &tokens)
		known := !slices.ContainsFunc(tokens, func(token kv.Token) bool { return token >= vocabulary })
		f.check(given && known, "tokens", "must be a list of token ids from 0 to %d", vocabulary-1)
		// The text of a token can be far longer than its id.
		f.check(len(tokens) <= int(s.config.Scheduler.MaxModelLen), "tokens", "are more than scheduler.max_model_len, %d", s.config.Scheduler.MaxModelLen)
	})
	if err != nil {
		return err
	}
	text, _ := json.Marshal(object{"prompt": spell(s.tokenizer, tokens)}) // A string always encodes.
	return s.answers.send(w, b, len(text), func(to io.Writer) { _, _ = to.Write(append(text, '\n')) })
}

// spell returns the text of tokens, without the control tokens.
func spell(tokenizer engine.Tokenizer, tokens []kv.Token) string {
	var text strings.Builder
	for _, token := range tokens {
		piece, _ := tokenizer.Piece(token)
		text.WriteString(piece)
	}
	return text.String()
}
