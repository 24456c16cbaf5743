package chat

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/ardanlabs/jinja"

	"github.com/kvhost/kvhost/host/internal/engine/markup"
)

// markers returns the special tokens that a client's text must not become. Among the
// user-defined ones, llama.cpp has gpt-oss's <|start|> and Qwen's <tool_response>, but
// also Gemma's <table> and runs of spaces. Those count that the template writes, or
// that look as if it might put them together.
func (m Model) markers() []string {
	markers := slices.Clone(m.Control)
	for _, text := range m.UserDefined {
		inTemplate := strings.Contains(m.Template, text) || strings.Contains(m.ToolTemplate, text)
		if inTemplate && strings.TrimSpace(text) != "" || strings.HasPrefix(text, "<|") {
			markers = append(markers, text)
		}
	}
	return markers
}

// IsReplyMarker reports whether a token is one with which a model divides its own reply.
func IsReplyMarker(text string) bool {
	return slices.Contains([]string{markup.ThinkStart, markup.ThinkEnd, markup.CallStart, markup.CallEnd}, text)
}

// guard puts a seam after the first character of each marker.
type guard struct{ markers *strings.Replacer }

func newGuard(markers []string, seam string) guard {
	var pairs []string
	for _, text := range markers {
		if _, first := utf8.DecodeRuneInString(text); first < len(text) {
			pairs = append(pairs, text, text[:first]+seam+text[first:])
		}
	}
	return guard{strings.NewReplacer(pairs...)}
}

// text guards a client's text. Templates put some between angle brackets, as in
// <parameter=NAME>, so a marker counts even if it needs those to be whole.
func (g guard) text(text string) jinja.Value {
	bracketed := g.markers.Replace("<" + text + ">")
	return jinja.NewString(bracketed[1 : len(bracketed)-1])
}

// role guards a role, of which a template may make a marker on purpose, such as <user>.
func (g guard) role(role string) jinja.Value { return jinja.NewString(g.markers.Replace(role)) }
