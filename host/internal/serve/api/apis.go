package api

import (
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/engine"
	"github.com/kvhost/kvhost/host/internal/serve/enginecore"
)

// api is what differs between the two completion routes. Each request has its own.
type api interface {
	// read takes the prompt, the output's length and the wish for log probabilities.
	read(f *fields, tokenizer engine.Tokenizer, into *enginecore.Request)
	// names returns the start of an answer's id, and its object type.
	names(stream bool) (idPrefix, object string)
	// fill puts the next portion of the reply into an answer, or into an event of a stream.
	fill(a *answer, p portion)
}

// portion is a reply, or in a stream a part of it.
type portion struct {
	text string
	// prompt is set only in the first, and only if the client wants token ids.
	prompt []kv.Token
	// logprobs has each token, if the client wants them.
	logprobs            []tokenLogprob
	stream, first, last bool
}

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
	if len(p.logprobs) > 0 {
		logprobs := &textLogprobs{}
		for _, token := range p.logprobs {
			t.offset = logprobs.add(token, t.offset)
		}
		choice.Logprobs = logprobs
	}
}

// checkEncoded blames the field for a tokenizer's error, unless that has a code of its own.
func checkEncoded(f *fields, key string, err error) {
	if errors.Is(err, engine.ErrTooLong) || errors.Is(err, engine.ErrDown) || errors.Is(err, engine.ErrFailed) {
		f.fail(asAPIError(err))
	}
	f.check(err == nil, key, "%v", err)
}
