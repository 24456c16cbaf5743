package markup

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/kvhost/kvhost/host/internal/engine"
)

var (
	qwen   = engine.ReplyFormat{Think: true, ToolCalls: true}
	gptOSS = engine.ReplyFormat{Channels: true}
	tools  = []engine.Tool{{Name: "f", Parameters: `{"properties": {"s": {"type": "string"}, "n": {"type": "integer"},
		"o": {"anyOf": [{"type": "string"}, {"type": "null"}]}, "l": {"type": ["string", "integer"]}}}`}}
)

func parse(format engine.ReplyFormat, promptEnd string, pieces []string) (all Parts) {
	p := NewParser(format, tools, promptEnd)
	for i, piece := range pieces {
		parts := p.Push(piece, i == len(pieces)-1)
		all.Content += parts.Content
		all.Reasoning += parts.Reasoning
		all.ToolCalls = append(all.ToolCalls, parts.ToolCalls...)
	}
	return all
}

func calls(arguments ...string) (calls []engine.ToolCall) {
	for _, text := range arguments {
		calls = append(calls, engine.ToolCall{Name: "f", Arguments: text})
	}
	return calls
}

func TestReplies(t *testing.T) {
	const call = "<tool_call>\n" + `{"name": "f", "arguments": {"s": "a"}}` + "\n</tool_call>"
	for _, c := range []struct {
		format           engine.ReplyFormat
		promptEnd, reply string
		want             Parts
	}{
		{engine.ReplyFormat{}, "<think>", " <think>" + call + "\n", Parts{Content: " <think>" + call + "\n"}},
		{qwen, "", " a <think> b < \n", Parts{Content: " a <think> b < \n"}},
		{qwen, "", "<think>\na\n\nb\n</think>\n\nc ", Parts{Reasoning: "a\n\nb", Content: "c "}},
		{qwen, "assistant\n<think>\n", "a\n</think>\n\nb", Parts{Reasoning: "a", Content: "b"}},
		{qwen, "<think>\n\n</think>\n\n", "a", Parts{Content: "a"}},
		{qwen, "", "<think>" + call, Parts{Reasoning: call}},
		{qwen, "", "a\n" + call + "\n" + call + "\n", Parts{Content: "a", ToolCalls: calls(`{"s": "a"}`, `{"s": "a"}`)}},
		{qwen, "", `<tool_call>{"name": "f"}`, Parts{ToolCalls: calls(`{}`)}},
		{qwen, "", `<tool_call>{"arguments": {"s": "</tool_call>"}, "name": "f"}</tool_call>`, Parts{ToolCalls: calls(`{"s": "</tool_call>"}`)}},
		{qwen, "", "a " + call[:30], Parts{Content: "a " + call[:30]}},
		{qwen, "", `<tool_call>{"name": "f", "arguments": 1}</tool_call> a`, Parts{Content: `<tool_call>{"name": "f", "arguments": 1}</tool_call> a`}},
		{
			qwen, "", "<tool_call>\n<function=f>\n<parameter=s>\n 1\n\n</parameter>\n<parameter=n>\n2\n</parameter>\n<parameter=o>\nNone\n</parameter>\n" +
				"<parameter=l>\n3\n</parameter>\n<parameter=x>\nTrue\n</parameter>\n<parameter=y>\nz\n</parameter>\n</function>\n</tool_call>",
			Parts{ToolCalls: calls(`{"s": " 1\n", "n": 2, "o": null, "l": "3", "x": true, "y": "z"}`)},
		},
		{qwen, "", "<tool_call><function=f>a</function></tool_call>", Parts{Content: "<tool_call><function=f>a</function></tool_call>"}},
		{gptOSS, "", "<|channel|>analysis<|message|>a <|end|><|start|>assistant<|channel|>final<|message|> b", Parts{Reasoning: "a ", Content: " b"}},
		{gptOSS, "", "<|channel|>fin", Parts{}},
	} {
		for _, pieces := range [][]string{{c.reply}, strings.Split(c.reply, "")} {
			if got := parse(c.format, c.promptEnd, pieces); !reflect.DeepEqual(got, c.want) {
				t.Errorf("%q in %d pieces:\ngot  %+v\nwant %+v", c.reply, len(pieces), got, c.want)
			}
		}
	}
}

func TestCallsAreReadOnlyIfThereAreTools(t *testing.T) {
	const reply = `<tool_call>{"name": "f"}</tool_call>`
	if got := NewParser(qwen, nil, "").Push(reply, true); got.Content != reply {
		t.Errorf("got %+v", got)
	}
}

func TestAStreamHasThePartsOfTheWholeReply(t *testing.T) {
	words := []string{ThinkStart, ThinkEnd, CallStart, CallEnd, Channel + "analysis", BodyStart, BodyEnd, `{"name": "f"}`, "<", "a", " ", "\n"}
	rapid.Check(t, func(t *rapid.T) {
		format := rapid.SampledFrom([]engine.ReplyFormat{qwen, gptOSS, {Think: true}, {ToolCalls: true}}).Draw(t, "format")
		reply := strings.Join(rapid.SliceOfN(rapid.SampledFrom(words), 1, 12).Draw(t, "words"), "")
		var pieces []string
		for piece := range slices.Chunk([]byte(reply), rapid.IntRange(1, 9).Draw(t, "bytes")) {
			pieces = append(pieces, string(piece))
		}
		if got, want := parse(format, "", append(pieces, "")), parse(format, "", []string{reply}); !reflect.DeepEqual(got, want) {
			t.Fatalf("streamed %+v, whole %+v", got, want)
		}
	})
}
