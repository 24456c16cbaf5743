// Package markup splits a model's reply into content, reasoning and tool calls, while
// it is being generated. The result does not depend on how the text is cut into tokens.
//
// Qwen and Hermes write:
//
//	<think>reasoning</think>content<tool_call>call</tool_call>
//
// gpt-oss writes:
//
//	<|channel|>analysis<|message|>reasoning<|end|><|start|>assistant<|channel|>final<|message|>content
package markup

import (
	"strings"

	"github.com/kvhost/kvhost/host/internal/engine"
)

// The markers that a reply may hold.
const (
	ThinkStart = "<think>"
	ThinkEnd   = "</think>"
	CallStart  = "<tool_call>"
	CallEnd    = "</tool_call>"
	Channel    = "<|channel|>"
	BodyStart  = "<|message|>"
	BodyEnd    = "<|end|>"
)

const blanks = " \t\r\n"

// Parts is a reply, or what has become certain of it. The calls have no ID.
type Parts struct {
	Content, Reasoning string
	ToolCalls          []engine.ToolCall
}

type state int

const (
	inContent state = iota
	inReasoning
	inCall
	inHeader
)

// Parser reads one reply.
type Parser struct {
	format engine.ReplyFormat
	tools  []engine.Tool
	state  state
	// mayThink is set until the reply has shown whether it starts with reasoning.
	mayThink bool
	// unread may be the start of a marker.
	unread string
	// Blanks beside a marker are layout, which the template puts back. So those after
	// one are skipped, and others wait in space until text follows.
	afterMarker bool
	space       string
	// body is the call or the header so far.
	body  strings.Builder
	parts Parts
}

// NewParser returns a parser for the reply to a prompt that ends with promptEnd. It
// looks for calls only if there are tools.
func NewParser(format engine.ReplyFormat, tools []engine.Tool, promptEnd string) *Parser {
	p := &Parser{format: format, tools: tools, mayThink: format.Think}
	switch {
	case format.Channels:
		p.state = inHeader
	case format.Think && strings.HasSuffix(strings.TrimRight(promptEnd, blanks), ThinkStart):
		p.enter(inReasoning)
	}
	return p
}

// Push takes more of the reply; with last, the end of it.
func (p *Parser) Push(text string, last bool) Parts {
	p.parts = Parts{}
	text = p.unread + text
	for {
		at, marker := Find(text, p.markers())
		if marker == "" {
			break
		}
		p.take(text[:at])
		p.follow(marker)
		text = text[at+len(marker):]
	}
	certain := Unfinished(text, p.markers())
	if last {
		certain = len(text)
	}
	p.take(text[:certain])
	p.unread = text[certain:]
	if last {
		p.finish()
	}
	return p.parts
}

// markers returns those that mean something at this point.
func (p *Parser) markers() (markers []string) {
	switch {
	case p.state == inHeader:
		return []string{BodyStart}
	case p.format.Channels:
		return []string{BodyEnd}
	case p.state == inReasoning:
		return []string{ThinkEnd}
	case p.state == inCall:
		return []string{CallEnd}
	}
	if p.mayThink {
		markers = append(markers, ThinkStart)
	}
	if p.format.ToolCalls && len(p.tools) > 0 {
		markers = append(markers, CallStart)
	}
	return markers
}

// take takes text that holds no marker.
func (p *Parser) take(text string) {
	if p.state == inCall || p.state == inHeader {
		p.body.WriteString(text)
		return
	}
	if p.afterMarker {
		text = strings.TrimLeft(text, blanks)
	}
	if strings.Trim(text, blanks) != "" {
		p.afterMarker = false
		p.mayThink = false
	}
	text = p.space + text
	shown := text
	if !p.format.Channels && len(p.markers()) > 0 {
		shown = strings.TrimRight(text, blanks)
	}
	p.space = text[len(shown):]
	if p.state == inReasoning {
		p.parts.Reasoning += shown
	} else {
		p.parts.Content += shown
	}
}

func (p *Parser) follow(marker string) {
	switch marker {
	case ThinkStart:
		if p.mayThink {
			p.enter(inReasoning)
		} else {
			p.take(marker)
		}
	case ThinkEnd:
		p.enter(inContent)
	case CallStart:
		p.state = inCall
	case CallEnd:
		if !p.endCall() {
			p.take(marker) // It may stand inside an argument.
		}
	case BodyStart:
		p.state = inContent
		if strings.Contains(p.body.String(), Channel+"analysis") {
			p.state = inReasoning
		}
		p.body.Reset()
	case BodyEnd:
		p.state = inHeader
	}
}

func (p *Parser) enter(next state) {
	p.state = next
	p.mayThink = false
	p.afterMarker = true
	p.space = ""
	p.body.Reset()
}

// endCall reports whether the body is a whole call, and if so takes it.
func (p *Parser) endCall() bool {
	call, ok := parseCall(p.body.String(), p.tools)
	if ok {
		p.parts.ToolCalls = append(p.parts.ToolCalls, call)
		p.enter(inContent)
	}
	return ok
}

// finish gives the client what looked like a call, but is none, as content.
func (p *Parser) finish() {
	switch {
	case p.state == inContent:
		p.parts.Content += p.space
	case p.state == inCall && !p.endCall():
		p.parts.Content += p.space + CallStart + p.body.String()
	}
}
