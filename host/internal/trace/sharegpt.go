package trace

import (
	"cmp"
	"strings"
	"time"

	"github.com/kvhost/kvhost/host/internal/engine"
)

var conversationKeys = []string{"conversations", "conversation"}

var shareGPTRoles = map[string]string{
	"system": "system", "gpt": "assistant", "chatgpt": "assistant", "bing": "assistant", "bard": "assistant", "assistant": "assistant",
}

// readShareGPT makes a request of the history before each of a conversation's replies.
func (r *reader) readShareGPT(o object) {
	const pause = 30 * time.Second
	r.assume("a conversation's turns are 30 seconds apart")
	at := r.arrive(0, false)
	key := o.first(conversationKeys...)
	var history []engine.Message
	for _, turn := range o.objects(key) {
		if !turn.has("from", "role") {
			turn.require("from")
		}
		speaker := strings.ToLower(strings.TrimSpace(turn.text(turn.first("from", "role"))))
		m := engine.Message{Role: cmp.Or(shareGPTRoles[speaker], "user"), Content: turn.text(turn.first("value", "content", "text"))}
		if m.Role == "assistant" && len(history) > 0 {
			reply := r.encode(o, key, m.Content)
			r.addTokens(o, key, Record{Timestamp: at, OutputLength: len(reply)}, "", r.encodeChat(o, key, history))
			at += pause
		}
		if o.failed() {
			return
		}
		history = append(history, m)
	}
}
