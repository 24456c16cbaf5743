package engine

import "slices"

// Chat is what a chat template is applied to.
type Chat struct {
	Messages []Message
	Tools    []Tool
	// Variables are further strings, booleans and numbers for the template.
	Variables map[string]any
}

// UsesTools reports whether a chat offers tools, or has called one.
func (c Chat) UsesTools() bool {
	return len(c.Tools) > 0 || slices.ContainsFunc(c.Messages, func(m Message) bool { return len(m.ToolCalls) > 0 })
}

// Message is one turn of a chat. All but Role may be empty.
type Message struct {
	Role, Name, Content string
	// Reasoning and ToolCalls are an assistant's.
	Reasoning string
	ToolCalls []ToolCall
	// ToolCallID names the call whose result a message of the role "tool" holds.
	ToolCallID string
}

// Tool is a function that the model may call.
type Tool struct {
	Name, Description string
	// Parameters is a JSON Schema, as the text of a JSON object: the order of its keys
	// shows in the prompt.
	Parameters string
}

// ToolCall is a call of a tool. Arguments is the text of a JSON object.
type ToolCall struct{ ID, Name, Arguments string }

// ReplyFormat is how a model marks the parts of a reply. The zero value is plain text.
type ReplyFormat struct {
	// Think is set if reasoning comes first, between <think> and </think>.
	Think bool
	// Channels is set if a reply is a series of messages, each on a channel, as gpt-oss's is.
	Channels bool
	// ToolCalls is set if calls stand between <tool_call> and </tool_call>.
	ToolCalls bool
}
