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
	message := object(field{"role", guarded(t.guard, m.Role)}, field{"content", guarded(guard, m.Content)})
	for _, optional := range [][2]string{{"name", m.Name}, {"reasoning_content", m.Reasoning}, {"tool_call_id", m.ToolCallID}} {
		if key, text := optional[0], optional[1]; text != "" {
			message.AsDict().Set(key, guarded(t.guard, text))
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
	function := object(field{"name", guarded(t.guard, call.Name)}, field{"arguments", arguments})
	return object(field{"type", jinja.NewString("function")}, field{"function", function}, field{"id", guarded(t.guard, call.ID)}), err
}

func (t *Template) tool(tool engine.Tool) (jinja.Value, error) {
	parameters, err := t.fromJSON(tool.Parameters)
	function := object(
		field{"name", guarded(t.guard, tool.Name)},
		field{"description", guarded(t.guard, tool.Description)},
		field{"parameters", parameters},
	)
	return object(field{"type", jinja.NewString("function")}, field{"function", function}), err
}

func guarded(guard *strings.Replacer, text string) jinja.Value {
	return jinja.NewString(guard.Replace(text))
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
		if text, isText := token.(string); isText {
			return guarded(t.guard, text)
		}
		return jinja.FromGoValue(token)
	}
	_, _ = d.Token() // The closing bracket.
	return value
}
