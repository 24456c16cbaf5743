package chat

import (
	"regexp"
	"strings"
)

const inTag = `(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|.)*?`

// tag matches a raw block, a comment, a statement or an expression.
var tag = regexp.MustCompile(`(?s)\{%[-+]?\s*raw\b.*?endraw\s*[-+]?%\}|\{#.*?#\}|\{%` + inTag + `%\}|\{\{` + inTag + `\}\}`)

// confineTrimming rewrites a template into one that means the same. The library lets a
// tag trim the nearest text even past other tags, so tags that touch get a space between
// them to trim instead.
func confineTrimming(source string) string {
	source = tag.ReplaceAllStringFunc(source, withoutPlus)
	var out strings.Builder
	spans, end := tag.FindAllStringIndex(source, -1), 0
	for i, span := range spans {
		text := source[span[0]:span[1]]
		opening, body, closing := text[:2], text[2:len(text)-2], text[len(text)-2:]
		if i > 0 && end == span[0] {
			opening, body = " "+opening+"-", strings.TrimPrefix(body, "-")
		}
		if i+1 < len(spans) && spans[i+1][0] == span[1] {
			body, closing = strings.TrimSuffix(body, "-"), "-"+closing
		}
		out.WriteString(source[end:span[0]] + opening + body + closing)
		end = span[1]
	}
	return out.String() + source[end:]
}

// withoutPlus shields the text beside a statement with an empty expression, since the
// library does not know the marker that says so.
func withoutPlus(text string) string {
	if rest, marked := strings.CutPrefix(text, "{%+"); marked {
		text = `{{ "" }}{%` + rest
	}
	if rest, marked := strings.CutSuffix(text, "+%}"); marked {
		text = rest + `%}{{ "" }}`
	}
	return text
}
