package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/engine"
	"github.com/kvhost/kvhost/host/internal/serve/enginecore"
)

// api is what differs between the two completion routes.
type api interface {
	// read takes the prompt and the output's length.
	read(f *fields, tokenizer engine.Tokenizer, into *enginecore.Request)
	// names returns the start of an answer's id, and its object type.
	names(stream bool) (idPrefix, object string)
	// fill puts text into an answer, or into a part of one. prompt is set only in
	// the first part, and only if the client wants token ids.
	fill(a *answer, text string, prompt []kv.Token, stream, first bool)
}

type textAPI struct{}

// batchStart tells a list of prompts from a list of token ids.
var batchStart = regexp.MustCompile(`^\[\s*["\[]`)

func (textAPI) read(f *fields, tokenizer engine.Tokenizer, into *enginecore.Request) {
	const defaultMaxTokens = 16
	into.MaxTokens = defaultMaxTokens
	if n := readCount(f, "max_tokens", 1); n != nil {
		into.MaxTokens = *n
	}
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

func (textAPI) names(bool) (idPrefix, object string) { return "cmpl-", "text_completion" }

func (textAPI) fill(a *answer, text string, prompt []kv.Token, _, _ bool) {
	a.Choices[0].Text, a.Choices[0].PromptTokenIDs = &text, prompt
}

type chatAPI struct{}

func (chatAPI) read(f *fields, tokenizer engine.Tokenizer, into *enginecore.Request) {
	for _, key := range []string{"max_tokens", "max_completion_tokens"} {
		if n := readCount(f, key, 1); n != nil {
			into.MaxTokens = *n
		}
	}
	var values []json.RawMessage
	f.take("messages", "a list", &values)
	f.check(len(values) > 0, "messages", "must hold at least one message")
	f.only("add_special_tokens", "false")
	chat := engine.Chat{Variables: readVariables(f)}
	for i := 0; i < len(values) && *f.problem == nil; i++ {
		chat.Messages = append(chat.Messages, readMessage(f.nested(fmt.Sprintf("messages[%d]", i), values[i])))
	}
	if *f.problem == nil {
		var err error
		into.Prompt, err = tokenizer.EncodeChat(chat)
		checkEncoded(f, "messages", err)
		f.check(len(into.Prompt) > 0, "messages", "the model's chat template makes nothing of them")
	}
}

// checkEncoded blames the field for a tokenizer's error, unless that has a code of its own.
func checkEncoded(f *fields, key string, err error) {
	if errors.Is(err, engine.ErrTooLong) || errors.Is(err, engine.ErrDown) || errors.Is(err, engine.ErrFailed) {
		f.fail(asAPIError(err))
	}
	f.check(err == nil, key, "%v", err)
}

func readVariables(f *fields) (variables map[string]any) {
	const key = "chat_template_kwargs"
	f.take(key, "an object", &variables)
	for name, value := range variables {
		switch value := value.(type) {
		case bool, string:
		case float64:
			if whole := int(value); float64(whole) == value {
				variables[name] = whole
			}
		case nil:
			delete(variables, name)
		default:
			f.check(false, key, "%.200q must be a string, a number, true or false", name)
		}
	}
	return variables
}

func readMessage(f *fields) engine.Message {
	roles := []string{"system", "developer", "user", "assistant"}
	m := engine.Message{Role: f.text("role"), Name: f.text("name")}
	f.check(slices.Contains(roles, m.Role), "role", "must be one of %s", strings.Join(roles, ", "))
	if content := f.raw("content"); json.Unmarshal(content, &m.Content) != nil {
		var parts []json.RawMessage
		f.check(json.Unmarshal(content, &parts) == nil, "content", "must be a string or a list of text parts")
		var texts []string
		for i := 0; i < len(parts) && *f.problem == nil; i++ {
			part := f.nested(fmt.Sprintf("content[%d]", i), parts[i])
			part.check(part.text("type") == "text", "type", "only text is supported")
			texts = append(texts, part.text("text"))
			part.raw("cache_control") // Every prefix is cached.
			part.finish(nil)
		}
		m.Content = strings.Join(texts, "\n")
	}
	f.finish(unsupportedInMessage)
	return m
}

func (chatAPI) names(stream bool) (idPrefix, object string) {
	if stream {
		return "chatcmpl-", "chat.completion.chunk"
	}
	return "chatcmpl-", "chat.completion"
}

func (chatAPI) fill(a *answer, text string, prompt []kv.Token, stream, first bool) {
	m := &message{Content: text}
	if first {
		m.Role = "assistant"
	}
	if a.PromptTokenIDs = prompt; stream {
		a.Choices[0].Delta = m
	} else {
		a.Choices[0].Message = m
	}
}
