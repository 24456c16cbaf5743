package chat

import (
	"errors"
	"fmt"
	"regexp"

	"github.com/ardanlabs/jinja"
)

// mostNestedMacros is far more than a sound template needs for any schema.
const mostNestedMacros = 200

// program is a compiled template. It runs in the engine's process on what clients
// send, so neither a panic nor endless recursion may get out of it.
type program struct {
	compiled *jinja.Template
	// unusable says why there is nothing compiled.
	unusable error
}

func compile(source string) program {
	if source == "" {
		return program{unusable: errors.New("the model has no chat template; use /v1/completions, or set llama.chat_template")}
	}
	compiled, err := jinja.Compile(confineTrimming(tag.ReplaceAllStringFunc(source, countingDepth)))
	if err != nil {
		return program{unusable: fmt.Errorf("the model's chat template cannot be read (%w); use /v1/completions, or set llama.chat_template", err)}
	}
	return program{compiled: compiled}
}

// Check returns what is wrong with the syntax of a template.
func Check(source string) error { return errors.Unwrap(compile(source).unusable) }

var (
	macroStart = regexp.MustCompile(`(?s)^(\{%[-+]?\s*macro\s.*?)([-+]?%\})$`)
	macroEnd   = regexp.MustCompile(`(?s)^(\{%[-+]?)(\s*endmacro\b.*)$`)
)

// countingDepth makes the tags around a macro report its start and its end, since the
// library has no limit of its own. Hermes's template never returns for the type "null".
func countingDepth(text string) string {
	text = macroStart.ReplaceAllString(text, "${1}%}{% set kvhost_depth = kvhost_nest(1) ${2}")
	return macroEnd.ReplaceAllString(text, "${1} set kvhost_depth = kvhost_nest(-1) %}{%${2}")
}

func (p program) run(variables map[string]jinja.Value) (prompt string, err error) {
	if p.unusable != nil {
		return "", p.unusable
	}
	var depth int64
	variables["kvhost_nest"] = jinja.NewCallable("kvhost_nest", func(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
		depth += args[0].AsInt()
		if depth > mostNestedMacros {
			return jinja.None(), fmt.Errorf("its macros nest more than %d deep", mostNestedMacros)
		}
		return jinja.None(), nil
	})
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the model's chat template fails on them: %v", cause)
		}
	}()
	prompt, err = p.compiled.RenderValues(variables)
	if err != nil {
		return "", fmt.Errorf("the model's chat template refuses them: %w", err)
	}
	return prompt, nil
}
