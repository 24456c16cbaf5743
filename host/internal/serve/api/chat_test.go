package api

import (
	"encoding/json"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/engine"
	"github.com/kvhost/kvhost/host/internal/engine/synthetic"
	"github.com/kvhost/kvhost/host/internal/enginecore"
)

// agentModel reasons and calls tools, and keeps the last chat that it was given.
type agentModel struct {
	synthetic.Tokenizer
	chat engine.Chat
}

func (*agentModel) Describe() engine.Description {
	return engine.Description{Replies: engine.ReplyFormat{Think: true, ToolCalls: true}}
}

func (m *agentModel) EncodeChat(chat engine.Chat) ([]kv.Token, error) {
	m.chat = chat
	return m.Tokenizer.EncodeChat(chat)
}

func parseChat(t *testing.T, body string) (*reply, engine.Chat) {
	t.Helper()
	model, api := &agentModel{}, newChatAPI()
	s := &Server{config: config.Default(), tokenizer: model, logger: hclog.NewNullLogger(), metrics: newMetrics(config.Default())}
	c, err := s.parse(api, []byte(body))
	if err != nil {
		t.Fatal(err)
	}
	return s.newReply(api, c, &http.Request{}), model.chat
}

func TestAnAgentsFieldsReachTheTemplate(t *testing.T) {
	_, got := parseChat(t, `{"reasoning_effort": "none", "tool_choice": "auto",
		"tools": [{"type": "function", "function": {"name": "f", "description": "d", "strict": true, "parameters": {"b": 1, "a": 2}}}, {"function": {"name": "g"}}],
		"messages": [
			{"role": "assistant", "content": null, "reasoning_content": "r", "tool_calls": [{"id": "1", "function": {"name": "f", "arguments": ""}}]},
			{"role": "tool", "tool_call_id": "1", "content": [{"type": "text", "text": "a"}]},
			{"role": "assistant", "reasoning": "s", "content": "b"}]}`)
	want := engine.Chat{
		Tools: []engine.Tool{{Name: "f", Description: "d", Parameters: `{"b": 1, "a": 2}`}, {Name: "g", Parameters: "{}"}},
		Messages: []engine.Message{
			{Role: "assistant", Reasoning: "r", ToolCalls: []engine.ToolCall{{ID: "1", Name: "f", Arguments: "{}"}}},
			{Role: "tool", ToolCallID: "1", Content: "a"},
			{Role: "assistant", Reasoning: "s", Content: "b"},
		},
		Variables: map[string]any{"reasoning_effort": "none", "enable_thinking": false},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestAnAgentsMistakesAreNamed(t *testing.T) {
	h := start(t, nil)
	for rest, want := range map[string]string{
		`}], "tools": [{"type": "web_search"}]`:                             "tools[0].type: is not supported",
		`}], "tools": [{"function": {}}]`:                                   "tools[0].function.name: must not be empty",
		`}], "tools": [{"function": {"name": "f", "parameters": []}}]`:      "tools[0].function.parameters: must be an object",
		`}], "tool_choice": "required"`:                                     "tool_choice: is not supported",
		`}], "top_logprobs": 2`:                                             "top_logprobs: needs logprobs",
		`, "tool_calls": [{"function": {"name": "f", "arguments": "{"}}]}]`: "messages[0].tool_calls[0].function.arguments: must be",
		`, "tool_calls": [{"function": {"name": "f"}}]}]`:                   "only an assistant",
	} {
		h.expect(h.post(chatPath, `{"messages": [{"role": "user", "content": "a"`+rest+`}`), http.StatusBadRequest, want)
	}
}

func TestToolCallsAndReasoningAreSentApart(t *testing.T) {
	const calls = `<tool_call>{"name": "f", "arguments": {"a": 1}}</tool_call><tool_call>{"name": "g"}</tool_call>`
	const f, g = `"id":"ID","type":"function","function":{"name":"f","arguments":"{\"a\": 1}"}}`, `"id":"ID","type":"function","function":{"name":"g","arguments":"{}"}}`
	for _, c := range []struct {
		fields       string
		stopped      bool
		want, reason string
	}{
		{`"stream": false`, true, `{"role":"assistant","content":null,"reasoning":"r","reasoning_content":"r","tool_calls":[{` + f + `,{` + g + `]}`, "tool_calls"},
		{`"stream": true`, false, `{"role":"assistant","content":null,"reasoning":"r","reasoning_content":"r","tool_calls":[{"index":0,` + f + `,{"index":1,` + g + `]}`, "length"},
		{`"parallel_tool_calls": false, "include_reasoning": false`, true, `{"role":"assistant","content":null,"tool_calls":[{` + f + `]}`, "tool_calls"},
		{`"tool_choice": "none"`, true, fmt.Sprintf(`{"role":"assistant","content":%q,"reasoning":"r","reasoning_content":"r"}`, calls), "stop"},
	} {
		r, _ := parseChat(t, `{"messages": [{"role": "user", "content": "a"}], "tools": [{"function": {"name": "f"}}], `+c.fields+`}`)
		r.take([]enginecore.Piece{{Text: "<think>r</think>" + calls}})
		choice := r.part(&enginecore.Result{Stopped: c.stopped}).Choices[0]
		got := choice.Message
		if r.stream {
			got = choice.Delta
		}
		for i := range got.ToolCalls {
			got.ToolCalls[i].ID = "ID"
		}
		if text, _ := json.Marshal(got); !sameJSON(text, c.want) || *choice.FinishReason != c.reason {
			t.Errorf("%s: got %s and %s\nwant %s and %s", c.fields, text, *choice.FinishReason, c.want, c.reason)
		}
	}
}

func TestAChatHasLogprobsForEachToken(t *testing.T) {
	h := start(t, nil)
	body := h.expect(h.post(chatPath, `{"messages": [{"role": "user", "content": "a"}], "max_tokens": 5, "logprobs": true, "top_logprobs": 2}`), http.StatusOK, "").body
	var got struct {
		Choices []struct {
			Message  struct{ Content string }
			Logprobs struct{ Content []tokenLogprob }
		}
	}
	_ = json.Unmarshal([]byte(body), &got)
	var text strings.Builder
	for _, token := range got.Choices[0].Logprobs.Content {
		text.WriteString(token.Token)
		if len(token.Top) != 2 || token.Top[0].Token != token.Token || token.Logprob >= 0 || token.Top[1].Logprob >= token.Logprob || token.Bytes[0] != int(token.Token[0]) {
			t.Errorf("got %+v", token)
		}
	}
	if text.Len() != 5 || text.String() != got.Choices[0].Message.Content {
		t.Errorf("got %s", body)
	}
}
