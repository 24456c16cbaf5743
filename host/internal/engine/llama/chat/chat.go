// Package chat turns messages into a prompt with a model's own Jinja template.
package chat

import (
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/ardanlabs/jinja"

	"github.com/kvhost/kvhost/host/internal/engine"
)

// Tokens is the text of a model's special tokens.
type Tokens struct {
	BOS, EOS string
	// Control are those that give a chat its structure.
	Control []string
}

// Template may be used by any goroutine.
type Template struct {
	compiled *jinja.Template
	// unusable says why there is nothing compiled.
	unusable error
	tokens   Tokens
	// splitter puts seam inside each control token.
	splitter *strings.Replacer
	seam     string
}

// New never fails, since a model without a usable template still completes text.
func New(source string, tokens Tokens) *Template {
	t := &Template{tokens: tokens, seam: rand.Text()}
	var err error
	if source == "" {
		t.unusable = errors.New("the model has no chat template; use /v1/completions")
	} else if t.compiled, err = jinja.Compile(confineTrimming(source)); err != nil {
		t.unusable = fmt.Errorf("the model's chat template cannot be read (%w); use /v1/completions", err)
	}
	var pairs []string
	for _, text := range tokens.Control {
		if _, first := utf8.DecodeRuneInString(text); first < len(text) {
			pairs = append(pairs, text, text[:first]+t.seam+text[first:])
		}
	}
	t.splitter = strings.NewReplacer(pairs...)
	return t
}

// Render returns the prompt up to the start of the reply, in parts that are to be
// tokenized apart. A control token inside a message straddles two, so it stays text
// and cannot end its turn or start another.
func (t *Template) Render(chat engine.Chat) (parts []string, err error) {
	if t.unusable != nil {
		return nil, t.unusable
	}
	turns := make([]any, len(chat.Messages))
	for i, m := range chat.Messages {
		// Some templates drop this role without a word, and some mean another thing by it.
		if m.Role == "developer" {
			m.Role = "system"
		}
		turn := map[string]any{"role": m.Role, "content": t.splitter.Replace(m.Content)}
		if turns[i] = turn; m.Name != "" {
			turn["name"] = t.splitter.Replace(m.Name)
		}
	}
	variables := map[string]any{"messages": turns, "add_generation_prompt": true, "bos_token": t.tokens.BOS, "eos_token": t.tokens.EOS}
	for name, value := range chat.Variables {
		if _, ours := variables[name]; ours {
			return nil, fmt.Errorf("the server sets the template's variable %q", name)
		}
		if text, isText := value.(string); isText {
			value = t.splitter.Replace(text)
		}
		variables[name] = value
	}
	prompt, err := t.compiled.Render(variables)
	if err != nil {
		return nil, fmt.Errorf("the model's chat template refuses them: %w", err)
	}
	return strings.Split(prompt, t.seam), nil
}
