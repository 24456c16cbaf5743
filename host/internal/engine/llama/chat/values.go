package chat

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/ardanlabs/jinja"

	"github.com/kvhost/kvhost/host/internal/engine"
)

// Templates see messages and tools in the shape of OpenAI's API. They print objects
// with tojson, so keys keep their order. Every string of a client's passes a guard.

func (t *Template) message(m engine.Message) (jinja.Value, error) {
	guard := t.guard
	switch m.Role {
	case "assistant":
		guard = t.replyGuard
	case "developer": // Some templates drop this role without a word, and some mean another thing by it.
		m.Role = "system"
	}
	message := object(field{"role", t.guard.role(m.Role)}, field{"content", guard.text(m.Content)})
	for _, optional := range [][2]string{{"name", m.Name}, {"reasoning_content", m.Reasoning}, {"tool_call_id", m.ToolCallID}} {
		if key, text := optional[0], optional[1]; text != "" {
			message.AsDict().Set(key, t.guard.text(text))
		}
	}
	if len(m.ToolCalls) == 0 {
		return message, nil
	}
	calls, err := listOf(m.ToolCalls, t.toolCall)
	message.AsDict().Set("tool_calls", calls)
	return message, err
}

func (t *Template) toolCall(call engine.ToolCall) (jinja.Value, error) {
	arguments, err := t.fromJSON(call.Arguments)
	function := object(field{"name", t.guard.text(call.Name)}, field{"arguments", arguments})
	return object(field{"type", jinja.NewString("function")}, field{"function", function}, field{"id", t.guard.text(call.ID)}), err
}

func (t *Template) tool(tool engine.Tool) (jinja.Value, error) {
	parameters, err := t.fromJSON(tool.Parameters)
	function := object(
		field{"name", t.guard.text(tool.Name)},
		field{"description", t.guard.text(tool.Description)},
		field{"parameters", parameters},
	)
	return object(field{"type", jinja.NewString("function")}, field{"function", function}), err
}

func (t *Template) scalar(value any) jinja.Value {
	if text, isText := value.(string); isText {
		return t.guard.text(text)
	}
	return jinja.FromGoValue(value)
}

type field struct {
	key   string
	value jinja.Value
}

func object(fields ...field) jinja.Value {
	dict := jinja.NewDict()
	for _, f := range fields {
		dict.AsDict().Set(f.key, f.value)
	}
	return dict
}

func listOf[T any](items []T, convert func(T) (jinja.Value, error)) (jinja.Value, error) {
	values := make([]jinja.Value, len(items))
	for i, item := range items {
		var err error
		if values[i], err = convert(item); err != nil {
			return jinja.Undefined(), err
		}
	}
	return jinja.NewList(values), nil
}

func (t *Template) fromJSON(text string) (jinja.Value, error) {
	// This also limits the depth.
	if !json.Valid([]byte(text)) {
		return jinja.Undefined(), fmt.Errorf("%.200q is not JSON", text)
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	return t.decode(decoder), nil
}

// decode reads the next value of valid JSON.
func (t *Template) decode(d *json.Decoder) (value jinja.Value) {
	token, _ := d.Token()
	switch token {
	case json.Delim('{'):
		value = jinja.NewDict()
		for d.More() {
			key := t.decode(d).AsString()
			value.AsDict().Set(key, t.decode(d))
		}
	case json.Delim('['):
		value = jinja.NewList(nil)
		for d.More() {
			value.AsList().Append(t.decode(d))
		}
	default:
		return t.scalar(token)
	}
	_, _ = d.Token() // The closing bracket.
	return value
}
