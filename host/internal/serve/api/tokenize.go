package api

import (
	"net/http"
	"slices"
	"strings"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/engine"
	"github.com/kvhost/kvhost/host/internal/serve/enginecore"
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
	b.parsed()
	writeJSON(w, http.StatusOK, object{"count": len(request.Prompt), "max_model_len": s.config.Scheduler.MaxModelLen, "tokens": request.Prompt})
	return nil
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
	b.parsed()
	writeJSON(w, http.StatusOK, object{"prompt": spell(s.tokenizer, tokens)})
	return nil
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
