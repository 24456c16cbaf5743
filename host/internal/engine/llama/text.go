package llama

import (
	"context"
	"errors"
	"fmt"
	"net/rpc"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/engine"
	"github.com/kvhost/kvhost/host/internal/engine/llama/protocol"
)

// Describe implements [engine.Tokenizer].
func (e *Engine) Describe() engine.Description {
	return engine.Description{Name: "llama.cpp", Vocabulary: kv.Token(len(e.model.Vocabulary)), Temperature: 1, Rounds: true, Replies: e.model.Replies}
}

// Piece implements [engine.Tokenizer].
func (e *Engine) Piece(token kv.Token) (text string, ends bool) {
	piece := e.model.Vocabulary[token]
	return piece.Text, piece.Ends
}

// Encode implements [engine.Tokenizer].
func (e *Engine) Encode(text string) ([]kv.Token, error) {
	return e.tokenize(protocol.Prompt{Text: text}, len(text))
}

// EncodeChat implements [engine.Tokenizer].
func (e *Engine) EncodeChat(chat engine.Chat) ([]kv.Token, error) {
	if chat.UsesTools() && !e.model.Replies.ToolCalls {
		return nil, engine.ErrNoTools
	}
	// Reasoning is left out, since templates drop most of it.
	size := 0
	for _, m := range chat.Messages {
		size += len(m.Role) + len(m.Name) + len(m.Content)
		for _, call := range m.ToolCalls {
			size += len(call.Name) + len(call.Arguments)
		}
	}
	for _, tool := range chat.Tools {
		size += len(tool.Name) + len(tool.Description) + len(tool.Parameters)
	}
	for _, value := range chat.Variables {
		size += len(fmt.Sprint(value))
	}
	return e.tokenize(protocol.Prompt{Chat: chat}, size)
}

// tokenize tries twice, since the process may have ended for another reason than this prompt.
func (e *Engine) tokenize(prompt protocol.Prompt, size int) ([]kv.Token, error) {
	tooLong := fmt.Errorf("%w: its text has more tokens than scheduler.max_model_len, %d", engine.ErrTooLong, e.maxModelLen)
	if size > e.longestText {
		return nil, tooLong
	}
	prompt.Limit = e.maxModelLen
	for range 2 {
		p, err := e.await(context.Background())
		if err != nil {
			return nil, err
		}
		var encoded protocol.Encoded
		err = p.call(context.Background(), e.settings.StepTimeout, protocol.CallTokenize, prompt, &encoded)
		if encoded.TooLong {
			return nil, tooLong
		}
		if err == nil || errors.As(err, new(rpc.ServerError)) {
			return encoded.Tokens, err
		}
	}
	return nil, engine.ErrFailed
}
