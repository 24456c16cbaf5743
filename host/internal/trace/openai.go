package trace

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/kvhost/kvhost/host/internal/engine"
)

// promptKeys are where requests and logs keep a prompt, the most exact first.
var promptKeys = []string{
	"prompt_token_ids", "input_token_ids", "input_ids", "token_ids", "messages", "prompt", "input", "text_input", "text",
}

// requestBody finds the request in a line of a log or a batch file.
func requestBody(o object) object {
	if key := o.first("body", "request", "request_body", "payload"); key != "" && !o.has(promptKeys...) {
		return requestBody(o.object(key))
	}
	return o
}

// readRequest reads a request to OpenAI's completions, chat or responses, or a line
// with token ids.
func (r *reader) readRequest(line, body object) {
	record := Record{Timestamp: r.arrive(r.logTime(line, body)), OutputLength: r.replyLength(line, body)}
	scope := body.text("model") + "\x00" + cmp.Or(body.text("cache_salt"), body.object("extra_body").text("cache_salt"))
	key := body.first(promptKeys...)
	prompts := []json.RawMessage{body.values[key]}
	hasIDs := strings.HasSuffix(key, "_ids")
	if isListOf(prompts[0], "[") || isListOf(prompts[0], `"`) && !hasIDs {
		prompts = body.list(key)
	}
	for _, prompt := range prompts {
		var tokens []uint32
		switch {
		case key == "messages" || isListOf(prompt, "{"):
			tokens = r.encodeChat(body, key, chatOf(body, key))
		case hasIDs || prompt[0] == '[':
			tokens = tokenIDs(body, key, prompt)
		default:
			tokens = r.encode(body, key, body.text("instructions")+textOf(prompt))
		}
		r.addTokens(body, key, record, scope, tokens)
	}
}

// isListOf reports whether a value is a list whose first item starts with one of the characters.
func isListOf(value []byte, starts string) bool {
	return value[0] == '[' && bytes.ContainsAny(bytes.TrimSpace(value[1:])[:1], starts)
}

func tokenIDs(o object, key string, list []byte) (tokens []uint32) {
	ids, err := parseIDs(list)
	if err != nil {
		o.fail(key, "%w", err)
	}
	for _, id := range ids {
		tokens = append(tokens, uint32(id))
	}
	return tokens
}

// chatOf puts tools first, as most chat templates do.
func chatOf(body object, key string) (messages []engine.Message) {
	if system := body.text("tools") + body.text("functions") + body.text("instructions") + body.text("system"); system != "" {
		messages = append(messages, engine.Message{Role: "system", Content: system})
	}
	for _, m := range body.objects(key) {
		content := contentOf(m) + m.text("tool_calls") + m.text("arguments") + m.text("output")
		messages = append(messages, engine.Message{Role: cmp.Or(m.text("role"), "user"), Content: content})
	}
	return messages
}

func contentOf(message object) string {
	if !message.has("content") || !isListOf(message.values["content"], "{") {
		return message.text("content")
	}
	var content strings.Builder
	for _, part := range message.objects("content") {
		content.WriteString(part.text("text") + part.text("content") + part.text("input"))
		if key := part.first("image_url", "input_audio", "file", "source"); key != "" {
			content.WriteString(placeholder(part.text(key)))
		}
	}
	return content.String()
}

// replyLength prefers what was generated to what was allowed.
func (r *reader) replyLength(line, body object) int {
	response := line.object("response")
	for _, o := range []object{line.object("usage"), response.object("usage"), response.object("body").object("usage"), line, body} {
		if key := o.first("output_token_ids", "output_ids"); key != "" {
			return len(o.ids(key))
		}
		if key := o.first("completion_tokens", "output_tokens", "output_length", "output_len"); key != "" {
			return o.length(key, 0)
		}
	}
	// llama.cpp and others take -1 for no limit.
	if key := body.first("max_completion_tokens", "max_output_tokens", "max_tokens"); key != "" && !strings.HasPrefix(body.text(key), "-") {
		r.assume("a reply whose length is not logged is as long as its request allows")
		return body.length(key, 0)
	}
	r.assume(assumedOutput)
	return 0
}

var timeKeys = []string{"timestamp", "created", "created_at", "start_time", "arrival_time", "time"}

// logTime finds the time in a line of a log.
func (r *reader) logTime(line, body object) (at time.Duration, ok bool) {
	places := []object{line, body, line.object("response")}
	i := slices.IndexFunc(places, func(o object) bool { return o.has(timeKeys...) })
	if i < 0 {
		return 0, false
	}
	o := places[i]
	key := o.first(timeKeys...)
	at = r.moment(o, key, time.Millisecond)
	if r.countsFromStart {
		r.assume("times that are neither dates nor Unix times are in milliseconds")
	}
	return at, true
}
