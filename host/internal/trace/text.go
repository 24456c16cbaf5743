package trace

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/kvhost/kvhost/host/internal/engine"
)

// textTokensPerID is the block of vLLM's prefix cache, and of ours.
const textTokensPerID = 16

// estimate stands in for a tokenizer: every four bytes are a token.
type estimate struct{}

func (estimate) Encode(text string) ([]uint32, error) {
	padded := append([]byte(text), 0, 0, 0)
	tokens := make([]uint32, len(padded)/4)
	for i := range tokens {
		tokens[i] = binary.LittleEndian.Uint32(padded[4*i:])
	}
	return tokens, nil
}

func (e estimate) EncodeChat(chat engine.Chat) ([]uint32, error) {
	var text strings.Builder
	for _, m := range chat.Messages {
		for _, part := range [...]string{"<", m.Role, ">\n", m.Content, "\n"} {
			text.WriteString(part)
		}
	}
	return e.Encode(text.String())
}

func (r *reader) tokenizer() Tokenizer {
	if r.options.Tokenizer != nil {
		return r.options.Tokenizer
	}
	r.assume("a token is estimated as 4 bytes of text; for exact counts, give --tokenizer")
	return estimate{}
}

func (r *reader) encode(o object, key, text string) []uint32 {
	tokens, err := r.tokenizer().Encode(text)
	if err != nil {
		o.fail(key, "%w", err)
	}
	return tokens
}

func (r *reader) encodeChat(o object, key string, messages []engine.Message) []uint32 {
	tokens, err := r.tokenizer().EncodeChat(engine.Chat{Messages: messages})
	if err != nil {
		o.fail(key, "%w", err)
	}
	return tokens
}

// placeholder tells images and sounds apart without counting their bytes as text.
func placeholder(data string) string { return fmt.Sprintf("<%x>", xxh3.HashString(data)) }

// addTokens adds a record with these tokens as its prompt. Prompts of different scopes share nothing.
func (r *reader) addTokens(o object, key string, record Record, scope string, tokens []uint32) {
	if len(tokens) == 0 {
		r.assume("empty prompts are left out")
		return
	}
	if len(tokens) > maxLength {
		o.fail(key, "has more than %d tokens", maxLength)
	}
	record.InputLength = len(tokens)
	record.TokensPerID = cmp.Or(r.options.TokensPerID, textTokensPerID)
	id := xxh3.HashString(scope)
	var text []byte
	for block := range slices.Chunk(tokens, record.TokensPerID) {
		text = appendTokens(text[:0], block)
		id = xxh3.HashSeed(text, id)
		record.HashIDs = append(record.HashIDs, id)
	}
	r.add(o, record)
}

func appendTokens(text []byte, tokens []uint32) []byte {
	for _, token := range tokens {
		text = binary.LittleEndian.AppendUint32(text, token)
	}
	return text
}
