package markup

import (
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/kvhost/kvhost/host/internal/engine"
)

// parseCall reads what stands between the markers of a call.
func parseCall(body string, tools []engine.Tool) (call engine.ToolCall, ok bool) {
	body = strings.Trim(body, blanks)
	if strings.HasPrefix(body, "{") {
		return parseJSONCall(body)
	}
	return parseTaggedCall(body, tools)
}

// parseJSONCall reads the form of Hermes, Qwen2.5 and Qwen3:
//
//	{"name": "weather", "arguments": {"city": "Oslo"}}
func parseJSONCall(body string) (call engine.ToolCall, ok bool) {
	var written struct {
		Name      string
		Arguments json.RawMessage
	}
	if json.Unmarshal([]byte(body), &written) != nil {
		return call, false
	}
	call = engine.ToolCall{Name: written.Name, Arguments: cmp.Or(string(written.Arguments), "{}")}
	return call, call.Name != "" && strings.HasPrefix(call.Arguments, "{")
}

var (
	functionTag  = regexp.MustCompile(`(?s)^<function=([^>\s]+)>\s*(.*)</function>$`)
	parameterTag = regexp.MustCompile(`(?s)^<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>\s*`)
)

// parseTaggedCall reads the form of Qwen3-Coder and Qwen3.5, which put each tag on a line:
//
//	<function=weather><parameter=city>Oslo</parameter></function>
func parseTaggedCall(body string, tools []engine.Tool) (call engine.ToolCall, ok bool) {
	function := functionTag.FindStringSubmatch(body)
	if function == nil {
		return call, false
	}
	name, rest := function[1], function[2]
	var arguments []string
	for rest != "" {
		parameter := parameterTag.FindStringSubmatch(rest)
		if parameter == nil {
			return call, false
		}
		key, value := parameter[1], parameter[2]
		arguments = append(arguments, quote(key)+": "+asJSON(value, typesOf(tools, name, key)))
		rest = rest[len(parameter[0]):]
	}
	return engine.ToolCall{Name: name, Arguments: "{" + strings.Join(arguments, ", ") + "}"}, true
}

// fromPython holds the constants that Jinja prints, and the models have learned.
var fromPython = map[string]string{"True": "true", "False": "false", "None": "null"}

// asJSON needs the types that a value may have, since a string is written without quotes.
func asJSON(value string, types []string) string {
	literal := strings.Trim(value, blanks)
	literal = cmp.Or(fromPython[literal], literal)
	isNull := literal == "null" && slices.Contains(types, "null")
	if !isNull && slices.Contains(types, "string") || !json.Valid([]byte(literal)) {
		return quote(value)
	}
	return literal
}

func quote(text string) string {
	quoted, _ := json.Marshal(text) // A string always encodes.
	return string(quoted)
}

// schema is as much of JSON Schema as tells a parameter's types.
type schema struct {
	Type         any
	AnyOf, OneOf []schema
	Properties   map[string]schema
}

func typesOf(tools []engine.Tool, function, parameter string) []string {
	var parameters schema
	if i := slices.IndexFunc(tools, func(tool engine.Tool) bool { return tool.Name == function }); i >= 0 {
		_ = json.Unmarshal([]byte(tools[i].Parameters), &parameters) // A part of another shape is skipped.
	}
	return parameters.Properties[parameter].types()
}

func (s schema) types() (types []string) {
	names, isList := s.Type.([]any)
	if !isList {
		names = []any{s.Type}
	}
	for _, name := range names {
		if name, ok := name.(string); ok {
			types = append(types, name)
		}
	}
	for _, alternative := range slices.Concat(s.AnyOf, s.OneOf) {
		types = append(types, alternative.types()...)
	}
	return types
}
