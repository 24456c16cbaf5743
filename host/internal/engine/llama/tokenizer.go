package llama

import (
	"context"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/engine"
	"github.com/kvhost/kvhost/host/internal/engine/llama/protocol"
)

// Tokenizer is a model that is loaded for its vocabulary and chat template alone. It
// has no pools, takes text of any length, and is not restarted.
type Tokenizer struct{ engine *Engine }

// LoadTokenizer loads a GGUF file.
func LoadTokenizer(ctx context.Context, path string, settings config.Llama, logger hclog.Logger) (*Tokenizer, error) {
	settings.GPULayers = 0
	e, err := Load(ctx, config.Config{Model: config.Model{Path: path}, Llama: settings}, logger)
	return &Tokenizer{e}, err
}

// Encode is that of an [engine.Tokenizer].
func (t *Tokenizer) Encode(text string) ([]kv.Token, error) {
	return t.tokenize(protocol.Prompt{Text: text})
}

// EncodeChat is that of an [engine.Tokenizer].
func (t *Tokenizer) EncodeChat(chat engine.Chat) ([]kv.Token, error) {
	return t.tokenize(protocol.Prompt{Chat: chat})
}

func (t *Tokenizer) tokenize(prompt protocol.Prompt) ([]kv.Token, error) {
	var encoded protocol.Encoded
	err := t.engine.stepping.call(context.Background(), t.engine.settings.StepTimeout, protocol.CallTokenize, prompt, &encoded)
	return encoded.Tokens, err
}

// Close ends the model's process.
func (t *Tokenizer) Close() error { return t.engine.Close() }
