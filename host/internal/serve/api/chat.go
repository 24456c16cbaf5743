package api

import (
	"crypto/rand"
	"errors"
	"io"

	"github.com/kvhost/kvhost/host/internal/engine"
	"github.com/kvhost/kvhost/host/internal/engine/markup"
	"github.com/kvhost/kvhost/host/internal/enginecore"
)

// chatAPI is /v1/chat/completions.
type chatAPI struct {
	parser                       *markup.Parser
	showReasoning, parallelCalls bool
	// calls counts the tool calls that have been sent.
	calls int
}

func newChatAPI() api { return &chatAPI{showReasoning: true, parallelCalls: true} }

type message struct {
	Role      string  `json:"role,omitempty"`
	Content   *string `json:"content"`
	Reasoning string  `json:"reasoning,omitempty"`
	// ReasoningContent is the same text. vLLM's clients read the name above; DeepSeek's and llama.cpp's this one.
	ReasoningContent string     `json:"reasoning_content,omitempty"`
	ToolCalls        []toolCall `json:"tool_calls,omitempty"`
}

type toolCall struct {
	// Index is set in a stream.
	Index    *int   `json:"index,omitempty"`
	ID       string `json:"id"`
	Type     string `json:"type"`
	Function struct {
		Name      string `json:"name"`
		Arguments string `json:"arguments"`
	} `json:"function"`
}

func (c *chatAPI) read(f *fields, tokenizer engine.Tokenizer, into *enginecore.Request) {
	for _, key := range []string{"max_tokens", "max_completion_tokens"} {
		if n := readCount(f, key, 1); n != nil {
			into.MaxTokens = *n
		}
	}
	into.Sampling.Logprobs = f.flag("logprobs")
	into.Sampling.TopLogprobs, _ = readTopLogprobs(f, "top_logprobs")
	f.check(into.Sampling.Logprobs || into.Sampling.TopLogprobs == 0, "top_logprobs", "needs logprobs: true")
	f.only("add_special_tokens", "false")
	f.take("include_reasoning", "true or false", &c.showReasoning)
	f.take("parallel_tool_calls", "true or false", &c.parallelCalls)

	chat, format := readChat(f), tokenizer.Describe().Replies
	if sameJSON(f.values["tool_choice"], `"none"`) {
		format.ToolCalls = false
	}
	f.only("tool_choice", `"auto"`, `"none"`)
	if *f.problem != nil {
		return
	}
	var err error
	into.Prompt, err = tokenizer.EncodeChat(chat)
	if errors.Is(err, engine.ErrNoTools) {
		f.fail(unsupported("tools", err.Error()))
	}
	checkEncoded(f, "messages", err)
	f.check(len(into.Prompt) > 0, "messages", "the model's chat template makes nothing of them")
	// A template may open the reasoning itself, with a marker and a line break.
	const markerTokens = 16
	c.parser = markup.NewParser(format, chat.Tools, spell(tokenizer, into.Prompt[max(len(into.Prompt)-markerTokens, 0):]))
}

func (*chatAPI) names(stream bool) (idPrefix, object string) {
	if stream {
		return "chatcmpl-", "chat.completion.chunk"
	}
	return "chatcmpl-", "chat.completion"
}

func (c *chatAPI) fill(a *answer, p portion) {
	parts := c.parser.Push(p.text, p.last)
	m := &message{Content: &parts.Content}
	if p.first {
		m.Role = "assistant"
	}
	if c.showReasoning {
		m.Reasoning = parts.Reasoning
		m.ReasoningContent = parts.Reasoning
	}
	for _, call := range parts.ToolCalls {
		if c.calls == 0 || c.parallelCalls {
			m.ToolCalls = append(m.ToolCalls, c.nextCall(call, p.stream))
		}
	}
	if len(m.ToolCalls) > 0 && parts.Content == "" {
		m.Content = nil
	}
	a.PromptTokenIDs = p.prompt
	choice := &a.Choices[0]
	if p.stream {
		choice.Delta = m
	} else {
		choice.Message = m
	}
	if p.last && c.calls > 0 && *choice.FinishReason == "stop" {
		choice.FinishReason = new("tool_calls")
	}
}

func (*chatAPI) writeLogprobs(w io.Writer, tokens logprobs) {
	tokens.writeList(w, `{"content":`, func(sample engine.Sample) any { return tokens.withTop(sample) })
	_, _ = io.WriteString(w, "}")
}

func (c *chatAPI) nextCall(call engine.ToolCall, stream bool) toolCall {
	sent := toolCall{ID: "call_" + rand.Text(), Type: "function"}
	sent.Function.Name = call.Name
	sent.Function.Arguments = call.Arguments
	if stream {
		sent.Index = new(c.calls)
	}
	c.calls++
	return sent
}
