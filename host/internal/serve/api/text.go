package api

import (
	"encoding/json"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/engine"
	"github.com/kvhost/kvhost/host/internal/enginecore"
)

// textAPI is /v1/completions.
type textAPI struct {
	// offset counts the characters of the tokens whose log probabilities have been sent.
	offset int
}

func newTextAPI() api { return &textAPI{} }

// batchStart tells a list of prompts from a list of token ids.
var batchStart = regexp.MustCompile(`^\[\s*["\[]`)

func (*textAPI) read(f *fields, tokenizer engine.Tokenizer, into *enginecore.Request) {
	const defaultMaxTokens = 16
	into.MaxTokens = defaultMaxTokens
	if n := readCount(f, "max_tokens", 1); n != nil {
		into.MaxTokens = *n
	}
	if sameJSON(f.values["logprobs"], "false") {
		f.raw("logprobs")
	}
	into.Sampling.TopLogprobs, into.Sampling.Logprobs = readTopLogprobs(f, "logprobs")
	f.only("add_special_tokens", "true")
	value := f.raw("prompt")
	if batchStart.Match(value) {
		var batch []json.RawMessage
		if json.Unmarshal(value, &batch) != nil || len(batch) != 1 {
			f.fail(badParam("prompt", "a list of several prompts is not supported; send one request for each"))
			return
		}
		value = batch[0]
	}
	var text string
	if json.Unmarshal(value, &text) == nil {
		var err error
		into.Prompt, err = tokenizer.Encode(text)
		checkEncoded(f, "prompt", err)
	} else {
		vocabulary := tokenizer.Describe().Vocabulary
		ok := json.Unmarshal(value, &into.Prompt) == nil && !strings.Contains(string(value), "null") &&
			!slices.ContainsFunc(into.Prompt, func(token kv.Token) bool { return token >= vocabulary })
		f.check(ok, "prompt", "must be a string, or a list of token ids from 0 to %d", vocabulary-1)
	}
	f.check(len(into.Prompt) > 0, "prompt", "must not be empty")
}

func (*textAPI) names(bool) (idPrefix, object string) { return "cmpl-", "text_completion" }

func (t *textAPI) fill(a *answer, p portion) {
	choice := &a.Choices[0]
	choice.Text = &p.text
	choice.PromptTokenIDs = p.prompt
}

func (t *textAPI) writeLogprobs(w io.Writer, tokens logprobs) {
	tokens.writeList(w, `{"tokens":`, func(sample engine.Sample) any { return tokens.describe(sample.Choice).Token })
	tokens.writeList(w, `,"token_logprobs":`, func(sample engine.Sample) any { return sample.Logprob })
	tokens.writeList(w, `,"top_logprobs":`, func(sample engine.Sample) any { return tokens.withTop(sample).byText() })
	tokens.writeList(w, `,"text_offset":`, func(sample engine.Sample) any {
		start := t.offset
		t.offset += tokens.describe(sample.Choice).characters()
		return start
	})
	_, _ = io.WriteString(w, "}")
}
