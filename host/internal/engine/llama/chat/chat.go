// Package chat turns messages into a prompt with a model's own Jinja template.
package chat

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"

	"github.com/kvhost/kvhost/host/internal/engine"
	"github.com/kvhost/kvhost/host/internal/engine/markup"
)

// Model is what a model's file says about chats.
type Model struct {
	// Template is Jinja. Some models have a second, ToolTemplate, for chats with tools.
	Template, ToolTemplate string
	// The rest is the text of special tokens.
	BOS, EOS string
	// Control tokens give a chat its structure. UserDefined ones may, or may be plain words.
	Control, UserDefined []string
}

// Template may be used by any goroutine.
type Template struct {
	plain, withTools program
	bos, eos         string
	format           engine.ReplyFormat
	// seam is a random word that marks where the prompt is to be cut.
	seam string
	// guard and replyGuard put it inside each marker; the second is for an assistant's text.
	guard, replyGuard guard
}

// New never fails, since a model without a usable template still completes text.
func New(m Model) *Template {
	t := &Template{plain: compile(m.Template), withTools: compile(cmp.Or(m.ToolTemplate, m.Template)), bos: m.BOS, eos: m.EOS, seam: rand.Text()}
	markers := m.markers()
	t.guard = newGuard(markers, t.seam)
	// A reply that is sent back keeps the tokens that the model wrote, and templates look for these.
	t.replyGuard = newGuard(slices.DeleteFunc(markers, IsReplyMarker), t.seam)
	t.format = engine.ReplyFormat{
		Think:     strings.Contains(m.Template, markup.ThinkEnd) || strings.Contains(m.Template, markup.ThinkStart),
		Channels:  strings.Contains(m.Template, markup.Channel) && strings.Contains(m.Template, markup.BodyStart),
		ToolCalls: t.writesToolCalls(),
	}
	return t
}

// ReplyFormat returns how the model writes its replies, to judge by the template.
func (t *Template) ReplyFormat() engine.ReplyFormat { return t.format }

// writesToolCalls renders a call, and tries to read it back. A model writes calls as
// its template does, and several conventions use the same markers.
func (t *Template) writesToolCalls() bool {
	tools := []engine.Tool{{Name: "probe", Description: "A probe.", Parameters: `{"type": "object", "properties": {"text": {"type": "string", "description": "Text."}}}`}}
	call := engine.ToolCall{ID: "probe0001", Name: "probe", Arguments: `{"text": "sample"}`}
	const question = "Call the probe."
	prompt, err := t.render(engine.Chat{Tools: tools, Messages: []engine.Message{
		{Role: "user", Content: question},
		{Role: "assistant", ToolCalls: []engine.ToolCall{call}},
		{Role: "tool", ToolCallID: call.ID, Content: "Done."},
	}})
	_, reply, _ := strings.Cut(prompt, question)
	read := markup.NewParser(engine.ReplyFormat{ToolCalls: true}, tools, "").Push(reply, true).ToolCalls
	return err == nil && len(read) == 1 && read[0].Name == call.Name && strings.Contains(read[0].Arguments, `"sample"`)
}

// Render returns the prompt up to the start of the reply, in parts that are to be
// tokenized apart. A marker inside a client's text straddles two, so it stays text
// and cannot end its turn or start another.
func (t *Template) Render(chat engine.Chat) (parts []string, err error) {
	prompt, err := t.render(chat)
	if err != nil {
		return nil, err
	}
	return strings.Split(prompt, t.seam), nil
}

func (t *Template) render(chat engine.Chat) (string, error) {
	messages, err := listOf(chat.Messages, t.message)
	tools, toolsErr := listOf(chat.Tools, t.tool)
	if err := errors.Join(err, toolsErr); err != nil {
		return "", err
	}
	variables := map[string]jinja.Value{
		"messages": messages, "tools": jinja.Undefined(), "add_generation_prompt": jinja.NewBool(true),
		"bos_token": jinja.NewString(t.bos), "eos_token": jinja.NewString(t.eos),
	}
	for name, value := range chat.Variables {
		if _, ours := variables[name]; ours {
			return "", fmt.Errorf("the server sets the template's variable %q", name)
		}
		variables[name] = t.scalar(value)
	}
	if !chat.UsesTools() {
		return t.plain.run(variables)
	}
	variables["tools"] = tools
	return t.withTools.run(variables)
}
