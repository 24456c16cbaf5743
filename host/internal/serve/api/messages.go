package api

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/kvhost/kvhost/host/internal/engine"
)

// readChat takes what a chat template is applied to.
func readChat(f *fields) engine.Chat {
	chat := engine.Chat{Variables: readVariables(f)}
	f.each("messages", func(m *fields) { chat.Messages = append(chat.Messages, readMessage(m)) })
	f.check(len(chat.Messages) > 0, "messages", "must hold at least one message")
	f.each("tools", func(tool *fields) { chat.Tools = append(chat.Tools, readTool(tool)) })
	if effort := f.text("reasoning_effort"); effort != "" {
		chat.Variables["reasoning_effort"] = effort
		// Most templates know only this switch.
		if _, given := chat.Variables["enable_thinking"]; !given {
			chat.Variables["enable_thinking"] = effort != "none"
		}
	}
	return chat
}

func readVariables(f *fields) map[string]any {
	const key = "chat_template_kwargs"
	variables := map[string]any{}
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
	roles := []string{"system", "developer", "user", "assistant", "tool"}
	m := engine.Message{Role: f.text("role"), Name: f.text("name"), ToolCallID: f.text("tool_call_id")}
	f.check(slices.Contains(roles, m.Role), "role", "must be one of %s", strings.Join(roles, ", "))
	// The first is vLLM's name, and the second llama-server's.
	for _, key := range []string{"reasoning", "reasoning_content"} {
		f.take(key, "a string", &m.Reasoning)
	}
	f.each("tool_calls", func(call *fields) { m.ToolCalls = append(m.ToolCalls, readToolCall(call)) })
	f.check(len(m.ToolCalls) == 0 || m.Role == "assistant", "tool_calls", "only an assistant calls tools")
	m.Content = readContent(f, m.Role != "assistant")
	f.finish(unsupportedInMessage)
	return m
}

func readContent(f *fields, required bool) (content string) {
	const key, kind = "content", "a string or a list of text parts"
	if !strings.HasPrefix(string(f.values[key]), "[") {
		given := f.take(key, kind, &content)
		f.check(given || !required, key, "must be %s", kind)
		return content
	}
	var texts []string
	f.each(key, func(part *fields) {
		part.check(part.text("type") == "text", "type", "only text is supported")
		texts = append(texts, part.text("text"))
		part.raw("cache_control") // Every prefix is cached.
		part.finish(nil)
	})
	return strings.Join(texts, "\n")
}

func readTool(f *fields) engine.Tool {
	function, name := readFunction(f)
	tool := engine.Tool{Name: name, Description: function.text("description"), Parameters: "{}"}
	if parameters := function.raw("parameters"); parameters != nil {
		tool.Parameters = string(parameters)
	}
	function.check(isJSONObject(tool.Parameters), "parameters", "must be an object")
	function.flag("strict") // Agents send it by default. No reply is held to a schema.
	function.finish(nil)
	f.finish(nil)
	return tool
}

func readToolCall(f *fields) engine.ToolCall {
	function, name := readFunction(f)
	call := engine.ToolCall{ID: f.text("id"), Name: name, Arguments: strings.TrimSpace(function.text("arguments"))}
	if call.Arguments == "" {
		call.Arguments = "{}"
	}
	function.check(isJSONObject(call.Arguments), "arguments", "must be a string that holds a JSON object")
	f.raw("index") // It is left over from a stream.
	function.finish(nil)
	f.finish(nil)
	return call
}

// readFunction takes what a tool and a call of it have in common.
func readFunction(f *fields) (function *fields, name string) {
	f.only("type", `"function"`)
	function = f.object("function")
	name = function.text("name")
	function.check(name != "", "name", "must not be empty")
	return function, name
}

func isJSONObject(text string) bool {
	return strings.HasPrefix(text, "{") && json.Valid([]byte(text))
}
